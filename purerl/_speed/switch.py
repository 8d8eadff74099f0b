"""Whether the quicker forms are used, and which one on which kind of device."""

import contextlib
from collections.abc import Callable
from typing import Any

import jax

from purerl.base.swaps import swapping

_asked_for_plain = jax.make_user_context(False)


def plain_programs() -> contextlib.AbstractContextManager[None]:
    """Inside this block, all programs run just as the core is written, with nothing for speed.

    Results are the same up to rounding. Use it to rule purerl's tuning out as the cause of a
    fault, or to read a profile.
    """
    return _asked_for_plain(True)


def is_on() -> bool:
    """It is off too while JAX is set to look at users' code, which must then run as written."""
    config: Any = jax.config
    return not (_asked_for_plain.value or config.jax_disable_jit or config.jax_debug_key_reuse)


def quickly() -> contextlib.AbstractContextManager[None]:
    """Trace with the quicker forms, unless they are switched off."""
    return swapping(is_on())


def by_backend[T](*args: Any, cpu: Callable[..., T], accelerator: Callable[..., T]) -> T:
    """Call one of two equivalent functions. The choice is made when the program is lowered."""
    return jax.lax.platform_dependent(*args, cpu=cpu, default=accelerator)
