"""A run that diverges says when, and in what."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import purerl as rl
from purerl.spaces import Box
from tests.helpers import KEY, small

NEVER = 1e9
FAULTS = ("observation", "reward", "loss/mine", "gradient")


def reset(key, params):
    return jnp.zeros(1), 0


def step(key, time, action, params):
    """It observes the time, and one thing turns NaN from the step that its parameter names."""
    obs, reward = (jnp.where(time + 1 >= params[name], jnp.nan, time + 1.0) for name in FAULTS[:2])
    return obs[None], time + 1, reward, False


def mine(out, batch, value_from, slope_from):
    time, value = batch.next_obs[:, 0], out.value
    # The square root of zero is finite, and its slope is not.
    steep = jnp.sqrt(value - jax.lax.stop_gradient(value) + (time < slope_from))
    return steep + jnp.where(time >= value_from, jnp.nan, 0.0)


def test_each_run_of_a_batch_names_its_own_first_fault():
    env = rl.env_from_functions(
        reset, step, Box(-1, 1, (1,)), params=dict.fromkeys(FAULTS[:2], 0.0)
    )

    def train(starts):
        term = rl.term(mine, on="critic", value_from=starts[2], slope_from=starts[3])
        agent = small("ppo").with_losses(mine=term)
        faulty = rl.make_env(env, observation=starts[0], reward=starts[1])
        return rl.train(KEY, agent, faulty, steps=160, log_points=1)

    # An iteration takes 4 steps in each of 4 envs, and the last run has no fault.
    starts = np.where(np.eye(5, 4), np.float32([5, 12, 13, 30]), NEVER)
    runs = jax.vmap(train)(starts)
    assert runs.diverged.tolist() == [True] * 4 + [False]
    found = [jax.tree.map(lambda x, i=i: x[i], runs).divergence for i in range(5)]
    expected = [(steps, (x,)) for steps, x in zip((32, 48, 64, 128), FAULTS, strict=True)]
    assert found == [*expected, None]
    assert str(found[2]) == "diverged by step 64, in loss/mine"
    with pytest.raises(rl.UsageError, match="for one run"):
        _ = runs.divergence
