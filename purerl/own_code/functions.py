"""What a function's compiled code says: the names that it reads, and digests of its text."""

import ast
import dis
import functools
import hashlib
import linecache
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple


class Read(NamedTuple):
    """A global or enclosed name, and what is looked up in it: `config.rewards["goal"]`."""

    name: str
    lookups: tuple[tuple[str, Any], ...]  # each is (".", attribute) or ("[", key)


class Summary(NamedTuple):
    digest: str  # of the bytecode, which differs between minor versions of Python
    reads: tuple[Read, ...]
    reads_of_self: tuple[Read, ...]  # of its first argument
    imports: tuple[tuple[str, int], ...]  # each module, with the dots before it
    words: frozenset[str]  # all its names and strings


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]


@functools.lru_cache(maxsize=4096)
def summary(code: CodeType) -> Summary:
    """With the functions that are defined inside it."""
    reads, of_self, imports, words = set(), set(), set(), set()
    first = code.co_varnames[0] if code.co_argcount else None
    for inner in _all_code(code):
        words |= {*inner.co_names, *(x for x in inner.co_consts if isinstance(x, str))}
        steps = [x for x in dis.get_instructions(inner) if x.opname != "EXTENDED_ARG"]
        for i, step in enumerate(steps):
            enclosed = step.opname.endswith("DEREF") and step.argval in code.co_freevars
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME") or (enclosed and "LOAD" in step.opname):
                reads.add(Read(step.argval, tuple(_lookups(steps, i + 1))))
            elif step.opname == "IMPORT_NAME":
                imports.add((step.argval, steps[i - 2].argval))
            elif "FAST" in step.opname or "DEREF" in step.opname:
                if step.argval == first:
                    of_self.add(Read("self", tuple(_lookups(steps, i + 1))))
                elif isinstance(step.argval, tuple) and first in step.argval:  # two in one step
                    of_self.add(Read("self", ()))
    if first is None or words & {"super", "locals"}:
        of_self.add(Read("self", ()))
    return Summary(
        digest(_bytecode(code)),
        tuple(sorted(reads, key=repr)),
        tuple(sorted(of_self, key=repr)),
        tuple(sorted(imports)),
        frozenset(words),
    )


def _lookups(steps: list[dis.Instruction], i: int) -> Iterator[tuple[str, Any]]:
    while True:
        if steps[i].opname == "LOAD_ATTR":
            yield ".", steps[i].argval
        elif steps[i].opname in ("LOAD_CONST", "LOAD_SMALL_INT") and steps[i + 1].argrepr == "[]":
            yield "[", steps[i].argval
            i += 1
        else:
            return
        i += 1


def _all_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _all_code(constant)


def _bytecode(x: Any) -> str:
    """Without its place in a file."""
    if isinstance(x, CodeType):
        names = (x.co_names, x.co_varnames, x.co_freevars, x.co_argcount, x.co_kwonlyargcount)
        return repr((x.co_code, x.co_exceptiontable, names, [*map(_bytecode, x.co_consts)]))
    return repr(sorted(map(repr, x)) if isinstance(x, frozenset) else x)


def source_digest(code: CodeType) -> str | None:
    """Of its syntax tree, which is the same in every version of Python.

    There is none for code that was typed at a prompt, or whose file has changed since it was run.
    """
    tree, compiled = _parsed("".join(linecache.getlines(code.co_filename)))
    if (code.co_firstlineno, _bytecode(code)) not in compiled:
        return None
    functions = (x for x in ast.walk(tree) if isinstance(x, ast.FunctionDef | ast.Lambda))
    return digest(repr([_syntax(x) for x in functions if _first_line(x) == code.co_firstlineno]))


@functools.lru_cache(maxsize=32)
def _parsed(source: str) -> tuple[ast.Module, set[tuple[int, str]]]:
    """The tree, and each function that it compiles to: whole, and by statement as in a notebook."""
    try:
        tree = ast.parse(source)
        parts = [tree, *(ast.Module([statement], []) for statement in tree.body)]
        modules = [compile(part, "", "exec", dont_inherit=True) for part in parts]
    except (SyntaxError, ValueError):
        return ast.Module([], []), set()
    return tree, {(x.co_firstlineno, _bytecode(x)) for y in modules for x in _all_code(y)}


def _first_line(function: ast.FunctionDef | ast.Lambda) -> int:
    return min(x.lineno for x in (function, *getattr(function, "decorator_list", ())))


def _syntax(node: Any) -> Any:
    """Without docstrings, annotations and the empty fields that new versions of Python add."""
    if isinstance(node, ast.Constant):
        return repr(node.value)
    if isinstance(node, list):
        idle = [x for x in node if isinstance(x, ast.Expr) and isinstance(x.value, ast.Constant)]
        return [_syntax(x) for x in node if x not in idle]
    if not isinstance(node, ast.AST):
        return node
    fields = ((k, x) for k, x in ast.iter_fields(node) if k not in ("annotation", "returns"))
    return [type(node).__name__, *((k, _syntax(x)) for k, x in fields if x not in (None, []))]
