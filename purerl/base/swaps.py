"""Plain functions that a compiled program may exchange for quicker ones with the same result."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import jax

_quicker: dict[Callable[..., Any], Callable[..., Any]] = {}
_in_force = jax.make_user_context(False)  # JAX's caches keep the two kinds of trace apart


def swappable[**P, T](plain: Callable[P, T]) -> Callable[P, T]:
    @functools.wraps(plain)
    def chosen(*args: P.args, **kwargs: P.kwargs) -> T:
        if _in_force.value and chosen in _quicker:
            return _quicker[chosen](plain, *args, **kwargs)
        return plain(*args, **kwargs)

    return chosen


def in_place_of[T](function: Callable[..., Any]) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """Register the quicker form of a swappable function. It gets the plain one first."""
    return lambda quicker: _quicker.setdefault(function, quicker)


def swapping(on: bool) -> contextlib.AbstractContextManager[None]:
    return _in_force(on)
