"""The kinds of value that a setting can take. Each checks a value and gives it one type."""

import math
import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from purerl.base.pytrees import as_real, is_traced
from purerl.base.schedules import ADVICE, Schedule
from purerl.errors import UsageError, brief, resolve

MAX_INT32 = 2**31 - 1


@dataclass(frozen=True)
class Real:
    """A traced number from `low` to `high`. Those two are allowed unless named in `exclude`."""

    low: float = -math.inf
    high: float = math.inf
    exclude: tuple[float, ...] = (-math.inf, math.inf)

    def __call__(self, name: str, value: Any) -> Any:
        if isinstance(value, Schedule):
            *earlier, last = value.samples()
            for sample in earlier:
                self(name, sample)
            # Training stops just short of the end, so a limit can fall all the way to 0.
            Real(self.low, self.high)(name, last)
            return value
        if not is_traced(value) and np.asarray(value).dtype.kind not in "iuf":
            hint = f"; {ADVICE}" * callable(value)
            raise UsageError(f"{name} must be a number, got {brief(value)}{hint}")
        if np.ndim(value):
            raise UsageError(f"{name} must be one number; use purerl.sweep or jax.vmap for several")
        if not is_traced(value) and not (
            self.low <= float(value) <= self.high and float(value) not in self.exclude
        ):
            left, right = "[("[self.low in self.exclude], "])"[self.high in self.exclude]
            raise UsageError(
                f"{name} must be in {left}{self.low:g}, {self.high:g}{right}, got {value}"
            )
        return as_real(value)


@dataclass(frozen=True)
class Count:
    least: float = 1
    most: float = math.inf

    def __call__(self, name: str, value: Any) -> int:
        number = _concrete(name, value)
        whole = isinstance(number, numbers.Real) and float(number).is_integer()
        if isinstance(number, bool) or not whole or number < self.least:
            floor = f" of at least {self.least}" if math.isfinite(self.least) else ""
            raise UsageError(f"{name} must be a whole number{floor}, got {brief(value)}")
        if number > self.most:
            raise UsageError(f"{name} must be at most {self.most:,}, got {brief(value)}")
        return int(number)


@dataclass(frozen=True)
class Sizes:
    def __call__(self, name: str, value: Any) -> tuple[int, ...]:
        sizes = _concrete(name, value)
        return tuple(Count()(name, size) for size in (sizes if np.ndim(sizes) else [sizes]))


@dataclass(frozen=True)
class Names:
    """One name or several, in no order."""

    def __call__(self, name: str, value: Any) -> tuple[str, ...]:
        names = value if isinstance(value, list | tuple | set | frozenset) else [value]
        if not names or not all(isinstance(x, str) for x in names):
            raise UsageError(f"{name} must be one or more names, got {brief(value)}")
        return tuple(sorted(set(names)))


@dataclass(frozen=True)
class Flag:
    def __call__(self, name: str, value: Any) -> bool:
        if _concrete(name, value) not in (True, False):
            raise UsageError(f"{name} must be True or False, got {brief(value)}")
        return bool(value)


@dataclass(frozen=True)
class Choice:
    options: tuple[str, ...]
    or_function: bool = False

    def __call__(self, name: str, value: Any) -> Any:
        if self.or_function and callable(value):
            return value
        return resolve(name, getattr(value, "__name__", str(value)), self.options)


@dataclass(frozen=True)
class Code:
    """A function or an object, which only Python can pass."""

    clean: Callable[[Any], Any]

    def __call__(self, name: str, value: Any) -> Any:
        return self.clean(value)


Rule = Real | Count | Sizes | Names | Flag | Choice | Code


def _concrete(name: str, value: Any) -> Any:
    if isinstance(value, Schedule):
        raise UsageError(f"{name} shapes the compiled program, so it cannot follow a schedule")
    if any(is_traced(leaf) for leaf in jax.tree.leaves(value)):
        raise UsageError(
            f"{name} shapes the compiled program, so it cannot be traced or vmapped; "
            "it is static, so use purerl.sweep to compare its values"
        )
    return value.tolist() if isinstance(value, np.ndarray | np.generic | jax.Array) else value
