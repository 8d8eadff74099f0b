"""Keeping JAX's caches true to the user's code as it is now.

JAX knows a function by its identity, so it would go on running the old trace after an edit to a
global or an attribute. An edition is a digest of all that the code reaches. While one is in
force it is part of every key in JAX's caches, also those of gymnax's and the user's own `jit`s.
"""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, TypeVar

import jax

from purerl.own_code.functions import digest
from purerl.own_code.reach import reach
from purerl.pytrees import Tree

P = ParamSpec("P")
T = TypeVar("T")

_REMEMBERED = 256

_in_force, _attempt = jax.make_user_context(), jax.make_user_context()
_retired: dict[str, int] = {}
# What code changes while it runs, such as a count of calls, is no edit: each such part's new
# text stands for the text that it had before, or for None if it was not there.
_as_before: dict[tuple[str, str], str | None] = {}


@contextlib.contextmanager
def edition(tree: Tree, *others: Any, hurried: bool = False) -> Iterator[None]:
    """Trace, inside the block, the code that the tree's structure and the `others` hold."""
    structure = jax.tree.structure(tree) if _in_force.value is None else None
    if structure is None or not (others or _is_editable(structure)):
        yield
        return
    roots, started = _roots(structure, others), time.perf_counter()
    before = _texts(roots, hurried)
    name, looked = digest(repr(sorted(before.items()))), time.perf_counter()
    with _in_force((name, _retired.get(name, 0)) if before else None):
        yield
    if time.perf_counter() - looked > 10 * (looked - started):  # long enough to have traced
        for path, part in reach(roots, only_editable=True, hurried=True).items():
            if _as_before.get((path, part.text), part.text) != before.get(path):
                _as_before[path, part.text] = before.get(path)


def up_to_date(function: Callable[P, T]) -> Callable[P, T]:
    """Call the function under the edition of its arguments."""

    @functools.wraps(function)
    def current(*args: P.args, **kwargs: P.kwargs) -> T:
        with edition((args, kwargs), hurried=True):
            return function(*args, **kwargs)

    return current


def cached(function: Callable[..., T]) -> Callable[..., T]:
    """Remember, for each edition, what `function(code, *args)` has learned of some code."""
    known: dict[Any, tuple[Any, T]] = {}

    @functools.wraps(function)
    def remembered(code: Any, *args: Any) -> T:
        if (key := (_in_force.value, id(code), args)) not in known:
            if len(known) == _REMEMBERED:
                del known[next(iter(known))]
            known[key] = (code, function(code, *args))  # held, so that its id stays its own
        return known[key][1]

    return remembered


def afresh() -> contextlib.AbstractContextManager[None]:
    """Inside the block, no trace comes from a cache."""
    return _attempt(object())


def retire() -> None:
    """Never use the traces of the edition in force again."""
    if _in_force.value is not None:
        name, count = _in_force.value
        _retired[name] = count + 1


def _texts(roots: dict[str, Any], hurried: bool) -> dict[str, str]:
    parts = reach(roots, only_editable=True, hurried=hurried).items()
    texts = {path: _as_before.get((path, part.text), part.text) for path, part in parts}
    return {path: text for path, text in texts.items() if text is not None}


@functools.lru_cache(_REMEMBERED)
def _is_editable(structure: Any) -> bool:
    return bool(reach(_roots(structure, ()), only_editable=True))


def _roots(structure: Any, others: tuple[Any, ...]) -> dict[str, Any]:
    """The classes and the static values in a tree's structure."""
    roots, waiting = {f"argument {i}": x for i, x in enumerate(others)}, [structure]
    while waiting:
        waiting += (node := waiting.pop()).children()
        kind, static = node.node_data() or (tuple, None)
        if kind.__module__ not in ("builtins", "collections"):
            name = kind.__name__
            while name in roots:
                name += "'"
            roots[name] = (kind, static)
    return roots
