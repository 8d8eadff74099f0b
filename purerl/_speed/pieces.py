"""Weights in pieces: each array of a large layer as it is, and the others as one vector.

Joining large arrays would copy them, and leaving small ones apart would take kernels for each.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array
from jax.flatten_util import ravel_pytree

from purerl.base.metrics import Metrics
from purerl.base.pytrees import Tree
from purerl.base.swaps import in_place_of
from purerl.networks.constants import real_part
from purerl.updates import LearnerState
from purerl.updates.epochs import step_through

Step = Callable[..., tuple[LearnerState, Metrics]]


class Pieces(list[Array]):
    """The vector, and then each array that is not in it."""


jax.tree_util.register_pytree_node(Pieces, lambda x: (list(x), None), lambda _, x: Pieces(x))  # type: ignore[arg-type,return-value]


def is_large(x: Array) -> bool:
    return x.ndim > 1 and (x.size > 4096 or min(x.shape[-2:]) > 16)


def cut(tree: Tree) -> tuple[Pieces, Callable[..., Tree]]:
    """The pieces, and the way back."""
    leaves, structure = jax.tree.flatten_with_path(tree)
    # A GPU adds a bias in its product's own kernel only if it is an array of its own.
    large_layers = {path[:-1] for path, x in leaves if is_large(x)}
    marked = [(x, path[:-1] in large_layers) for path, x in leaves]
    vector, unravel = ravel_pytree([x for x, apart in marked if not apart])

    def join(pieces: list[Array]) -> Tree:
        joined, others = iter(unravel(pieces[0])), iter(pieces[1:])
        return jax.tree.unflatten(structure, [next(others if x else joined) for _, x in marked])

    return Pieces([vector, *(x for x, apart in marked if apart)]), join


@in_place_of(step_through)
def _step_through(
    plain: Step, step: Step, learning: LearnerState, *others: Any
) -> tuple[LearnerState, Metrics]:
    """Weights that stay in pieces from step to step need no kernels to be cut up again."""
    reals = {group: real_part(x) for group, x in learning.params.items()}
    joins = {group: cut(weights)[1] for group, (weights, _) in reals.items()}

    def as_pieces(learning: LearnerState) -> LearnerState:
        params = {k: cut(real_part(x)[0])[0] for k, x in learning.params.items()}
        return learning.replace(params=params)

    def as_trees(learning: LearnerState) -> LearnerState:
        params = {k: reals[k][1](joins[k](x)) for k, x in learning.params.items()}
        return learning.replace(params=params)

    def step_in_pieces(learning: LearnerState, rows: Array) -> tuple[LearnerState, Metrics]:
        learning, metrics = step(as_trees(learning), rows)
        return as_pieces(learning), metrics

    if len(others[0]) == 1:
        return plain(step, learning, *others)
    learning, metrics = plain(step_in_pieces, as_pieces(learning), *others)
    return as_trees(learning), metrics
