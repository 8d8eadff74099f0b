"""What Python objects hold, read without running their code."""

import collections
import contextvars
import functools
import hashlib
import io
import pickle
import threading
from collections.abc import Mapping
from enum import Enum
from types import BuiltinMethodType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import jax
import numpy as np

from purerl.own_code.packages import is_framework, package_of

PLAIN = frozenset({type(None), bool, int, float, complex, str, bytes})
MISSING = object()
_SEQUENCES = (tuple, list, collections.deque)
_MANY = 64
_OF_FLAX = ("_id", "_state", "_pytree__state", "_pytree__nodes", "_object__state")


def contents_of(x: Any) -> tuple[str, list[tuple[str, Any]]] | None:
    """For Python's own holders of other things: text for what is plain, and the rest."""
    if type(x) in (list, tuple, dict) and len(x) > _MANY and (text := _plain_data(x)):
        return text, []
    if isinstance(x, _SEQUENCES):
        if PLAIN.issuperset(map(type, x)):
            return repr(list(x)), []
        steps = [f".{k}" for k in getattr(x, "_fields", ())] or [f"[{i}]" for i in range(len(x))]
        return f"{len(x)} items", list(zip(steps, x, strict=True))
    if isinstance(x, dict | MappingProxyType):
        keys = [repr(k) if " at 0x" not in repr(k) else str(i) for i, k in enumerate(x)]
        entries = [(f"[{k}]", y) for k, y in zip(keys, x.values(), strict=True)]
        entries += [(f".keys[{i}]", k) for i, k in enumerate(x) if callable(k)]
        if isinstance(x, collections.defaultdict):
            entries.append((".default_factory", x.default_factory))
        return str(keys), entries
    if isinstance(x, set | frozenset):
        return contents_of(sorted(x, key=repr))
    if isinstance(x, functools.partial | functools.partialmethod):
        arguments = [*enumerate(x.args), *sorted(x.keywords.items())]
        steps = [f"({k})" for k, _ in arguments]
        return str(steps), [(".func", x.func), *((f"({k})", y) for k, y in arguments)]
    if isinstance(x, MethodType):
        return "method", [(".__func__", x.__func__), (".__self__", x.__self__)]
    if isinstance(x, staticmethod | classmethod):
        return "method", [(".__func__", x.__func__)]
    if isinstance(x, property):
        return "property", [(".fget", x.fget)]
    if isinstance(x, BuiltinMethodType) and not isinstance(x.__self__, ModuleType | None):
        return x.__name__, [(".__self__", x.__self__)]  # as `table.get`
    if isinstance(x, contextvars.ContextVar):
        return "variable", [(".get()", x.get(None))]
    if isinstance(x, np.random.Generator):
        return repr(x.bit_generator.seed_seq), []
    plain = next((kind for kind in (int, float, str) if isinstance(x, kind)), None)
    return None if plain is None else (plain.__repr__(x), [])  # type: ignore[call-arg]


class _PlainData(pickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        raise TypeError  # it is asked about all but Python's numbers, text and containers


def _plain_data(x: Any) -> str | None:
    """A digest, far sooner than a walk would give one, if it holds no code, object or array."""
    pickler = _PlainData(file := io.BytesIO(), protocol=4)
    pickler.fast = True  # so that equal data give equal bytes, whichever of them are shared
    try:
        pickler.dump(x)
    except (TypeError, ValueError, RecursionError):
        return None
    return hashlib.sha256(file.getbuffer()).hexdigest()


def members_of(cls: type) -> list[str]:
    """The names that the class's author has defined in it."""

    def is_authors(name: str, x: Any) -> bool:
        if name.startswith("_"):
            return (
                not name.endswith("__")
                and getattr(x, "__module__", 0) == cls.__module__
                and callable(x)
            )
        return x is not None

    return sorted(name for name, x in vars(cls).items() if is_authors(name, x))


def is_immutable(x: Any) -> bool:
    frozen = getattr(getattr(x, "__dataclass_params__", None), "frozen", False)
    fixed = isinstance(x, tuple | frozenset | functools.partial | MethodType | np.dtype | Enum)
    return frozen or fixed or package_of(type(x).__module__) in ("jaxlib", "flax") or _is_linen(x)


def _is_linen(x: Any) -> bool:
    return any(base.__module__ == "flax.linen.module" for base in type(x).__mro__)


def state_of(x: Any) -> dict[str, Any]:
    """An instance's attributes, read past any `__getattr__`."""
    if isinstance(x, threading.local):
        return dict(vars(x))
    try:
        state = dict(object.__getattribute__(x, "__dict__"))
    except AttributeError:
        state = {}
    for base in type(x).__mro__:
        slots = vars(base).get("__slots__", ())
        for name in [slots] if isinstance(slots, str) else slots:
            try:
                state[name] = object.__getattribute__(x, name)
            except AttributeError:
                continue
    return state


def listed(state: Mapping[str, Any]) -> list[tuple[str, Any]]:
    """Without the bookkeeping of Python and Flax."""

    def counts(name: str, x: Any) -> bool:
        if name.startswith("__") and name.endswith("__"):
            return callable(x) and name not in ("__class__", "__orig_class__", "__annotate_func__")
        return name not in _OF_FLAX or package_of(type(x).__module__) != "flax"

    return [(f".{name}", state[name]) for name in sorted(state) if counts(name, state[name])]


def look_up(x: Any, kind: str, key: Any) -> Any:
    """The entry, if it is known without running any code."""
    if kind == "[":
        return x.get(key, MISSING) if type(x) is dict else MISSING
    if isinstance(x, ModuleType):
        lazy = is_framework(package_of(x.__name__))
        return getattr(x, key, MISSING) if lazy else vars(x).get(key, MISSING)
    if isinstance(x, type | np.ndarray | jax.Array | MethodType):
        return MISSING
    member, state = getattr(type(x), key, MISSING), state_of(x)
    if type(member) is FunctionType and key not in state:
        return MethodType(member, x)
    if type(member) is property and type(member.fget) is FunctionType:
        return MethodType(member.fget, x)
    return MISSING if hasattr(member, "__get__") else state.get(key, member)


def enclosed_by(function: FunctionType) -> dict[str, Any]:
    enclosed = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            enclosed[name] = cell.cell_contents
        except ValueError:  # not yet assigned
            continue
    return enclosed


def defaults_of(function: FunctionType) -> list[tuple[str, Any]]:
    code, values = function.__code__, function.__defaults__ or ()
    names = code.co_varnames[code.co_argcount - len(values) : code.co_argcount]
    defaults = {**dict(zip(names, values, strict=False)), **(function.__kwdefaults__ or {})}
    return [(f"({name})", x) for name, x in defaults.items()]
