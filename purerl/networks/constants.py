"""A torso's variables other than its parameters. They travel with the weights, and never change."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from purerl.base.pytrees import Tree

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


def with_frozen_constants(variables: Tree) -> Tree:
    """One module's variables, with no gradient through any but its parameters."""
    return {k: x if k == "params" else jax.lax.stop_gradient(x) for k, x in variables.items()}


def _is_network(weights: Tree) -> bool:
    """A module's weights are by Flax's collection, and an actor's or critic's first by part."""
    return _is_module(weights) or (isinstance(weights, dict) and _is_module(weights.get("head")))


def _is_module(weights: Tree) -> bool:
    return isinstance(weights, dict) and "params" in weights


def _constants(weights: Tree) -> Tree:
    def is_constant(path: Any, _: Any) -> bool:
        if _is_module(weights):
            return path[0].key != "params"
        return path[0].key in _TORSO_PARTS and path[1].key != "params"

    return _is_network(weights) and jax.tree.map_with_path(is_constant, weights)
