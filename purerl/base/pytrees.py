"""Dataclasses that JAX can trace, and small operations on trees of arrays."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, Self, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np

from purerl.base.swaps import swappable

Tree = Any
Scalar = float | jax.Array


def static(**options: Any) -> Any:
    """Mark a field of a `pytree` as part of its structure: a new value compiles again."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(static, dataclasses.field))
def pytree[T](cls: type[T]) -> type[T]:
    """Make a class a frozen dataclass whose fields JAX traces, unless they are `static`."""
    return jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True)(cls))


class Replaceable:
    """Gives a dataclass `replace`, for a copy with some fields changed."""

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]


class Unpacks(Replaceable):
    """A dataclass that also behaves as the named tuple of its `_fields`, which are its first."""

    _fields: ClassVar[tuple[str, ...]]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._asdict().values())

    def __len__(self) -> int:
        return len(self._fields)

    def __getitem__(self, index: Any) -> Any:
        return tuple(self)[index]

    def _asdict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._fields}

    _replace = Replaceable.replace


def is_traced(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer)


def as_real(value: Any) -> Any:
    """A float32 of one type whatever came in, so that a new value never compiles again."""
    if isinstance(value, jax.Array):
        return jnp.asarray(value, jnp.float32)
    return np.asarray(value, np.float32)[()]


def path_name(path: jax.tree_util.KeyPath) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")


def by_path(tree: Tree) -> dict[str, Any]:
    """The leaves, under names such as "actor/head"."""
    return {path_name(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def types_of(tree: Tree, name: Callable[[Any], str] = path_name) -> dict[str, str]:
    """Each array's dtype and shape, such as "float32[4]", under the `name` of its path."""
    return {name(path): f"{x.dtype}{list(x.shape)}" for path, x in jax.tree.leaves_with_path(tree)}


def first_mismatch(a: Mapping[str, str], b: Mapping[str, str]) -> tuple[str, str, str] | None:
    """The first name whose type differs between two results of `types_of`, and its two types."""
    differing = (name for name in {**a, **b} if a.get(name) != b.get(name))
    return next(((x, a.get(x, "missing"), b.get(x, "missing")) for x in differing), None)


def strongly_typed[T](tree: T) -> T:
    """Drop weak types, which would make a loop's output differ in type from its input."""

    def strengthen(leaf: Any) -> jax.Array:
        array = jnp.asarray(leaf)
        weak = jax.typeof(array).weak_type
        return jax.lax.convert_element_type(array, array.dtype) if weak else array

    return jax.tree.map(strengthen, tree)


def select[T](condition: jax.Array, if_true: T, if_false: T) -> T:
    """`jnp.where` on every leaf, with `condition` over the leaves' leading axes."""

    def where(a: jax.Array, b: jax.Array) -> jax.Array:
        trailing = max(jnp.ndim(a), jnp.ndim(b)) - condition.ndim
        return jnp.where(condition.reshape(condition.shape + (1,) * trailing), a, b)

    return jax.tree.map(where, if_true, if_false)


def merge_axes[T](tree: T) -> T:
    """[a, b, ...] to [a * b, ...] on every leaf."""
    return jax.tree.map(lambda x: x.reshape(x.shape[0] * x.shape[1], *x.shape[2:]), tree)


def split_axis[T](tree: T, shape: tuple[int, ...]) -> T:
    """[prod(shape), ...] to [*shape, ...] on every leaf."""
    return jax.tree.map(lambda x: x.reshape(*shape, *x.shape[1:]), tree)


def repeat[T](tree: T, *shape: int) -> T:
    """Give every leaf new leading axes."""
    return jax.tree.map(lambda x: jnp.broadcast_to(x, (*shape, *jnp.shape(x))), tree)


def take_rows[T](tree: T, rows: jax.Array) -> T:
    """`leaf[rows]` on every leaf, for rows that are known to be there."""
    return jax.tree.map(
        lambda x: x.at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False), tree
    )


@swappable
def row_reader[T](tree: T) -> Callable[[jax.Array], T]:
    """`take_rows` for a tree that is read many times."""
    return lambda rows: take_rows(tree, rows)


@swappable
def scan_over_time[T](
    step: Callable[[T, Tree], tuple[T, Tree]], start: T, xs: Tree
) -> tuple[T, Tree]:
    """`jax.lax.scan`, for a step whose outputs all have one row for each environment."""
    return jax.lax.scan(step, start, xs)


@swappable
def at_most[T](times: Any, going: Callable[[T], jax.Array], step: Callable[[T], T], start: T) -> T:
    """`jax.lax.while_loop`, with a limit."""
    return jax.lax.while_loop(
        lambda x: (x[0] < times) & going(x[1]), lambda x: (x[0] + 1, step(x[1])), (0, start)
    )[1]


def all_finite(tree: Tree) -> jax.Array:
    floats = [x for x in jax.tree.leaves(tree) if jnp.issubdtype(x.dtype, jnp.inexact)]
    return jnp.array([jnp.isfinite(x).all() for x in floats], bool).all()


def size_in_bytes(tree: Tree) -> int:
    return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(tree))


def pack[T](
    tree: T, axes: int, narrow: int = 16
) -> tuple[list[jax.Array], Callable[[list[jax.Array]], T]]:
    """Join a tree's narrow leaves side by side, one array for each dtype.

    Moving rows then takes a kernel for each array, not for each leaf. The leaves share their
    first `axes` axes. Returns the arrays, [*those axes, width], and the function that takes
    such arrays apart again, whatever their leading axes have become.
    """
    leaves, structure = jax.tree.flatten(tree)
    shapes = [leaf.shape[axes:] for leaf in leaves]
    widths = [math.prod(shape) for shape in shapes]
    groups: dict[Any, list[int]] = {}
    for i, leaf in enumerate(leaves):
        groups.setdefault(leaf.dtype.name if widths[i] <= narrow else i, []).append(i)

    def unpack(arrays: list[jax.Array]) -> T:
        parts = {}
        for array, members in zip(arrays, groups.values(), strict=True):
            start = 0
            for i in members:
                part = array[..., start : start + widths[i]]
                parts[i] = part.reshape(array.shape[:-1] + shapes[i])
                start += widths[i]
        return jax.tree.unflatten(structure, [parts[i] for i in range(len(shapes))])

    rows = [x.reshape(*x.shape[:axes], width) for x, width in zip(leaves, widths, strict=True)]
    return [jnp.concatenate([rows[i] for i in group], -1) for group in groups.values()], unpack
