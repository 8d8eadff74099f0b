"""The default optimiser on moments in pieces, against Optax's on one vector."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import purerl as rl
from purerl._speed import adam
from purerl.updates import LearnerState
from purerl.updates.optimizer import Optimizer
from tests._speed.test_layers import drawn, quick
from tests.helpers import assert_close


def own_adam(rate):
    """Its state looks just like the default's."""
    return optax.flatten(optax.adam(rate, b1=0.0, eps=1.0))


@pytest.mark.parametrize(
    ("most", "factory"), [(None, None), (0.01, None), (np.inf, None), (1.0, own_adam)]
)
def test_the_steps_and_the_stored_moments_are_the_same(most, factory):
    weights = dict(enumerate(drawn(0, 1, 3, 20, 30, 2)[0]))
    optimizer = Optimizer(0.1, most, factory)

    def steps(weights):
        learning = LearnerState({"actor": weights}, {"actor": optimizer.init(weights)})
        state = adam.in_pieces(learning, lambda _: optimizer).optimizer["actor"]
        for _ in range(3):
            weights, state, norm = optimizer.step(weights, state, jax.tree.map(jnp.cos, weights))
        return adam.whole(LearnerState({"actor": weights}, {"actor": state})), norm

    with rl.plain_programs():
        expected = jax.jit(steps)(weights)
    jax.tree.map(assert_close, jax.jit(quick(steps))(weights), expected)
