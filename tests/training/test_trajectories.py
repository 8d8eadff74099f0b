"""`rollout`."""

import jax
import numpy as np
import pytest

import purerl as rl
from tests.helpers import KEY, assert_close, assert_same, small


def untrained(agent, env):
    return rl.Policy.of(state := rl.init(KEY, agent, env, 1_000), agent, env), state


def test_steps_follow_each_other_and_an_agent_can_learn_from_them():
    env, agent = (
        rl.make_env("Pendulum-v1", max_steps_in_episode=5),
        small("off_policy_a2c", n_step=4),
    )
    policy, state = untrained(agent, env)
    steps = rl.rollout(KEY, policy, env, length=12, num_envs=3)
    assert_same(steps.truncated.T, np.tile(np.arange(12) % 5 == 4, (3, 1)))
    goes_on = (steps.obs[1:] == steps.next_obs[:-1]).all(-1)
    assert_same(goes_on, ~steps.truncated[:-1])
    assert 1 < np.abs(steps.action).max() <= 2
    assert_close(steps.log_prob, policy.distribution(steps.obs).log_prob(steps.action))
    shapes, _ = jax.eval_shape(lambda: rl.update(state, agent, env, steps, 50))
    assert jax.tree.structure(shapes) == jax.tree.structure(state)


def test_memory_is_forgotten_at_each_ending_also_under_vmap():
    env = rl.make_env("Pendulum-v1", max_steps_in_episode=3)
    policy, _ = untrained(small("a2c", torso=rl.networks.GRU(4)), env)
    steps = jax.vmap(lambda key: rl.rollout(key, policy, env, 6, greedy=True))(
        jax.random.split(KEY)
    )
    assert steps.log_prob is None
    memory = policy.initial_memory()
    for time in (3, 4):
        action, memory = policy.step(KEY, memory, steps.obs[:, time])
        assert_close(steps.action[:, time], action, atol=1e-8)
    with pytest.raises(rl.UsageError, match="lower length"):
        rl.rollout(KEY, policy, env, 10**9, 10**4)
