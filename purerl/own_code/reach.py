"""All that the user's code depends on: its functions and classes, and each value that they read.

The walk follows globals, closures, defaults, attributes and containers. It enters the user's own
functions and classes, and takes a library's by name. It calls none of them.
"""

import collections
import contextlib
import importlib.util
import os
import sys
import threading
from collections.abc import Iterable, Mapping
from enum import Enum
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import jax
import numpy as np

from purerl.own_code.arrays import array_text
from purerl.own_code.functions import Read, summary
from purerl.own_code.objects import (
    MISSING,
    PLAIN,
    contents_of,
    defaults_of,
    enclosed_by,
    is_immutable,
    listed,
    look_up,
    members_of,
    state_of,
)
from purerl.own_code.packages import is_framework, is_installed, package_of

# Objects of these packages take output. Nothing that is computed comes from them.
_OUTPUTS = frozenset(
    {"logging", "io", "_io", "queue", "threading", "_thread", "weakref", "typing", "_abc"}
    | {"tqdm", "wandb", "matplotlib", "tensorboardX", "ipykernel", "IPython", "rich"}
)
_DEEPEST = 8  # in the objects of libraries

CALLS_THE_HOST = "a callback"
"""The name of a part that is there if the code may still be running after its call returns."""

_never_edited: dict[int, Any] = {}


def never_edited(thing: Any) -> Any:
    """Mark an object that purerl has built and keeps to itself, so that no walk enters it."""
    return _never_edited.setdefault(id(thing), thing)


class Part(NamedTuple):
    text: str  # changes when the part does
    lasting: bool  # whether an upgrade of a library leaves the text as it is
    code: CodeType | None = None


class _Place(NamedTuple):
    """Where the walk has found a value."""

    path: str
    given: bool = True  # it was handed to purerl, and not found through the user's code
    settled: bool = False  # nothing on the way here can change, so JAX's own cache keys cover it
    depth: int = 0  # inside the objects of libraries

    def at(self, step: str, in_library: bool = False) -> "_Place":
        return _Place(self.path + step, self.given, self.settled, self.depth + in_library)


def reach(
    roots: Mapping[str, Any], only_editable: bool = False, hurried: bool = False
) -> dict[str, Part]:
    """Each part under a name, such as "step" for a function and "PAY in step" for a global.

    `only_editable` leaves out the roots' immutable values. `hurried` is as in `array_text`.
    """
    walk = _Walk(hurried)
    walk.waiting.extend((x, _Place(name, settled=only_editable)) for name, x in roots.items())
    while walk.waiting:
        walk.visit(*walk.waiting.popleft())
    if walk.words & {"environ", "getenv"}:
        for name in sorted(walk.words.intersection(os.environ)):
            walk.parts[f"os.environ[{name!r}]"] = Part(os.environ[name], True)
    if any(word.endswith("callback") for word in walk.words):
        walk.parts[CALLS_THE_HOST] = Part("", False)
    return walk.parts


class _Walk:
    def __init__(self, hurried: bool) -> None:
        self.hurried = hurried
        self.parts: dict[str, Part] = {}
        self.waiting: collections.deque[tuple[Any, _Place]] = collections.deque()
        self.words: set[str] = set()  # the names and strings in the user's code
        self._seen: dict[Any, tuple[Any, str]] = {}
        self._adopted: set[str] = set()

    def visit(self, x: Any, place: _Place) -> None:
        kind = type(x)
        if kind is str and not place.settled:
            self.words.add(x)
        if kind in PLAIN:
            # Inside a library, long text is a docstring or a place in a file.
            self._note(place, repr(x), not (place.depth and kind is str and len(x) > 40))
        elif isinstance(x, np.generic):
            self._note(place, f"{x.dtype} {x}", True)
        elif isinstance(x, jax.core.Tracer):
            self._note(place._replace(settled=False), f"traced {id(x)}", False)
        elif isinstance(x, np.ndarray) and (x.dtype.hasobject or np.ma.isMaskedArray(x)):
            self.visit(x.tolist(), place)
        elif isinstance(x, np.ndarray | jax.Array):
            self._note(place._replace(settled=False), array_text(x, self.hurried), True)
        elif isinstance(x, type):
            self._class(x, place)
        elif kind is FunctionType:
            self._function(x, place)
        elif kind is MethodType and self._is_own_method(x, place):
            self._method(x, place)
        elif isinstance(x, ModuleType):
            self._module(x, place, vars(x))
        elif id(x) not in _never_edited and (place.given or place.depth <= _DEEPEST):
            try:
                self._object(x, place)
            except Exception:  # its own code has refused a question, so take what it holds
                self._enter(place._replace(settled=False), listed(state_of(x)), False)

    def _note(self, place: _Place, text: str, lasting: bool | None = None) -> None:
        if not place.settled:
            self._add(place.path, Part(text, not place.depth if lasting is None else lasting))

    def _add(self, name: str, part: Part) -> str:
        """Returns the name, with a number if another part has it."""
        unique, count = name, 1
        while unique in self.parts:
            unique = f"{name} ({(count := count + 1)})"
        self.parts[unique] = part
        return unique

    def _enter(self, place: _Place, children: Iterable[tuple[str, Any]], library: bool) -> None:
        self.waiting.extend((x, place.at(step, library)) for step, x in children)

    def _is_new(self, x: Any, place: _Place) -> bool:
        if id(x) in self._seen:
            self._note(place, f"the same as {self._seen[id(x)][1]}", False)
            return False
        self._seen[id(x)] = (x, place.path)
        return True

    def _is_own(self, module: object, place: _Place) -> bool:
        """An installed package counts if the environment or the loss itself comes from it."""
        if is_framework(package := package_of(module)):
            return False
        if place.given:
            self._adopted.add(package)
        return package in self._adopted or not is_installed(package)

    def _is_own_class(self, cls: type, place: _Place) -> bool:
        # A class that `exec` has made without a module says that it is built in.
        if cls.__module__ == "builtins":
            return any(type(x) is FunctionType for x in vars(cls).values())
        return self._is_own(cls.__module__, place)

    def _definition(self, x: Any, place: _Place, part: Part) -> _Place | None:
        """Note an own function or class. If it is new, its parts go under the place returned."""
        name = x.__qualname__.rpartition("<locals>.")[2]
        if is_new := id(x) not in self._seen:
            self._seen[id(x)] = (x, self._add(name if part.code is None else f"{name}()", part))
        self._note(place, name, True)
        self._note(place.at(" is"), self._seen[id(x)][1], False)  # of several with that name
        return _Place(self._seen[id(x)][1], given=False) if is_new else None

    def _function(self, function: FunctionType, place: _Place) -> None:
        code, module = function.__code__, function.__globals__.get("__name__")
        if code.co_qualname.startswith("__create_fn__") or str(module).startswith("namedtuple_"):
            return  # written by Python for a dataclass or a named tuple
        if self._is_own(module, place):
            if inside := self._definition(function, place, Part(summary(code).digest, True, code)):
                self._own_function(function, inside.path)
        elif self._is_known_by_name(function, place):
            self._note(place, function.__name__, place.given or None)
        elif self._is_new(function, place):
            self._note(place, code.co_qualname, False)
            self._enter(place, ((f".{k}", x) for k, x in enclosed_by(function).items()), True)
            self._enter(place, defaults_of(function), True)

    def _is_own_method(self, method: MethodType, place: _Place) -> bool:
        function = method.__func__
        return type(function) is FunctionType and self._is_own(
            function.__globals__.get("__name__"), place
        )

    def _method(self, method: Any, place: _Place) -> None:
        """Only what it reads of its object, which may hold a whole experiment besides."""
        self._function(method.__func__, place)
        if (key := (id(method.__func__), id(method.__self__))) not in self._seen:
            self._seen[key] = (method, place.path)
            for read in summary(method.__func__.__code__).reads_of_self:
                self._read(method.__self__, read, self._seen[key[0]][1])
        self._note(place.at(" is of"), self._seen[key][1], False)

    def _is_known_by_name(self, x: Any, place: _Place) -> bool:
        """Whether it is a library's own, and not something that the library has made for a user."""
        module, name = getattr(x, "__module__", None), getattr(x, "__name__", None)
        exported = isinstance(name, str) and getattr(sys.modules.get(module or ""), name, None) is x
        return exported and not self._is_own(module, place)

    def _own_function(self, function: FunctionType, name: str) -> None:
        about, enclosed = summary(function.__code__), enclosed_by(function)
        names, place = function.__globals__, _Place(name, given=False)
        self.words |= about.words
        self._enter(place, [*defaults_of(function), *listed(vars(function))], False)
        reads = list(about.reads)
        if about.words & {"globals", "eval"}:
            reads += [Read(word, ()) for word in sorted(about.words)]
        for read in reads:
            if (x := enclosed.get(read.name, names.get(read.name, MISSING))) is not MISSING:
                self._read(x, read, name)
        for module, dots in about.imports:
            with contextlib.suppress(ImportError):  # a relative one, outside any package
                module = importlib.util.resolve_name("." * dots + module, names.get("__package__"))
            if imported := sys.modules.get(module):
                self._module(imported, _Place(f"{module} in {name}", False), about.words)

    def _read(self, x: Any, read: Read, function: str) -> None:
        """Follow only what is looked up, so that an edit to another entry of a config is none."""
        path, in_library, found_place = read.name, False, _Place("", given=False)
        for kind, key in read.lookups:
            if isinstance(x, list | set | collections.deque) and key in ("append", "extend", "add"):
                return  # it is only written to
            if (found := look_up(x, kind, key)) is MISSING:
                break
            in_library = isinstance(x, ModuleType) and not self._is_own(x.__name__, found_place)
            x, path = found, path + (f".{key}" if kind == "." else f"[{key!r}]")
        # The function's text already says which of a library's functions it calls.
        if not (in_library and callable(x)):
            self.waiting.append((x, _Place(f"{path} in {function}", False, depth=in_library)))

    def _module(self, module: ModuleType, place: _Place, names: Iterable[str]) -> None:
        self._note(place, module.__name__)
        if self._is_own(module.__name__, place):
            found = {name: vars(module)[name] for name in names if name in vars(module)}
            new = names is not vars(module) or self._is_new(module, place)
            self._enter(place._replace(settled=False), listed(found) if new else (), False)

    def _class(self, cls: type, place: _Place) -> None:
        if not self._is_own_class(cls, place):
            self._note(place, cls.__name__)
        elif inside := self._definition(cls, place, Part(str(members_of(cls)), True)):
            self._enter(inside, listed(vars(cls)), False)
            for base in cls.__bases__:
                self.visit(base, inside.at(" as a subclass")._replace(given=place.given))

    def _object(self, x: Any, place: _Place) -> None:
        kind = type(x)
        is_code = callable(x) or hasattr(kind, "step")
        own = self._is_own_class(kind, place._replace(given=place.given and is_code))
        if not own and callable(x) and self._is_known_by_name(x, place):
            return self._note(place, x.__name__)
        if x is os.environ:
            return self.words.add("environ")
        if package_of(kind.__module__) in _OUTPUTS and kind is not threading.local:
            return None
        if kind is not tuple and not self._is_new(x, place):
            return None
        if own or not is_immutable(x):
            place = place._replace(settled=False)
        if own:
            self._class(kind, place.at(".__class__"))
            place = place._replace(given=False, depth=0)
        if (contents := contents_of(x)) is not None:
            self._note(place, contents[0], True if not contents[1] else None)
            self._enter(place, contents[1], False)
            if not own:
                return None
        attributes = state_of(x)
        if own:  # so that an instance's new value for one of its class's attributes shows
            attributes = {k: y for k, y in vars(kind).items() if type(y) in PLAIN} | attributes
        elif "__wrapped__" in attributes:  # as `jax.jit` leaves a function
            attributes = {name: y for name, y in attributes.items() if callable(y)}
        elif hasattr(kind, "__array__"):  # as a table of pandas
            labels = {name: np.asarray(getattr(x, name, ())) for name in ("index", "columns")}
            attributes = {"values": np.asarray(x), **labels}
        elif isinstance(x, Enum) or not attributes:
            described = kind.__repr__ is not object.__repr__ and " at 0x" not in repr(x)
            standard = isinstance(x, np.dtype | Enum) or kind.__module__ in sys.stdlib_module_names
            return self._note(
                place, repr(x) if described else kind.__name__, None if standard else False
            )
        elif place.given and package_of(kind.__module__) == "purerl" and is_immutable(x):
            # Flags say which shortcuts purerl takes, and a release may take others.
            attributes = {name: y for name, y in attributes.items() if not isinstance(y, bool)}
        else:
            self._note(place, kind.__name__, False)
        return self._enter(place, listed(attributes), not own)
