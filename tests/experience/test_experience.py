"""The replay ring, whole episodes, and the values that follow a step."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import purerl as rl
from purerl.base.pytrees import size_in_bytes
from purerl.experience import Batch, Budget, Clock, Episodes, Replay
from tests.helpers import KEY, assert_close, assert_same, small


def steps_with(obs, **fields):
    zeros = np.zeros(jax.tree.leaves(obs)[0].shape[:2], np.float32)
    steps = Batch(obs, zeros.astype(np.int32), zeros, zeros > 0, zeros > 0, obs)
    return jax.tree.map(jnp.asarray, steps.replace(**fields))


def samples_as_it_fills(replay, rollouts):
    """What is sampled after each of the [iteration, time, env] `rollouts` is added."""
    iterations, length, envs = rollouts.reward.shape
    budget = Budget(iterations, length * envs)

    def add(ring, turn):
        rollout, clock = turn[0], Clock(turn[1], budget)
        ring = replay.add(ring, rollout, clock)
        return ring, replay.sample(jax.random.fold_in(KEY, turn[1]), ring, rollout, clock)

    ring = replay.init(jax.tree.map(lambda x: x[0, 0, 0], rollouts), budget)
    return jax.device_get(jax.lax.scan(add, ring, (rollouts, jnp.arange(iterations)))[1])


def numbered(iterations, length, envs):
    ids = np.arange(1, iterations * length * envs + 1, dtype=np.int32)
    return jax.vmap(steps_with)(ids.reshape(iterations, length, envs))


@pytest.mark.parametrize(
    ("length", "envs", "capacity"), [(1, 1, 10), (1, 2, 10), (2, 1, 10), (1, 4, 12), (2, 2, 12)]
)
def test_all_and_only_the_steps_in_the_ring_are_sampled_evenly(length, envs, capacity):
    """A `buffer_size` of 10 is rounded up to whole iterations."""
    at_a_time, draws = length * envs, 6000
    replay = Replay(10, draws, length=length)
    samples = samples_as_it_fills(replay, numbered(24 // at_a_time, length, envs))
    for done, sampled in enumerate(samples.obs, 1):
        ids, counts = np.unique(sampled, return_counts=True)
        assert list(ids) == list(range(1, done * at_a_time + 1))[-capacity:]
        np.testing.assert_allclose(counts, draws / len(ids), atol=5 * np.sqrt(draws / len(ids)))


@pytest.mark.parametrize(("length", "window"), [(1, 3), (2, 3), (3, 2), (2, 6)])
def test_windows_are_consecutive_steps_of_one_env_and_never_cross_the_cursor(length, window):
    envs, rows = 2, 6
    replay = Replay(rows * envs, 500, window, warmup_steps=0, length=length)
    samples = samples_as_it_fills(replay, numbered(15, length, envs))
    for iteration, windows in enumerate(samples.obs):
        written = (iteration + 1) * length
        ready = replay.ready(Clock(iteration, Budget(15, length * envs)))
        assert ready == (written >= window)
        if ready:
            assert (np.diff(windows, axis=0) == envs).all()
            oldest, last_start = max(written - rows, 0), written - window
            assert set(windows[0]) == set(range(oldest * envs + 1, (last_start + 1) * envs + 1))


def test_the_ring_returns_each_field_of_each_step_as_it_was():
    rng, shape = np.random.default_rng(0), (4, 2, 3)

    def obs():
        return {
            "bits": rng.random((*shape, 3, 7)) < 0.5,
            "few_bits": rng.random((*shape, 7)) < 0.5,
            "image": rng.integers(0, 256, (*shape, 5, 5), np.uint8),
            "large": rng.integers(2**30, 2**31, shape, np.int32),
            "real": rng.random((*shape, 2), np.float32),
        }

    ids = np.arange(24, dtype=np.int32).reshape(shape)
    flags = rng.random((2, *shape)) < 0.5
    rollouts = Batch(obs(), ids, rng.random(shape, np.float32), *flags, obs())
    samples = samples_as_it_fills(Replay(12, 12, length=2), rollouts)
    assert_same(
        samples, jax.tree.map(lambda x: x.reshape(24, *x.shape[3:])[samples.action], rollouts)
    )


def test_binary_observations_take_one_bit_each():
    agent = small("dqn", buffer_size=16_000)
    ring = jax.eval_shape(lambda: rl.init(KEY, agent, "Breakout-MinAtar", 10**5)).experience
    assert size_in_bytes(ring) <= 16_000 * (2 * 400 / 8 + 16)


@pytest.mark.parametrize(
    ("name", "env", "settings", "seeds"),
    [
        ("dqn", "CartPole-v1", {"updates_per_iteration": 2, "n_step": 3}, 1),
        ("td3", "MountainCarContinuous-v0", {"rollout_length": 1}, 2),
    ],
)
def test_nothing_copies_the_ring(name, env, settings, seeds):
    agent = small(name, buffer_size=2**22, **settings)

    def train(key):
        return rl.train(key, agent, env, 10**7).state

    keys = KEY if seeds == 1 else jax.random.split(KEY, seeds)
    compiled = jax.jit(train if seeds == 1 else jax.vmap(train)).lower(keys).compile()
    ring = compiled.out_info.experience
    assert compiled.memory_analysis().temp_size_in_bytes < min(map(size_in_bytes, ring)) / 4
    rows = ring[0].shape[-3]
    assert re.search(rf"\[[\d,]*{rows},.* dynamic-update-slice\(", compiled.as_text())
    assert not re.search(rf"\[[\d,]*{rows},\S* copy\(", compiled.as_text())


def test_warm_up_lasts_its_steps_rounded_up_to_an_iteration():
    replay, budget = Replay(100, 1, warmup_steps=15), Budget(50, 7)
    clocks = [Clock(i, budget) for i in range(5)]
    assert [bool(replay.warming_up(c)) for c in clocks] == [True, True, True, False, False]
    assert [bool(replay.ready(c)) for c in clocks] == [False, False, True, True, True]


def test_whole_episodes_count_all_that_begin_by_half_time_however_long_they_are():
    ended = np.array([list(x) for x in ("xxxxxxxx", "...x...x", "..x..x..", ".x..x..x")]).T == "x"
    weight = Episodes().counted(steps_with(np.zeros(ended.shape), terminated=ended)).weight
    assert weight.sum(0).tolist() == [5, 8, 6, 5]
    assert (np.diff(weight, axis=0) <= 0).all()


@pytest.mark.parametrize("length", [1, 2, 3, 7])
@pytest.mark.parametrize("once", [False, True])
def test_values_after_are_those_of_the_next_observations(length, once):
    rng, envs = np.random.default_rng(length), 40
    time = np.arange(length)[:, None]
    truncated = (
        time == rng.integers(0, length + 2, envs) if once else rng.random((length, envs)) < 0.4
    )
    terminated = rng.random((length, envs)) < 0.2
    obs = rng.random((length + 1, envs), np.float32)
    next_obs = np.where(truncated | terminated, 10 + obs[1:], obs[1:])
    steps = steps_with(obs[:-1], next_obs=next_obs, terminated=terminated, truncated=truncated)
    asked = []

    def bootstrap(batch):
        asked.append(len(batch.reward))
        return 3 * batch.next_obs

    after = steps.replace(truncates_once=once).values_after(3 * steps.obs, bootstrap)
    assert_close(after[~terminated], 3 * next_obs[~terminated])
    assert asked == [envs * (min(length, 2) if once else length)]


def test_the_clock_is_right_past_two_to_the_31_steps():
    budget = Budget(2 * 10**9, 5)
    clock = Clock(jnp.int32(1_500_000_001), budget, update=1, updates_per_iteration=4)
    assert_close(clock.progress, 0.75)
    for period in (2, 3, 5, 7):
        assert clock.every(period) == ((1_500_000_001 * 4 + 1) % period == 0)
