"""The default optimiser, on moments that lie in pieces: each large array, and the rest as one.

A run's state keeps each moment as one vector. Joining large gradients to match it would copy them
in every step, and leaving the small ones apart would take several kernels for each.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.flatten_util import ravel_pytree

from purerl._speed.pieces import Pieces, cut, is_large
from purerl._speed.switch import is_on
from purerl.base.pytrees import Tree
from purerl.base.swaps import in_place_of
from purerl.networks.constants import real_part
from purerl.updates import LearnerState
from purerl.updates.optimizer import ADAM, Optimizer


def in_pieces(learning: LearnerState, optimizer: Callable[[str], Optimizer]) -> LearnerState:
    """For a loop to carry. `optimizer` gives each group's."""

    def apart(group: str, moment: Tree, weights: Tree) -> Tree:
        is_default = optimizer(group).factory is None and isinstance(moment, Array)
        if not is_default or any(x.dtype != jnp.float32 for x in jax.tree.leaves(weights)):
            return moment
        return cut(ravel_pytree(weights)[1](moment))[0]

    return _with_moments(learning, apart) if is_on() else learning


def whole(learning: LearnerState) -> LearnerState:
    """As a run's state keeps it."""

    def join(group: str, moment: Tree, weights: Tree) -> Tree:
        return ravel_pytree(cut(weights)[1](moment))[0] if isinstance(moment, Pieces) else moment

    return _with_moments(learning, join)


def _with_moments(learning: LearnerState, change: Callable[..., Tree]) -> LearnerState:
    def changed(group: str, state: Tree) -> Tree:
        if (adam := _adam_in(state)) is None or group not in learning.params:
            return state
        weights = real_part(learning.params[group])[0]
        mu, nu = (change(group, moment, weights) for moment in (adam.mu, adam.nu))
        return (adam._replace(mu=mu, nu=nu), *state[1:])

    return learning.replace(optimizer={k: changed(k, x) for k, x in learning.optimizer.items()})


def _adam_in(state: Tree) -> Any:
    match state:
        case (optax.ScaleByAdamState() as adam, optax.EmptyState()):
            return adam


@in_place_of(Optimizer.step)
def _step(
    plain: Any, optimizer: Optimizer, params: Tree, state: Tree, grads: Tree, **extras: Any
) -> tuple[Tree, Tree, Array]:
    """Each weight takes one division, as all other factors are worked out once."""
    if (adam := _adam_in(state)) is None or not isinstance(adam.mu, Pieces):
        return plain(optimizer, params, state, grads, **extras)
    (grads, join), count = cut(grads), optax.safe_increment(adam.count)
    # The small gradients are joined once. Unhindered, the compiler would do so for each use.
    small, unravel = ravel_pytree([None if is_large(x) else x for x in grads])
    small = jax.lax.optimization_barrier(small)
    norm = optax.tree.norm([small, *filter(is_large, grads)])
    grads = Pieces(x if y is None else y for x, y in zip(grads, unravel(small), strict=True))
    most = optimizer.max_grad_norm
    share = 1.0 if most is None else 1 / jnp.maximum(norm / most, 1)
    grads = jax.tree.map(lambda x: share * x, grads)
    mu = optax.tree.update_moment(grads, adam.mu, ADAM["b1"], 1)
    nu = optax.tree.update_moment(grads, adam.nu, ADAM["b2"], 2)
    rate, unbiased = optimizer.rate / (1 - ADAM["b1"] ** count), 1 / (1 - ADAM["b2"] ** count)
    rate, unbiased = jnp.float32(rate), jnp.float32(unbiased)
    moves = [
        -rate * m / (jnp.sqrt(unbiased * v + ADAM["eps_root"]) + ADAM["eps"])
        for m, v in zip(mu, nu, strict=True)
    ]
    state = (optax.ScaleByAdamState(count, mu, nu), *state[1:])
    return join(optax.apply_updates(cut(params)[0], Pieces(moves))), state, norm
