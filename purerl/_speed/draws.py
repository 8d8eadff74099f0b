"""Taking a function's random bits out of it, so that a loop can draw them for many calls at once.

One draw is several kernels, and on a CPU a loop of its own, however few numbers it gives.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from purerl._speed.traces import Equation, Place, Trace, bind, bodies, encloses, equations, walk
from purerl.base.pytrees import Tree

Bits = dict[Place, Array]

# All that may run early. These make keys and move them, exactly and whatever the `vmap`.
_KEY_HANDLING = {
    *("random_bits", "random_fold_in", "random_split", "random_unwrap", "random_wrap"),
    *("broadcast_in_dim", "reshape", "slice", "split", "squeeze", "transpose", "unstack"),
    *("add", "convert_element_type"),
}


class Draws:
    """`function(early, late)` in two parts. The first draws the bits that need only `early`."""

    def __init__(self, function: Callable[[Tree, Tree], Tree], early: Tree, late: Tree) -> None:
        self._trace = Trace(function, early, late)
        self._unknown = [None] * len(jax.tree.leaves(late))

    @property
    def has_effects(self) -> bool:
        return bool(self._trace.jaxpr.effects)

    @property
    def at_most(self) -> Tree:
        """The shapes of all the bits that `draw` might return."""
        return [x.outvars[0].aval for x in equations(self._trace.jaxpr) if _draws_bits(x)]

    def draw(self, early: Tree) -> Bits:
        bits: Bits = {}

        def visit(place: Place, equation: Equation, inputs: list[Any]) -> Sequence[Any]:
            unknown = [None] * len(equation.outvars)
            if encloses(equation, _draws_bits):
                if equation.primitive.name == "jit":
                    return walk(bodies(equation)[0], visit, (*place, 0), inputs)
                for i, branch in enumerate(bodies(equation)):
                    walk(branch, visit, (*place, i), inputs[1:])
                return unknown
            if any(x is None for x in inputs) or not _handles_keys(equation):
                return unknown
            outputs = bind(equation, inputs)
            if _draws_bits(equation):
                bits[place] = outputs[0]
            return outputs

        walk(self._trace.jaxpr, visit, (), [*jax.tree.leaves(early), *self._unknown])
        return bits

    def finish(self, bits: Bits, early: Tree, late: Tree, row: Array | None = None) -> Tree:
        """The function's result. `bits` are `draw(early)`, or a stack with those in this `row`."""
        if not bits:
            return self._trace(early, late)

        def drawn(place: Place, equation: Equation, inputs: list[Any]) -> Sequence[Any]:
            if place not in bits:
                return bind(equation, inputs)
            if row is None:
                return [bits[place]]
            # Taken where it is used, the row needs no kernel of its own.
            return [
                jax.lax.dynamic_index_in_dim(
                    bits[place], row, 0, False, allow_negative_indices=False
                )
            ]

        return self._trace.replacing(_draws_bits, drawn, early, late)


def _draws_bits(equation: Equation) -> bool:
    return equation.primitive.name == "random_bits" and _handles_keys(equation)


def _handles_keys(equation: Equation) -> bool:
    if equation.primitive.name == "jit":
        return all(map(_handles_keys, equation.params["jaxpr"].eqns))
    # Other generators than the default one can give other bits under `vmap`.
    return equation.primitive.name in _KEY_HANDLING and all(
        jnp.issubdtype(x.aval.dtype, jnp.integer) or x.aval.dtype.name == "key<fry>"
        for x in (*equation.invars, *equation.outvars)
    )
