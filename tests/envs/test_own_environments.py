"""Environments from plain functions, the wrappers, and `check_env`."""

import collections
import dataclasses
from typing import NamedTuple

import chex
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax.core import FrozenDict

import purerl as rl
from purerl.base.pytrees import pytree
from purerl.envs import action_repeat, frame_stack, randomize, time_limit
from purerl.jobs.cells import point_at
from purerl.jobs.descriptions import describe_env
from purerl.jobs.grids import env_at
from purerl.jobs.job import Job
from purerl.spaces import Box, Discrete
from purerl.testing import Cue, check_env
from tests import own_envs
from tests.helpers import KEY, assert_close, assert_same, small
from tests.own_envs import reset, step, walk


def play(env, actions):
    """The first observation, and the outcome of each action."""

    @jax.jit
    def run(env, actions):
        def one(state, turn):
            outcome = env.step(turn[0], state, turn[1])
            return outcome.state, outcome

        obs, state = env.reset(KEY)
        return obs, jax.lax.scan(one, state, (jax.random.split(KEY, len(actions)), actions))[1]

    return jax.device_get(run(env, np.array(actions)))


def where(flags):
    return np.flatnonzero(flags).tolist()


def test_plain_functions_get_a_limit_fresh_starts_and_true_final_observations():
    first, steps = play(walk(), [1, 1, 1, 0, 1, 0, 0, 0, 1])
    assert (where(steps.terminated), where(steps.truncated)) == ([2], [7])
    assert_same(steps.reward, np.float32([1, 2, 3, 0, 1, 1, 1, 1, 1]))
    starts = np.concatenate([first, steps.obs[2], steps.obs[7]])
    assert len(set(starts)) == 3
    assert (starts < 0.5).all()
    assert_close(steps.final_obs[[2, 7], 0], starts[:2] + np.array([3, 1]))


def test_a_fifth_value_truncates_and_the_limit_can_be_the_end():
    env = walk(step=lambda key, state, action, p: (*step(key, state, 0, p), action == 1))
    assert walk().simulator.truncates_only_at_limit
    assert not env.simulator.truncates_only_at_limit
    steps = play(rl.make_env(env, time_limit_terminates=True), [0, 1, 0, 0, 0, 0, 0])[1]
    assert where(steps.truncated) == where(steps.terminated) == [1, 6]


class Named(NamedTuple):
    speed: float
    goal: dict


@pytree
class Fields:
    speed: float
    goal: dict


@pytest.mark.parametrize("kind", [dict, Named, Fields])
def test_parameters_are_set_by_name_in_one_type(kind):
    def by_name(key, state, action, params):
        return step(key, state, action, rl.envs.parameters.by_name(params))

    env = walk(step=by_name, params=kind(**own_envs.PARAMS))
    changed = rl.make_env(env, speed=2, **{"goal/at": np.float64(9)})
    assert changed.params == kind(speed=2, goal={"at": 9})
    assert jax.tree.structure(changed) == jax.tree.structure(env)
    assert {type(x) for x in jax.tree.leaves(changed.params)} == {np.float32}


@pytest.mark.parametrize("make", [walk, own_envs.wrapped, lambda: frame_stack(Cue(), 2)])
def test_every_kind_of_environment_trains_sweeps_and_comes_back_from_its_description(make):
    env = make()
    name = "goal/at" if "Walk" in env.name else "reward"
    labels = [{f"env.{name}": 1}, {f"env.{name}": 2.5}, {"env.max_steps_in_episode": 9}]
    points = [point_at(label, small("a2c"), env, 64) for label in labels]
    assert Job(KEY, points, 1, None).groups() == [[0, 1], [2]]
    assert points[2].env.task.max_steps == 9
    for point in points:
        described = describe_env(point.env)
        assert described.items() >= point.label.items()
        assert env_at(described, env).simulator == point.env.simulator

    def train(value):
        return rl.train(KEY, small("a2c"), rl.make_env(env, **{name: value}), 64).diverged

    assert jax.eval_shape(jax.vmap(train), np.ones(2)).shape == (2,)


def test_the_same_functions_give_the_same_program():
    assert jax.tree.structure(own_envs.wrapped()) == jax.tree.structure(own_envs.wrapped())


def test_spaces_can_be_ours_or_gymnasiums():
    theirs = gymnasium.spaces.Box(-2, 2, (1,))
    assert_same(walk(actions=theirs).task.actions, walk(actions=Box(-2, 2, (1,))).task.actions)
    assert not walk(actions=Box(0, np.inf, (1,))).task.actions.bounded
    assert walk(actions=gymnasium.spaces.Discrete(3)).task.actions == Discrete(3)


def test_a_frame_stack_never_mixes_two_episodes():
    first, steps = play(frame_stack(walk(), 3), [1, 1, 1, 1])
    old, new = first[0], steps.obs[2, 0]
    assert new != old
    assert_close(first, [old] * 3)
    assert_close(steps.obs[:2] - old, [[0, 0, 1], [0, 1, 2]])
    assert_close(steps.final_obs[2] - old, [1, 2, 3])
    assert_close(steps.obs[2:] - new, [[0, 0, 0], [0, 0, 1]])


def test_a_frame_stack_keeps_images_labels_and_masks_what_they_are():
    obs = {
        "image": np.zeros((5, 6, 3), np.uint8),
        "grid": np.zeros((5, 6), np.float32),
        "room": np.int32(1),
        "action_mask": np.ones(2, bool),
    }
    env = rl.env_from_functions(
        lambda *_: (obs, ()), lambda *_: (obs, (), 0, False), Discrete(2), {"room": Discrete(7)}
    )
    env = frame_stack(env, 4)
    stacked = jax.eval_shape(lambda: env.step(KEY, env.reset(KEY)[1], 0).obs)
    assert stacked == jax.eval_shape(env.task.observations.example)
    assert stacked["action_mask"].shape == (2,)
    features = jax.eval_shape(env.task.observations.features, stacked)
    shapes = {name: x.shape for name, x in features.items()}
    assert shapes == {"image": (5, 6, 12), "grid": (5, 6, 4), "room": (4, 7)}


def test_a_repeated_action_stops_where_its_episode_ends():
    env = action_repeat(walk(), 2)
    first, steps = play(env, [1, 1, 1, 0, 0, 1])
    assert env.task.max_steps == 3
    assert (where(steps.terminated), where(steps.truncated)) == ([1], [4])
    assert_same(steps.reward, np.float32([1 + 2, 3, 1 + 2, 2 + 2, 2, 1 + 2]))
    assert_close(steps.final_obs[1], first + 3)
    assert (steps.obs[[1, 4]] < 0.5).all()


def test_a_new_limit_of_a_wrapper_reaches_the_environment_inside():
    env = rl.make_env(action_repeat(walk(), 2), max_steps_in_episode=4)
    assert where(play(env, [0] * 8)[1].truncated) == [3, 7]


def test_a_time_limit_truncates_and_counts_from_each_start():
    own_end = rl.make_env(walk(), time_limit_terminates=True)
    assert time_limit(own_end, 5) is own_end
    steps = play(time_limit(own_end, 4), [1, 1, 1, 1, 0, 0, 0, 0])[1]
    assert (where(steps.terminated), where(steps.truncated)) == ([2], [6])
    assert steps.final_obs[6] > 1 > steps.obs[6]


def test_random_parameters_hold_for_one_episode_each():
    env = randomize(rl.make_env(walk(), max_steps_in_episode=2), speed=(0.25, 0.75))
    first, steps = play(env, [1] * 400)
    speeds = (steps.final_obs - np.concatenate([[first], steps.obs[:-1]])).reshape(200, 2)
    assert_close(speeds[:, 0], speeds[:, 1])
    assert_close(np.quantile(speeds, [0, 0.5, 1]), [0.25, 0.5, 0.75], atol=0.06)


def test_a_random_parameter_moves_those_that_follow_from_it():
    heavy = randomize("CartPole-v1", masscart=lambda share: 5.0)
    state = heavy.reset(KEY)[1]
    expected = rl.make_env("CartPole-v1", masscart=5).step(KEY, state.inner["inner"], 1)
    assert_close(heavy.step(KEY, state, 1).final_obs, expected.final_obs)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: walk(reset=lambda key, params: jnp.zeros(2)), r"must return \(obs, state\)"),
        (
            lambda: walk(step=lambda *x: (*step(*x), False, False)),
            r"step must return \(obs, state, reward",
        ),
        (lambda: walk(params={"mode": "easy"}), r"params\['mode'\].*number or an array"),
        (lambda: walk(actions=2), "actions must be discrete"),
        (lambda: walk(max_steps_in_episode=0), "max_steps_in_episode must be a whole number"),
        (lambda: rl.make_env(own_envs.wrapped(), gaol=1), "did you mean 'goal'"),
        (lambda: rl.make_env(own_envs.wrapped(), speed=2), "speed is drawn for each episode"),
        (lambda: frame_stack(walk(), 0), "frames must be a whole number"),
        (lambda: action_repeat(walk(), 1.5), "times must be a whole number"),
        (lambda: randomize(walk(), sped=(1, 2)), "did you mean 'speed'"),
        (lambda: randomize(walk(), speed=(2, 1)), r"speed needs a range \(low, high\)"),
        (lambda: randomize(walk(), max_steps_in_episode=(1, 9)), "is static"),
        (own_envs.branching, r"`if state\[\"x\"\]\[0\] > 3:` \(.*own_envs.py, line \d+\).*where"),
        (lambda: walk(step=lambda k, s, a, p: step(k, s, [0, 1][a], p)), "as a Python index"),
        (lambda: walk(step=lambda k, s, a, p: step(k, s, np.sign(a), p)), "to NumPy"),
        (lambda: walk(step=lambda k, s, a, p: step(k, s, float(a), p)), "needs a Python number"),
    ],
)
def test_a_mistake_in_making_an_environment_is_named(make, message):
    with pytest.raises(rl.UsageError, match=message):
        make()


def spoilt(**changes):
    """The walk, with a function applied to some of the things that its step returns."""

    def spoilt_step(*args):
        parts = dict(zip(("obs", "state", "reward", "ended"), step(*args), strict=True))
        return tuple(changes.get(name, lambda x: x)(x) for name, x in parts.items())

    return walk(step=spoilt_step)


def masked(allowed):
    def observed(function):
        def with_mask(*args):
            x, *rest = function(*args)
            return {"x": x, "action_mask": allowed(x)}, *rest

        return with_mask

    return walk(reset=observed(reset), step=observed(step), observations=None)


class Timeless(Cue):
    def step_env(self, key, state, action, params):
        obs, after, *rest = super().step_env(key, state, action, params)
        return obs, dataclasses.replace(after, time=state.time), *rest


class Drifting(Cue):
    def toss(self, key):
        return 0

    def step_env(self, key, state, action, params):
        obs, state, *rest = super().step_env(key, state, action, params)
        return obs, dataclasses.replace(state, cue=0.5), *rest


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: spoilt(obs=lambda x: x[0]), r"obs is float32\[1\] after reset and float32\[\] af"),
        (
            lambda: spoilt(state=lambda s: {"x": s["x"].astype(int)}),
            r"state\['x'\] is float32\[1\] after reset and int32\[1\] after step",
        ),
        (lambda: spoilt(state=lambda s: {**s, "y": 1}), r"state\['y'\] is missing after reset"),
        (Drifting, r"state.cue is int32\[\] after reset and float32\[\] after step"),
        (lambda: spoilt(obs=lambda x: x - 1), r"obs is below.*\(it is -0.\d+\) after step 1"),
        (lambda: walk(observations=Box(0, 0.1, (1,))), r"obs is above.*after reset"),
        (lambda: walk(observations=Box(0, 4, (2,))), r"declared with shape \(2,\), but has \(1,"),
        (lambda: walk(observations={"x": Discrete(9)}), r"obs\['x'\] is declared.*has none"),
        (lambda: walk(observations=Discrete(3)), r"obs is outside Discrete\(3\).*after step 3"),
        (lambda: spoilt(reward=jnp.log), r"reward is not finite \(it is -inf\) after step 1"),
        (lambda: spoilt(obs=lambda x: jnp.sqrt(2 - x)), r"obs is not finite \(it is nan\).*step 2"),
        (lambda: spoilt(state=lambda s: {"x": jnp.log(-s["x"])}), r"state\['x'\] is NaN"),
        (lambda: masked(lambda x: jnp.tile(x < 1, 2)), "no action, yet.*goes on after step 2"),
        (Timeless, "outlast max_steps_in_episode=5; count up state.time"),
        (
            own_envs.cramped_and_endless,
            "upper bound.*\n- 32 of 32 episodes have not ended after 50",
        ),
    ],
)
def test_check_env_names_the_field(make, message):
    with pytest.raises(rl.UsageError, match=message):
        check_env(make(), max_steps=50)


def test_check_env_obeys_masks_and_ignores_what_follows_an_ending():
    # Only moving on is allowed, and steps after the goal would go on under an empty mask.
    report = check_env(masked(lambda x: jnp.array([False, x[0] < 3])), episodes=2)
    assert_same(tuple(report), ([1 + 2 + 3] * 2, [3] * 2, [True] * 2, [False] * 2))


def test_check_env_passes_a_gymnax_environment():
    report = check_env(Cue(continuous=True))
    assert report.truncated.all()
    assert (report.lengths == 5).all()


@chex.dataclass
class ChexParams:
    pay: float = 1.0
    other: float = 3.0


@pytest.mark.parametrize(
    "params",
    [ChexParams(), collections.OrderedDict(pay=1.0, other=3.0), FrozenDict(pay=1.0, other=3.0)],
    ids=lambda x: type(x).__name__,
)
def test_parameters_keep_their_type_when_one_is_set(params):
    changed = rl.make_env(
        walk(params=params, step=lambda key, x, *_: (x["x"], x, 0, 0)), pay=2.0
    ).params
    assert type(changed) is type(params)
    assert (changed["pay"], changed["other"]) == (2, 3)


@pytest.mark.parametrize("size", [4, 1_000], ids=["small state", "large state"])
@pytest.mark.slow
def test_training_can_be_differentiated_whatever_the_size_of_the_state(size):
    def reset(key, params):
        return jnp.zeros(1), jnp.full(size, params["pay"])

    def step(key, state, action, params):
        return jnp.zeros(1), state, state[0], False

    def mean_return(pay):
        env = rl.env_from_functions(
            reset, step, Discrete(2), params={"pay": pay}, max_steps_in_episode=3
        )
        agent = small("a2c", hidden_sizes=(), normalize_rewards=False)
        return rl.train(KEY, agent, env, 32, log_points=1).metrics["episode_return"][0]

    assert_close(jax.value_and_grad(mean_return)(2.0), (6, 3))


@pytest.mark.parametrize("span", [lambda high: (0.5, high), lambda high: rl.uniform(0.5, high)])
def test_a_traced_range_is_refused_by_name(span):
    with pytest.raises(rl.UsageError, match="static, so it cannot be traced"):
        jax.vmap(lambda high: rl.envs.randomize(walk(), speed=span(high)).params)(jnp.ones(2))
