"""Where code runs: on which device, and whether one run is split over several."""

from typing import Any

import jax

Devices = tuple[Any, ...]

ENV_AXIS = "envs"
"""The mesh axis over which one run splits its environments, inside `jax.shard_map`."""


def default_device() -> Any:
    """Where JAX puts a new array. `jax.default_device` takes a device or a platform's name."""
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    return jax.local_devices(backend=chosen)[0] if isinstance(chosen, str | None) else chosen


def present_devices() -> list[Any]:
    """All devices of the default one's platform."""
    return jax.devices(default_device().client)


def _is_split() -> bool:
    return ENV_AXIS in jax.sharding.get_abstract_mesh().manual_axes


def device_count() -> int:
    """The number of devices that share this run's environments."""
    return jax.lax.axis_size(ENV_AXIS) if _is_split() else 1


def mean_over_devices[T](tree: T) -> T:
    return jax.lax.pmean(tree, ENV_AXIS) if _is_split() else tree


def device_index() -> jax.Array | int:
    return jax.lax.axis_index(ENV_AXIS) if _is_split() else 0


def key_for_device(key: jax.Array) -> jax.Array:
    return jax.random.fold_in(key, device_index()) if _is_split() else key
