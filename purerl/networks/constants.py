"""A torso's variables other than its parameters. They travel with the weights, and never change."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from purerl.pytrees import Tree

_TORSO_PARTS = ("encoder", "cell", "mixer")


def real_part(weights: Tree) -> tuple[Tree, Callable[[Tree], Tree]]:
    """The arrays of floats, and a function from new values of those to the whole of the weights.

    That function keeps each constant as it is, whatever an optimiser or an average has made of it.
    """

    def is_real(x: jax.Array) -> bool:
        return jnp.issubdtype(jnp.result_type(x), jnp.floating)

    def whole(new: Tree) -> Tree:
        return jax.tree.map(
            lambda old, constant, x: old if constant or x is None else x, weights, constants, new
        )

    constants = jax.tree.map(_constants, weights, is_leaf=_is_network)
    return jax.tree.map(lambda x: x if is_real(x) else None, weights), whole


def as_vector(weights: Tree) -> tuple[jax.Array, Callable[[jax.Array], Tree]]:
    """The `real_part` as one vector, and the way back."""
    reals, whole = real_part(weights)
    vector, unravel = ravel_pytree(reals)
    return vector, lambda vector: whole(unravel(vector))


def _is_network(weights: Tree) -> bool:
    """A network's weights are by part, and then by Flax's collection, such as "batch_stats"."""
    head = weights.get("head") if isinstance(weights, dict) else None
    return isinstance(head, dict) and "params" in head


def _constants(weights: Tree) -> Tree:
    def is_constant(path: Any, _: Any) -> bool:
        return path[0].key in _TORSO_PARTS and path[1].key != "params"

    return _is_network(weights) and jax.tree.map_with_path(is_constant, weights)
