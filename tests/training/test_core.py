"""`collect` and `update`, by themselves and on data of one's own."""

import re
import traceback
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import purerl as rl
from purerl.agents import AGENTS
from purerl.base.jaxprs import all_equations
from purerl.experience.stored import as_batch
from tests.additions import cost, counter, counter_for, with_everything
from tests.helpers import CONTINUOUS_ONLY, KEY, assert_close, small


@pytest.mark.parametrize("name", ["ppo", "dqn"])
def test_a_loop_of_the_two_is_train(name):
    agent, env = small(name), "CartPole-v1"
    state, losses = rl.init(KEY, agent, env, 96), []
    for iteration in range(6):
        state, steps, _ = rl.collect(state, agent, env, iteration)
        state, metrics = rl.update(state, agent, env, steps, iteration=iteration)
        losses.append(metrics["loss/value"])
    run = rl.train(KEY, agent, env, 96, log_points=6)
    jax.tree.map(assert_close, state.params, run.params)
    assert_close(losses, run.metrics["loss/value"], equal_nan=True)


def test_the_plain_core_has_no_hint_and_the_switch_gives_train_none():
    agent, env = small("ppo"), rl.make_env("Breakout-MinAtar")

    def by_hand(state):
        state, steps, _ = rl.collect(state, agent, env, 0)
        return rl.update(state, agent, env, steps, 0)

    def choices(function):
        jaxpr = jax.make_jaxpr(function)(jax.eval_shape(lambda: rl.init(KEY, agent, env, 1)))
        names = [x.primitive.name for x in all_equations(jaxpr)]
        return names.count("platform_index"), names.count("optimization_barrier")

    assert choices(by_hand) == (0, 0)
    assert choices(lambda state: rl.advance(state, agent, env, 0, 1))[0] > 0
    with rl.plain_programs():
        assert choices(lambda state: rl.advance(state, agent, env, 0, 1)) == (0, 0)
        assert rl.compiler_options() == {}


def data(continuous=False, shape=(6, 4), **changes):
    """One-step episodes, in which the higher action pays 3 and the lower one 1."""
    high = np.random.default_rng(0).random(shape) < 0.5
    obs, yes = np.zeros((*shape, 1)), np.ones(shape, bool)
    action = np.where(high, 13.0, 11.0)[..., None] if continuous else high.astype(int)
    fields = {"obs": obs, "action": action, "reward": 1 + 2 * high, "next_obs": obs}
    return rl.as_steps(**fields | changes, terminated=yes, truncated=~yes)


@pytest.mark.parametrize("name", ["dqn", "pqn", "td3"])
def test_an_agent_learns_the_values_of_stored_steps_in_the_environment_s_units(name):
    continuous = name in CONTINUOUS_ONLY
    agent, env, steps = small(name), counter(continuous), data(continuous, (40,))
    state = rl.init(KEY, agent, env, 999)
    state = jax.lax.fori_loop(0, 400, lambda i, x: rl.update(x, agent, env, steps, i)[0], state)
    actions = np.float32([[11], [13]]) if continuous else np.arange(2)
    assert_close(rl.Policy.of(state, agent, env).q(np.zeros(1), actions), [1, 3], atol=0.15)
    assert state.episodes.length.sum() == 0


@pytest.mark.parametrize("name", AGENTS)
def test_every_agent_takes_stored_steps_with_their_info(name):
    agent = small(name, **{"n_step": 2} if name == "off_policy_a2c" else {}).with_metrics(x=cost)
    extras = {"info": {"cost": np.ones((6, 4))}, "log_prob": np.zeros((6, 4))}
    env, steps = counter_for(name), data(name in CONTINUOUS_ONLY, **extras)
    _, metrics = jax.eval_shape(
        lambda: rl.update(rl.init(KEY, agent, env, 99), agent, env, steps, 0)
    )
    assert {"x", "loss/value"} <= set(metrics)


def test_steps_that_do_not_follow_each_other_are_cut_apart():
    obs, no = np.float32([[0], [1], [5], [6]]), np.zeros(4, bool)
    steps = rl.as_steps(obs, [0, 1, 0, 2], np.ones(4), no, no, obs + 1)
    batch = as_batch(steps, counter().task)
    assert batch.truncated[:, 0].tolist() == [False, True, False, False]
    assert np.isnan(batch.reward[:, 0]).tolist() == [False, False, False, True]  # no action 2


@pytest.mark.parametrize(
    ("agent", "steps", "message"),
    [
        (small("dqn"), lambda: {"obs": 1}, "as_steps"),
        (small("dqn"), lambda: data(obs=np.zeros((5, 4, 1))), "obs has shape"),
        (small("dqn"), lambda: data(obs=np.zeros((6, 4, 2))), "an observation has shape"),
        (small("dqn"), lambda: data(action=np.zeros((6, 4, 1), int)), "actions must have shape"),
        (small("off_policy_a2c"), data, "log_prob"),
        (small("ppo", torso=rl.networks.GRU(2)), data, "memory"),
    ],
)
def test_data_that_does_not_fit_is_refused(agent, steps, message):
    with pytest.raises(rl.UsageError, match=message):
        jax.eval_shape(
            lambda: rl.update(rl.init(KEY, agent, counter(), 99), agent, counter(), steps(), 0)
        )


def test_the_manual_s_walk_from_train_to_the_loss_is_the_call_stack(monkeypatch):
    package, stacks = Path(rl.__file__).parent, []

    def noting(ratio, *args, **kwargs):
        stacks.append(traceback.extract_stack())
        return jnp.zeros_like(ratio)

    monkeypatch.setattr(rl.losses, "clipped_surrogate", noting)
    jax.eval_shape(lambda: rl.train(KEY, small("ppo", hidden_sizes=(1, 2, 3)), counter(), 1))
    frames = [x for x in stacks[0] if Path(x.filename).is_relative_to(package)]
    real = [(Path(x.filename).relative_to(package).as_posix(), x.name) for x in frames]
    page = (package.parent / "docs/architecture.md").read_text("utf-8")
    walk = re.findall(r"^\| `(?:\w+\.)?(\w+)` \| `(\S+\.py)` \|", page, re.MULTILINE)
    tools = ("base/", "_speed/", "own_code/", "training/state.py", "updates/weighted.py")
    assert [(file, name) for name, file in walk] == [x for x in real if not x[0].startswith(tools)]


def test_reinforce_learns_from_every_stored_episode_that_ends():
    time, agent = np.arange(34), small("reinforce").with_metrics(x=cost)
    obs, ends = np.float32(time[:, None]), time % 4 == 3
    steps = rl.as_steps(obs, 0 * time, time, ends, 0 * ends, obs + 1, {"cost": time})
    _, metrics = rl.update(rl.init(KEY, agent, counter(), 1), agent, counter(), steps, 0)
    assert_close(metrics["x"], 15.5)


def test_terms_can_read_info_that_only_the_stored_steps_have():
    agent, env = with_everything("dqn"), "CartPole-v1"
    obs = np.zeros((6, 4, 4))
    steps = data(obs=obs, next_obs=obs, info={"cost": np.ones((6, 4))})
    _, metrics = jax.eval_shape(
        lambda: rl.update(rl.init(KEY, agent, env, 99), agent, env, steps, 0)
    )
    assert "loss/probe" in metrics
    with pytest.raises(KeyError, match="cost"):
        jax.eval_shape(lambda: rl.train(KEY, agent, env, 99))
