"""An accelerator's loops take the same turns as the plain ones, and seldom ask the host."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import purerl as rl
from benchmarks.speed.h100 import Estimate
from purerl._speed import Rhythm, each_iteration, quickly
from purerl.base.metrics import fold_in_periods
from purerl.base.pytrees import at_most
from purerl.experience import Budget
from purerl.spaces import Discrete
from tests._speed.test_backends import as_for_cuda
from tests._speed.test_layers import quick
from tests.helpers import KEY, assert_same, small


def history(rhythm, start, count):
    """A hash of which updates were due, with their random bits."""

    def body(clock, total):
        def update(total, turn):
            now, (number, _, key) = clock.at_update(*turn[:2], rhythm.updates), turn
            due = (now.is_warm | (now.iteration >= rhythm.warm_from)) & now.every(rhythm.period)
            return jnp.where(due, 31 * total + jax.random.bits(key) + jnp.uint32(number), total), {}

        keys = jax.random.split(jax.random.fold_in(KEY, clock.iteration), rhythm.updates)
        return fold_in_periods(update, keys, rhythm.period, total)[0]

    with quickly():
        return each_iteration(body, rhythm, start, count, jnp.zeros(1_000, jnp.uint32))[0]


def by_hand(rhythm, start, count):
    first, total = rhythm.budget.first + start, 0
    keys = jax.vmap(lambda i: jax.random.split(jax.random.fold_in(KEY, i), rhythm.updates))
    bits = np.asarray(jax.vmap(jax.vmap(jax.random.bits))(keys(jnp.arange(1_000))))
    for i in range(max(first, rhythm.warm_from), first + count):
        for j in range(rhythm.updates):
            if (i * rhythm.updates + j) % rhythm.period == 0:
                total = (31 * total + int(bits[i, j]) + j) % 2**32
    return total


@pytest.mark.backends
@pytest.mark.parametrize(
    ("first", "warm_from", "updates", "period"),
    [(0, 37, 1, 1), (5, 8, 1, 2), (0, 0, 1, 3), (3, 0, 3, 2), (0, 11, 4, 2), (1, 4, 2, 7)],
)
def test_the_same_updates_are_due_at_any_start_and_count(first, warm_from, updates, period):
    rhythm = Rhythm(Budget(900, 1, first), warm_from, updates, period)
    spans = np.int32([(0, 0), (0, 3), (0, 401), (7, 300), (256, 256), (301, 1)])

    def histories(spans):
        traced = jax.lax.map(lambda span: history(rhythm, *span), spans)
        return jnp.concatenate([traced, jnp.stack([history(rhythm, 0, n) for n in (3, 401)])])

    expected = [by_hand(rhythm, *span) for span in [*spans.tolist(), (0, 3), (0, 401)]]
    for run in (jax.jit, as_for_cuda):
        assert run(histories)(spans).tolist() == expected


def test_a_loop_with_a_limit_stops_at_the_same_turn():
    def counts(limit):
        cases = [(times, end) for times in (0, 5, 70, limit) for end in (0, 3, 45, 99)]
        return [at_most(n, lambda x, end=end: x < end, lambda x: x + 1, 0) for n, end in cases]

    assert_same(as_for_cuda(quick(counts))(np.int32(40)), jax.jit(counts)(np.int32(40)))


def waits(function):
    """Branches taken, and loops of unknown length begun."""
    return Estimate(jax.jit(as_for_cuda(function)).lower(KEY).compile().as_text()).totals["waits"]


@pytest.mark.backends
@pytest.mark.parametrize(
    ("name", "settings"), [("td3", {}), ("td3", {"updates_per_iteration": 2}), ("trpo", {})]
)
def test_after_the_warm_up_nothing_waits_for_the_host(name, settings):
    agent = small(name, **settings)
    assert waits(lambda key: rl.train(key, agent, "Pendulum-v1", 16 * 5_003).params) < 40


def lottery(steps_per_start, chance, limit=None):
    """Its observation is its start, and any step can end it."""

    def reset(key, params):
        return (start := jax.random.uniform(key, (1,))), start

    def step(key, state, action, params):
        return state, state, 0.0, jax.random.bernoulli(key, chance)

    env = rl.env_from_functions(reset, step, Discrete(2), max_steps_in_episode=limit)
    changes = {"draws_resets": False, "steps_per_start": steps_per_start}
    return env.replace(simulator=dataclasses.replace(env.simulator, **changes))


@pytest.mark.backends
@pytest.mark.parametrize(
    ("steps_per_start", "chance", "limit", "fits"),
    [(4, 0.1, None, True), (4, 0.9, None, False), (4, 0.0, 2, True), (16, 0.02, None, True)],
)
def test_each_episode_gets_a_start_of_its_own_from_a_pool(steps_per_start, chance, limit, fits):
    env, agent = lottery(steps_per_start, chance, limit), small("a2c", rollout_length=48)

    def rollouts(keys):
        def one(key):
            steps = rl.collect(rl.init(key, agent, env, 1_000), agent, env, 0)[1]
            return steps.obs[1:, :, 0], steps.ended[:-1]

        return jax.vmap(one)(keys)

    keys = jax.random.split(KEY, 3)
    obs, ended = expected = jax.jit(rollouts)(keys)
    assert len(np.unique(obs[ended])) == ended.sum() > 5
    assert_same(jax.jit(quick(rollouts))(keys), expected)
    found = as_for_cuda(quick(rollouts))(keys)
    if fits:
        assert_same(found, expected)
    else:  # the pool of 48 goes round
        assert [len(np.unique(x[new])) for x, new in zip(*found, strict=True)] == [48] * 3


@pytest.mark.backends
def test_a_pool_of_starts_needs_no_host():
    assert waits(lambda key: rl.train(key, small("a2c"), lottery(4, 0.1), 1_600).params) == 0
