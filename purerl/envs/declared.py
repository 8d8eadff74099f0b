"""Our spaces from those that an environment declares: ours, gymnax's or Gymnasium's."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from purerl.base.pytrees import Tree, as_real, is_traced
from purerl.errors import UsageError, brief
from purerl.spaces import (
    ActionSpace,
    Box,
    Discrete,
    Field,
    MultiDiscrete,
    Observations,
    is_finite_bound,
)

# The three libraries give these classes the same names and meanings.
_ARRAYS = ("Discrete", "MultiDiscrete", "MultiBinary", "Box")
_KINDS = (*_ARRAYS, "Tuple", "Dict")
_MOST_OPTIONS = 2**24  # of one choice: a network has an output for each


def kind_of(space: Any) -> str:
    """Which known class the space is. Any other is refused, whatever attributes it has."""
    for cls in type(space).__mro__:
        if cls.__name__ in _KINDS:
            return cls.__name__
    raise UsageError(
        f"a space of the kind {type(space).__name__} is not supported; "
        f"declare it with {', '.join(_KINDS[:-1])} or {_KINDS[-1]}"
    )


def action_space(space: Any) -> ActionSpace:
    """Several discrete spaces, or a box of integers or booleans, are multi-discrete."""
    if isinstance(space, MultiDiscrete) and space.structure is not None:
        return space
    needed = "actions must be discrete, a box or several discrete ones"
    try:
        parts, structure = jax.tree.flatten(as_tree(space), is_leaf=_is_ours)
    except UsageError as error:
        raise UsageError(f"{needed}: {error}") from None
    if not parts or any(map(_is_real, parts)):
        if parts and parts[0] is space:
            return _box(space)
        raise UsageError(f"{needed}, got {brief(space)}")
    lows, highs = zip(*map(_choices, parts), strict=True)
    first, last = (np.concatenate([x.ravel() for x in ends]) for ends in (lows, highs))
    sizes, starts = tuple((last - first + 1).tolist()), tuple(first.tolist())
    layout = tuple(
        (low.shape, "bool" if _dtype(part).kind == "b" else "int32")
        for part, low in zip(parts, lows, strict=True)
    )
    if parts[0] is not space or layout[0][1] == "bool":
        return MultiDiscrete(sizes, starts, structure=structure, parts=layout)
    if kind_of(space) == "Discrete":
        return Discrete(sizes[0], starts[0])
    if isinstance(space, MultiDiscrete):
        return MultiDiscrete(sizes, tuple(np.ravel(space.starts).tolist()), tuple(space.shape))
    return MultiDiscrete(sizes, starts, lows[0].shape)


def _dtype(space: Any) -> np.dtype:
    return np.dtype(getattr(space, "dtype", np.float32))


def _is_real(space: Any) -> bool:
    return kind_of(space) == "Box" and _dtype(space).kind not in "biu"


def _choices(space: Any) -> tuple[np.ndarray, np.ndarray]:
    """The first and the last value of each choice."""
    low, high = bounds(space)
    if kind_of(space) == "Box":
        _check_order(low, high)
        low, high = np.ceil(low), np.floor(high)
    whole = low.size and (low == np.floor(low)).all() and (high == np.floor(high)).all()
    fits = (low >= -(2**31)) & (low <= high) & (high < 2**31) & (high < low + _MOST_OPTIONS)
    if not (whole and fits.all()):
        raise UsageError(
            f"each choice of the actions {brief(space)} must have from 1 to {_MOST_OPTIONS:,} "
            "options, all whole numbers of 32 bits; for real actions, give a Box a float dtype"
        )
    return low.astype(int), high.astype(int)


def bounds(space: Any) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest value of each entry, in the shape of the space's array."""
    kind = kind_of(space)
    if any(map(is_traced, vars(space).values())):
        raise UsageError(
            f"the size of a discrete {kind} shapes the networks, so it cannot be traced or vmapped"
        )
    if kind == "Box":
        low, high = (
            _spread(np.asarray(x, float), shape_of(space)) for x in (space.low, space.high)
        )
    elif kind == "MultiBinary":
        low, high = np.zeros(space.shape), np.ones(space.shape)
    elif isinstance(space, MultiDiscrete):
        low = np.broadcast_to(np.asarray(space.starts, float), len(space.sizes))
        low, high = (np.reshape(x, space.shape) for x in (low, low + space.sizes - 1))
    else:
        low = np.asarray(getattr(space, "start", 0), float)
        high = low + np.asarray(space.n if kind == "Discrete" else space.nvec, float) - 1
    return tuple(np.broadcast_arrays(low, high))  # type: ignore[return-value]


def shape_of(box: Any) -> tuple[int, ...]:
    return tuple(int(size) for size in np.atleast_1d(box.shape))


def _spread(bound: Any, shape: tuple[int, ...]) -> Any:
    """A `Box` of ours may hold its bounds flat."""
    if bound.size == math.prod(shape):
        return bound.reshape(shape)
    try:
        return (jnp if is_traced(bound) else np).broadcast_to(bound, shape)
    except ValueError:
        raise UsageError(f"a Box of shape {shape} has a bound of shape {bound.shape}") from None


def _box(space: Any) -> Box:
    shape = shape_of(space)
    if _dtype(space).kind == "c" or not math.prod(shape):
        raise UsageError(f"a Box of actions must hold some real numbers, got {brief(space)}")
    low, high = (_spread(as_real(x), shape).ravel() for x in (space.low, space.high))
    if is_traced(low) or is_traced(high):
        return Box(low, high, shape)
    _check_order(low, high)
    bounded = bool(is_finite_bound(low).all() and is_finite_bound(high).all())
    return Box(low, high, shape, bounded, pinned=bool((low == high).any()))


def _check_order(low: np.ndarray, high: np.ndarray) -> None:
    if not (low <= high).all():
        raise UsageError(f"the lower action bound {low} must not exceed the upper one, {high}")


def observations(example: Tree, declared: Any, binary: bool) -> Observations:
    """Shapes and dtypes come from a real observation, as declared ones are often wrong.

    The declaration only tells which integers are labels.
    """

    def describe(path: Any, array: jax.ShapeDtypeStruct) -> Field:
        if jnp.issubdtype(array.dtype, jnp.complexfloating):
            raise UsageError(f"obs{jax.tree_util.keystr(path)} is complex; give its two parts")
        field = Field(array.shape, np.dtype(array.dtype), binary=binary)
        if path in spaces and kind_of(spaces[path]) == "Discrete" and array.size == 1:
            first, last = map(int, bounds(spaces[path]))
            return dataclasses.replace(field, categories=last - first + 1, start=first)
        return field

    spaces = by_path(declared)
    fields, structure = jax.tree.flatten(jax.tree.map_with_path(describe, example))
    return Observations(structure, tuple(fields))


def by_path(space: Any) -> dict[Any, Any]:
    """The space of each array of an observation."""
    return dict(jax.tree.leaves_with_path(as_tree(space), is_leaf=_is_ours))


def _is_ours(space: Any) -> bool:
    return isinstance(space, ActionSpace)


def as_tree(space: Any) -> Tree:
    """With plain dicts and tuples for the spaces that hold others."""
    if type(space).__name__ == "Space":  # the base class, which declares nothing
        return None
    if not (_is_ours(space) or jax.tree_util.all_leaves([space])):
        return jax.tree.map(as_tree, space, is_leaf=_is_ours)
    if kind_of(space) in _ARRAYS:
        return space
    if isinstance(space.spaces, Mapping):
        return {name: as_tree(part) for name, part in space.spaces.items()}
    return tuple(as_tree(part) for part in space.spaces)
