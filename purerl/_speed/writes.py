"""`x.at[i, j].set(y)` as a `where`, which fuses with the arithmetic around it.

A scatter is a kernel of its own, after another that copies `x`. Grid worlds do several each step.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from purerl._speed.switch import by_backend
from purerl._speed.traces import Equation, Place, Trace, equations
from purerl.base.pytrees import Tree

_MOST_ELEMENTS = 4096  # a `where` touches them all
# A scatter with any other parameter may do something that a `where` does not.
_UNDERSTOOD = {"dimension_numbers", "mode", "update_jaxpr", "update_consts"}
_HINTS = {"indices_are_sorted", "unique_indices"}


def with_fused_writes(function: Callable[..., Tree]) -> Callable[..., Tree]:
    """On accelerators. A CPU keeps its scatters, which are quicker there."""

    def rewritten(*args: Tree) -> Tree:
        trace = Trace(function, *args)
        # Under `vmap`, JAX refuses some effects inside a choice of backend.
        if trace.jaxpr.effects or not any(map(_writes_at_one_index, equations(trace.jaxpr))):
            return trace(*args)
        fused = functools.partial(trace.replacing, _writes_at_one_index, _where)
        return by_backend(*args, cpu=trace, accelerator=fused)

    return rewritten


def _where(place: Place, equation: Equation, inputs: list[Any]) -> Sequence[Any]:
    array, index, new = inputs
    axes = equation.params["dimension_numbers"].scatter_dims_to_operand_dims
    matches = [
        jax.lax.broadcasted_iota(index.dtype, array.shape, axis) == index[i]
        for i, axis in enumerate(axes)
    ]
    here = functools.reduce(jnp.logical_and, matches, jnp.ones(array.shape, bool))
    return [jnp.where(here, jnp.expand_dims(new, axes), array)]


def _writes_at_one_index(equation: Equation) -> bool:
    """One index for some axes, all of the others, and nothing if the index is out of bounds."""
    if equation.primitive.name != "scatter" or equation.params.keys() - _UNDERSTOOD - _HINTS:
        return False
    if equation.params["update_jaxpr"] is not None:  # `apply` computes from the old value
        return False
    array, index, new = (x.aval for x in equation.invars)
    numbers = equation.params["dimension_numbers"]
    indexed = numbers.scatter_dims_to_operand_dims
    others = tuple(size for axis, size in enumerate(array.shape) if axis not in indexed)
    return (
        0 < array.size <= _MOST_ELEMENTS
        and not jnp.issubdtype(array.dtype, jax.dtypes.extended)
        and not numbers.operand_batching_dims
        and index.shape == (len(indexed),)
        and index.dtype == jnp.int32
        and sorted(indexed) == list(numbers.inserted_window_dims)
        and new.shape == others
        and equation.params["mode"] == jax.lax.GatherScatterMode.FILL_OR_DROP
    )
