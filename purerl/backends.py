"""Where code runs: what differs between CPUs and accelerators, and between one device and many."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax

T = TypeVar("T")

ENV_AXIS = "envs"
"""The mesh axis over which one run splits its environments, inside `jax.shard_map`."""


def by_backend(*args: Any, cpu: Callable[..., T], accelerator: Callable[..., T]) -> T:
    """Call one of two equivalent functions. The choice is made when the program is lowered."""
    return jax.lax.platform_dependent(*args, cpu=cpu, default=accelerator)


def default_device() -> Any:
    """Where JAX puts a new array. `jax.default_device` takes a device or a platform's name."""
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    return jax.local_devices(backend=chosen)[0] if isinstance(chosen, str | None) else chosen


def present_devices() -> list[Any]:
    """All devices of the default one's platform."""
    return jax.devices(default_device().client)


def is_debugging() -> bool:
    """Whether JAX is set to look at users' code, which must then run just as it was written."""
    return jax.config.jax_disable_jit or jax.config.jax_debug_key_reuse  # type: ignore[attr-defined]


def _is_split() -> bool:
    return ENV_AXIS in jax.sharding.get_abstract_mesh().manual_axes


def device_count() -> int:
    """The number of devices that share this run's environments."""
    return jax.lax.axis_size(ENV_AXIS) if _is_split() else 1


def mean_over_devices(tree: T) -> T:
    return jax.lax.pmean(tree, ENV_AXIS) if _is_split() else tree


def key_for_device(key: jax.Array) -> jax.Array:
    return jax.random.fold_in(key, jax.lax.axis_index(ENV_AXIS)) if _is_split() else key
