"""A torso's variables other than its parameters. They travel with the weights, and never change."""

from collections.abc import Callable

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
        return jax.tree.map_with_path(
            lambda path, old, x: old if x is None or _is_constant(path) else x, weights, new
        )

    return jax.tree.map(lambda x: x if is_real(x) else None, weights), whole


def as_vector(weights: Tree) -> tuple[jax.Array, Callable[[jax.Array], Tree]]:
    """The `real_part` as one vector, and the way back."""
    reals, whole = real_part(weights)
    vector, unravel = ravel_pytree(reals)
    return vector, lambda vector: whole(unravel(vector))


def _is_constant(path: jax.tree_util.KeyPath) -> bool:
    """A network's weights are by part, and then by Flax's collection, such as "batch_stats"."""
    names = [getattr(step, "key", None) for step in path[:3]]
    part = next((i for i, name in enumerate(names[:-1]) if name in _TORSO_PARTS), None)
    return part is not None and names[part + 1] != "params"
