"""Parameters that follow a schedule, or differ by parallel environment."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import purerl as rl
from purerl.envs.parallel import at_progress
from tests.additions import counter
from tests.helpers import KEY, assert_close, small

AGENT = small("a2c")


def test_training_follows_a_schedule_and_evaluation_has_its_end():
    def returns(end):
        env = counter(pay=rl.linear(1.0, end, fraction=0.5))
        run = rl.train(KEY, AGENT, env, 64, log_points=4)
        return run.metrics["episode_return"], rl.evaluate(KEY, run.policy, env, 1).returns

    trained, evaluated = jax.vmap(returns)(jnp.array([3.0, -1.0]))
    assert_close(trained, 4 * np.array([[1, 2, 3, 3], [1, 0, -1, -1]]))
    assert_close(evaluated, [[12], [-4]])


def test_each_parallel_environment_has_its_own_value():
    env = counter(pay=rl.per_env([1, 5]))
    state, steps, _ = rl.collect(rl.init(KEY, AGENT, env, 1), AGENT, env, 0)
    assert steps.reward.tolist() == [[1, 5, 1, 5]] * 4
    policy, many = rl.Policy.of(state, AGENT, env), counter(pay=rl.per_env(np.arange(8.0)))
    assert rl.evaluate(KEY, policy, env, 4).returns.tolist() == [4, 20, 4, 20]
    assert rl.evaluate(KEY, policy, many, 4).returns.tolist() == [0, 8, 16, 24]


def test_derived_parameters_bounds_and_counts_follow():
    pole = at_progress(rl.make_env("CartPole-v1", masspole=rl.linear(1, 3)), 0.5).params
    assert_close([pole.total_mass, pole.polemass_length], [3, 1])
    pendulum = rl.make_env("Pendulum-v1", max_torque=rl.linear(4, 2))
    assert (at_progress(pendulum, 0.0).task.actions.high, pendulum.task.actions.high) == ([4], [2])
    chain = at_progress(rl.make_env("MemoryChain-bsuite", memory_length=rl.linear(1, 5)), 0.4)
    assert (chain.params.memory_length, chain.params.memory_length.dtype) == (3, jnp.int32)


def test_a_plain_value_ends_a_schedule_and_a_wrapper_keeps_it():
    env = rl.envs.frame_stack(counter(pay=rl.linear(0, 2)), 2)
    assert at_progress(env, 0.5).params["pay"] == 1
    assert at_progress(rl.make_env(env, pay=7), 0.5).params["pay"] == 7


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: counter(max_steps_in_episode=rl.linear(2, 4)), "static"),
        (lambda: counter(pay=lambda progress: progress), "purerl.schedule"),
        (lambda: rl.make_env("Pendulum-v1", max_torque=rl.per_env([1, 2])), "bounds"),
        (lambda: rl.init(KEY, AGENT, counter(pay=rl.per_env([1, 2, 3])), 1), "3 values"),
        (lambda: rl.envs.randomize(counter(pay=rl.linear(0, 1)), pay=(0, 1)), "also be drawn"),
        (lambda: rl.per_env(3), "list"),
    ],
)
def test_what_cannot_vary_is_refused(make, message):
    with pytest.raises(rl.UsageError, match=message):
        make()
