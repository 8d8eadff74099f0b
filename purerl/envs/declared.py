"""Our spaces from those that an environment declares: ours, gymnax's or Gymnasium's."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from purerl.errors import UsageError
from purerl.pytrees import Tree, as_real, is_traced
from purerl.spaces import (
    ActionSpace,
    Box,
    Discrete,
    Field,
    MultiDiscrete,
    Observations,
    is_finite_bound,
)


def action_space(space: Any) -> ActionSpace:
    """A tuple or dict of discrete spaces, or a box of integers, is multi-discrete."""
    if isinstance(space, MultiDiscrete):
        return space
    if hasattr(space, "nvec"):
        return MultiDiscrete(tuple(np.ravel(space.nvec).tolist()), shape=np.shape(space.nvec))
    if hasattr(space, "n"):
        return Discrete(int(space.n))
    if hasattr(space, "low"):
        return _box(space)
    parts, structure = jax.tree.flatten(_as_tree(space), is_leaf=_is_ours)
    if not parts or not all(hasattr(part, "n") for part in parts):
        raise UsageError(f"actions must be discrete, a box or several discrete ones, got {space}")
    return MultiDiscrete(tuple(int(part.n) for part in parts), structure=structure)


def _box(space: Any) -> Box | MultiDiscrete:
    shape = tuple(int(size) for size in np.atleast_1d(space.shape))
    traced = is_traced(space.low) or is_traced(space.high)
    broadcast: Any = jnp.broadcast_to if traced else np.broadcast_to
    low, high = (broadcast(bound, shape).ravel() for bound in _bounds(space, shape))
    if not traced and not (low <= high).all():
        raise UsageError(f"the lower action bound {low} must not exceed the upper one, {high}")
    if jnp.issubdtype(getattr(space, "dtype", float), jnp.integer):
        return MultiDiscrete(tuple(map(int, high - low + 1)), tuple(map(int, low)), shape)
    bounded = traced or bool(is_finite_bound(low).all() and is_finite_bound(high).all())
    return Box(low, high, shape, bounded)


def _bounds(space: Any, shape: tuple[int, ...]) -> list[Any]:
    """A `Box` of ours may hold them flat already."""
    bounds = [as_real(space.low), as_real(space.high)]
    return [x.reshape(shape) if x.size == math.prod(shape) else x for x in bounds]


def observations(example: Tree, declared: Any, binary: bool) -> Observations:
    """Shapes and dtypes come from a real observation, as declared ones are often wrong.

    The declaration only tells which integers are labels.
    """

    def describe(path: Any, array: jax.ShapeDtypeStruct) -> Field:
        field = Field(array.shape, np.dtype(array.dtype), binary=binary)
        space = spaces.get(path)
        if hasattr(space, "n") and array.size == 1:
            return dataclasses.replace(field, categories=int(space.n))  # type: ignore[union-attr]
        return field

    spaces = by_path(declared)
    fields, structure = jax.tree.flatten(jax.tree.map_with_path(describe, example))
    return Observations(structure, tuple(fields))


def by_path(space: Any) -> dict[Any, Any]:
    """The space of each array of an observation."""
    return dict(jax.tree.leaves_with_path(_as_tree(space), is_leaf=_is_ours))


def _is_ours(space: Any) -> bool:
    return isinstance(space, ActionSpace)


def _as_tree(space: Any) -> Tree:
    parts = getattr(space, "spaces", None)
    if isinstance(parts, Mapping):
        return {name: _as_tree(part) for name, part in parts.items()}
    return space if parts is None else tuple(_as_tree(part) for part in parts)
