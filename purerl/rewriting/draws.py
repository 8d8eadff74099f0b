"""Taking a function's random bits out of it, so that a loop can draw them for many calls at once.

One draw is several kernels, and on a CPU a loop of its own, however few numbers it gives.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from purerl.pytrees import Tree
from purerl.rewriting.traces import Equation, Place, Trace, bind, bodies, encloses, equations, walk

Bits = dict[Place, Array]


class Draws:
    """`function(early, late)` in two parts. The first draws the bits that need only `early`."""

    def __init__(self, function: Callable[[Tree, Tree], Tree], early: Tree, late: Tree) -> None:
        self._trace = Trace(function, early, late)
        self._unknown = [None] * len(jax.tree.leaves(late))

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
            if any(x is None for x in inputs) or not _is_exact(equation):
                return unknown
            outputs = bind(equation, inputs)
            if _draws_bits(equation):
                bits[place] = outputs[0]
            return outputs

        walk(self._trace.jaxpr, visit, (), [*jax.tree.leaves(early), *self._unknown])
        return bits

    def finish(self, bits: Bits, early: Tree, late: Tree, row: Array | None = None) -> Tree:
        """The function's result, given `draw(early)`, or a stack that has it in this `row`."""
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
    # Other generators than the default one can give other bits under `vmap`.
    is_draw = equation.primitive.name == "random_bits"
    return is_draw and equation.invars[0].aval.dtype.name == "key<fry>"


def _is_exact(equation: Equation) -> bool:
    """Whether it is sure to do the same at another time, and under `vmap`."""
    dtypes = (getattr(x.aval, "dtype", float) for x in equation.outvars)  # a token has none
    return not (equation.effects or any(jnp.issubdtype(x, jnp.inexact) for x in dtypes))
