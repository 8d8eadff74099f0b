"""Every gymnax environment, and the fast path through them against gymnax's own `step`."""

import dataclasses

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.environments.classic_control import CartPole
from gymnax.environments.minatar import MinBreakout
from gymnax.wrappers.purerl import (
    FlattenObservationWrapper,
    GymnaxWrapper,
    LogWrapper,
    StickyActionWrapper,
)

import purerl as rl
from purerl.base.pytrees import is_traced, select
from purerl.envs import Outcome, env_ids
from purerl.spaces import draw_noise, uniform_action
from purerl.testing import Cue, Steady
from tests.helpers import KEY, assert_close, assert_same, small

IDS = [name for name in env_ids() if not name.startswith("MNISTBandit")]  # which downloads
MINATAR = [name for name in IDS if name.endswith("MinAtar")]


@pytest.mark.parametrize("name", IDS)
def test_every_environment_trains_and_evaluates(name):
    def scores(key):
        run = rl.train(key, small("a2c"), name, steps=64, log_points=3)
        return run.metrics["episode_return"], rl.evaluate(key, run.policy, name, 5).returns

    shapes = jax.eval_shape(scores, KEY)
    assert [(x.shape, x.dtype) for x in shapes] == [((3,), np.float32), ((5,), np.float32)]
    # It was made inside a trace, and is kept for later calls.
    assert not any(map(is_traced, jax.tree.leaves(rl.make_env(name))))


@pytest.mark.parametrize(
    ("agent", "name"),
    [
        ("dqn", "FrozenLake-misc"),  # the observation is one integer
        ("a2c", "BernoulliBandit-misc"),  # integer rewards, and a limit that is a float
    ],
)
def test_odd_environments_really_run(agent, name):
    run = rl.train(KEY, small(agent), name, steps=1024, log_points=1)
    score = rl.evaluate(KEY, run.policy, name, episodes=4)
    assert not run.diverged
    assert np.isfinite(run.metrics["episode_return"]).all()
    assert score.finished.all()
    assert (score.lengths <= run.env.task.max_steps).all()


def play(env, steps=60, count=8):
    """Random steps, [count, steps]: ours, and gymnax's from the same state, key and action."""
    space, simulator = env.task.actions, env.simulator
    params = simulator.with_limit(env.params)

    def step(state, key):
        action = space.to_env(uniform_action(space, draw_noise(key, space, ()), None)[0])
        ours = env.step(key, state, action)
        *theirs, info = simulator.env.step(key, state, action, params)
        return ours.state, (Outcome(*ours), Outcome(*theirs, info["final_observation"]))

    def episode(key):
        return jax.lax.scan(step, env.reset(key)[1], jax.random.split(key, steps))[1]

    return jax.device_get(jax.jit(jax.vmap(episode))(jax.random.split(KEY, count)))


class DoubledByStep(CartPole):
    def step(self, key, state, action, params=None):
        obs, state, reward, *rest = super().step(key, state, action, params)
        return obs, state, 2 * reward, *rest


class EndsEarly(CartPole):
    def is_truncated(self, state, params):
        return state.time >= 2


class Dimmed(MinBreakout):
    def get_obs(self, *args, **options):
        return 0.5 * super().get_obs(*args, **options)


def patched(env, **methods):
    vars(env).update(methods)
    return env


BUILT_IN = [
    "CartPole-v1",
    "Pendulum-v1",
    "Catch-bsuite",
    "DeepSea-bsuite",
    "UmbrellaChain-bsuite",
    "FourRooms-misc",
    "Breakout-MinAtar",
]
CUSTOM = {
    "user-written": Cue,
    "logged": lambda: LogWrapper(CartPole()),
    "sticky": lambda: StickyActionWrapper(CartPole(), 0.5),
    "flattened": lambda: FlattenObservationWrapper(gymnax.make("Catch-bsuite")[0]),
    "own step": DoubledByStep,
    "own limit": EndsEarly,
    "own observation": Dimmed,
    "patched step": lambda: patched(CartPole(), step=DoubledByStep().step),
    "patched limit": lambda: patched(CartPole(), is_truncated=EndsEarly().is_truncated),
}


@pytest.mark.parametrize("name", [*BUILT_IN, *CUSTOM])
def test_steps_are_those_of_gymnax_and_shortcuts_are_taken_only_where_right(name):
    env = rl.make_env(CUSTOM[name]() if name in CUSTOM else name, max_steps_in_episode=12)
    ours, theirs = play(env)
    assert (ours.terminated | ours.truncated).any(1).all()
    jax.tree.map(assert_close, ours, theirs)
    stored = env.task.observations
    assert_same(stored.widen(stored.narrow(ours.final_obs)), ours.final_obs)
    if env.simulator.truncates_only_at_limit:
        assert all((np.diff(np.flatnonzero(row)) >= 12).all() for row in ours.truncated)
    else:
        assert name in CUSTOM


def test_the_shortcuts_are_really_taken():
    assert rl.make_env("CartPole-v1").simulator.draws_resets
    assert rl.make_env(Cue()).simulator.draws_resets
    binary = [name for name in IDS if rl.make_env(name).task.observations.fields[0].binary]
    assert binary == MINATAR


@pytest.mark.parametrize("name", [name for name in MINATAR if name not in BUILT_IN])
def test_minatar_observations_hold_only_bits(name):
    """From any state at all, and not only those that a few random steps reach."""
    env = rl.make_env(name)
    rng = np.random.default_rng(0)
    states = jax.tree.map(
        lambda x: rng.integers(
            0, 2 if x.ndim == 2 and name != "Seaquest-MinAtar" else 10, (64, *x.shape)
        ).astype(x.dtype),
        jax.eval_shape(env.reset, KEY)[1],
    )
    params = env.simulator.with_limit(env.params)
    obs = jax.jit(jax.vmap(lambda state: env.simulator.env.get_obs(state, params)))(states)
    assert set(np.unique(obs)) == {0, 1}


class Plain:
    """Hides what an environment is, so that no shortcut applies."""

    def __init__(self, env):
        self.env = env

    def __getattr__(self, name):
        return getattr(self.env, name)


@pytest.mark.parametrize("agent", ["a2c", "dqn"])
def test_updates_get_the_same_batch_on_the_fast_and_the_plain_path(agent):
    inner, agent = gymnax.make("Breakout-MinAtar")[0], small(agent)
    fast, plain = (rl.make_env(x, max_steps_in_episode=4) for x in (inner, Plain(inner)))
    assert not plain.simulator.draws_resets
    assert not plain.task.observations.fields[0].binary
    ours, theirs = (rl.example_batch(KEY, agent, env)[1] for env in (fast, plain))
    assert ours.truncated.any()
    assert ours.obs.dtype == np.float32
    jax.tree.map(assert_close, ours.replace(truncates_once=False), theirs)


class WithReward(Steady):
    def __init__(self, reward):
        super().__init__()
        self.paid = reward

    def step_env(self, *args):
        obs, state, _, ended, info = super().step_env(*args)
        return obs, state, jnp.asarray(self.paid), ended, info


@pytest.mark.parametrize("reward", [2, [2.0], np.int8([2])])
def test_integer_and_one_element_rewards_become_float_scalars(reward):
    env = rl.make_env(WithReward(reward))
    outcome = env.step(KEY, env.reset(KEY)[1], 0)
    np.testing.assert_array_equal(outcome.reward, np.float32(2), strict=True)
    assert jax.eval_shape(lambda: rl.train(KEY, small("dqn"), env, 64)).steps == 64


def test_several_rewards_are_refused():
    with pytest.raises(rl.UsageError, match=r"reward must be a scalar, got shape \(2,\)"):
        rl.train(KEY, small("a2c"), WithReward([1.0, 2.0]), 64)


def test_a_step_of_five_values_that_ignores_the_time_limit_is_refused():
    old = patched(Cue(), step=lambda key, *args: Cue().step_env(key, *args))
    with pytest.raises(rl.UsageError, match="final_observation"):
        rl.train(KEY, small("a2c"), old, 64)


@pytest.mark.parametrize(
    ("name", "switch", "terminates"),
    [
        ("Pendulum-v1", None, False),
        ("Pendulum-v1", True, True),
        ("PointRobot-misc", None, True),
        ("PointRobot-misc", False, False),
    ],
)
def test_the_limit_terminates_where_it_is_the_tasks_own_end(name, switch, terminates):
    env = rl.make_env(name, time_limit_terminates=switch)
    env = rl.make_env(env, max_steps_in_episode=1)  # which must keep the choice
    outcome = jax.jit(rl.Env.step)(env, KEY, env.reset(KEY)[1], env.task.actions.example())
    assert outcome.truncated
    assert outcome.terminated == terminates


def test_the_tasks_whose_limit_is_their_end():
    assert {name.split("-")[0] for name in IDS if rl.make_env(name).time_limit_terminates} == {
        "DiscountingChain",
        "MetaMaze",
        "PointRobot",
        "BernoulliBandit",
        "GaussianBandit",
    }


def test_every_way_to_name_an_environment_shares_one_program():
    def signature(env):
        return jax.tree.structure(env), [jax.typeof(x) for x in jax.tree.leaves(env)]

    base = rl.make_env("CartPole-v1")
    instance = base.simulator.env
    for env in (
        rl.make_env("cartpole-v1"),
        rl.make_env(instance),
        rl.make_env((instance, instance.default_params)),
        rl.make_env(base, gravity=5),
        rl.make_env("CartPole-v1", gravity=np.float64(5), max_steps_in_episode=500.0),
        rl.make_env("CartPole-v1", gravity=jnp.asarray(5.0)),
        rl.make_env("CartPole-v1", gravity=jnp.asarray(5)),
    ):
        assert signature(env) == signature(base)


def test_parameters_reach_the_dynamics_and_the_action_bounds_under_vmap():
    def top_action(torque):
        return rl.make_env("Pendulum-v1", max_torque=torque).task.actions.to_env(jnp.ones(1))

    def paid(reward):
        env = rl.make_env(Steady(), reward=reward)
        return env.step(KEY, env.reset(KEY)[1], 0).reward

    assert_close(jax.vmap(top_action)(jnp.array([1.0, 3.0])), [[1], [3]])
    assert_close(jax.vmap(paid)(jnp.array([1.0, 3.0])), [1, 3])


def test_cartpoles_derived_parameters_follow_those_that_they_come_from():
    params = rl.make_env("CartPole-v1", masspole=0.5, length=2).params
    assert_close([params.total_mass, params.polemass_length], [1.5, 1.0])
    assert rl.make_env("CartPole-v1", masspole=0.5, total_mass=7).params.total_mass == 7


def test_the_parameters_of_a_gymnax_pair_are_kept():
    instance, params = gymnax.make("CartPole-v1")
    env = rl.make_env((instance, dataclasses.replace(params, gravity=1, max_steps_in_episode=7)))
    assert (env.params.gravity, env.task.max_steps) == (1, 7)


@pytest.mark.parametrize(
    ("env", "params", "message"),
    [
        ("CartPol-v1", {}, "did you mean 'CartPole-v1'"),
        ("Pendulum", {}, "did you mean 'Pendulum-v1'"),
        ("CartPole-v1", {"gravty": 1}, "did you mean 'gravity'"),
        ("CartPole-v1", {"gravity": "high"}, "gravity must be a number"),
        ("CartPole-v1", {"gravity": np.nan}, "gravity must be a number"),
        ("CartPole-v1", {"gravity": [5.0, 9.8]}, "gravity must be one number.*sweep"),
        ("CartPole-v1", {"max_steps_in_episode": 0}, "whole number"),
        ("CartPole-v1", {"max_steps_in_episode": 2.5}, "whole number"),
        ("CartPole-v1", {"max_steps_in_episode": None}, "whole number"),
        ("CartPole-v1", {"max_steps_in_episode": [5, 6]}, "whole number"),
        ("CartPole-v1", {"time_limit_terminates": "no"}, "True or False"),
        (CartPole, {}, "an id or a gymnax instance"),
        (None, {}, "an id or a gymnax instance"),
    ],
)
def test_bad_environments_are_refused(env, params, message):
    with pytest.raises(rl.UsageError, match=message):
        rl.make_env(env, **params)


def test_the_limit_cannot_be_vmapped():
    with pytest.raises(rl.UsageError, match=r"max_steps_in_episode.*sweep"):
        jax.vmap(lambda n: rl.make_env("CartPole-v1", max_steps_in_episode=n))(jnp.arange(1, 3))


class Transformed(GymnaxWrapper):
    """Changes observations and forgets the final one, as many wrappers do."""

    def __init__(self, transform):
        super().__init__(CartPole())
        self.transform, self.unwrapped, self.inner_step = transform, self, jax.jit(self._env.step)

    def reset(self, key, params):
        obs, state = self._env.reset(key, params)
        return self.transform(obs), state

    def step(self, key, state, action, params):
        obs, *rest = self.inner_step(key, state, action, params)
        return self.transform(obs), *rest


TRANSFORMS = {
    "scale": lambda x: 100 * x,
    "shape": lambda x: x[::2],
    "clip that the first step does not reach": lambda x: x.clip(-0.35, 0.35),
}


@pytest.mark.parametrize("name", TRANSFORMS)
@pytest.mark.parametrize("ending", ["truncated", "terminated"])
def test_final_observations_go_through_a_wrapper_that_forgets_them(name, ending):
    transform = TRANSFORMS[name]
    soon = (
        {"max_steps_in_episode": 2}
        if ending == "truncated"
        else {"x_threshold": 0, "force_mag": 50}
    )

    @jax.jit
    def finals():
        envs = (LogWrapper(Transformed(transform)), "CartPole-v1")
        return [three_steps(rl.make_env(env, **soon)) for env in envs]

    def three_steps(env):
        def step(state, key):
            outcome = env.step(key, state, jnp.int32(1))
            return outcome.state, (outcome.final_obs, getattr(outcome, ending))

        return jax.lax.scan(step, env.reset(KEY)[1], jax.random.split(KEY, 3))[1]

    (wrapped, ended), (plain, _) = finals()
    assert ended.tolist() == [ending == "terminated", True, ending == "terminated"]
    assert_close(wrapped, jax.vmap(transform)(plain))


def test_gymnaxs_own_wrappers_are_stepped_once():
    assert not rl.make_env(FlattenObservationWrapper(MinBreakout())).simulator.corrects_final_obs


class OwnLimit(Transformed):
    def __init__(self, transform, keeps_final):
        super().__init__(transform)
        self.keeps_final = keeps_final

    def step(self, key, state, action, params):
        obs, state, reward, terminated, truncated, info = super().step(key, state, action, params)
        if self.keeps_final:
            info = {**info, "final_observation": self.transform(info["final_observation"])}
        late = state.time >= 2
        obs, state = select(late, self.reset(key, params), (obs, state))
        return obs, state, reward, terminated, truncated | late, info


def test_a_wrapper_with_a_limit_of_its_own_must_keep_the_final_observation():
    def clip(x):
        return x.clip(-50, 0.2)

    with pytest.raises(rl.UsageError, match=r"OwnLimit changes the obs.*final_observation"):
        rl.make_env(OwnLimit(clip, keeps_final=False))
    env = rl.make_env(OwnLimit(clip, keeps_final=True))
    last = env.step(KEY, env.step(KEY, env.reset(KEY)[1], 1).state, 1)
    assert last.truncated
    assert last.final_obs[1] == np.float32(0.2) > last.obs[1]


def test_time_limit_raises_a_limit_as_well_as_lowering_it():
    shorter = rl.envs.time_limit("Pendulum-v1", 50)
    for inner in ("Pendulum-v1", shorter, rl.envs.action_repeat("Pendulum-v1", 2)):
        env = rl.envs.time_limit(inner, 300)

        def step(state, key, env=env):
            outcome = env.step(key, state, jnp.zeros(1))
            return outcome.state, outcome.truncated

        truncated = jax.lax.scan(step, env.reset(KEY)[1], jax.random.split(KEY, 301))[1]
        assert np.flatnonzero(truncated).tolist() == [299]
