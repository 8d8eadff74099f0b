"""Successive halving and population-based training."""

import numpy as np
import optax
import pytest
from flax import linen as nn

import purerl as rl
from tests.helpers import KEY, assert_close, assert_same, small
from tests.host_helpers import assert_same_sweep, contents, signal_at

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("searches")]

ENV, AGENT, STEPS = "CartPole-v1", small("a2c"), 2_560
GRID = {"learning_rate": [0.0, 1e-5, 1e-4, 1e-3, 3e-3, 1e-2, 3e-2, 1e-1]}
SPACE = {"learning_rate": rl.log_uniform(1e-5, 1e-1), "loss.entropy": rl.uniform(0, 0.1)}


def halving(**options):
    options = {"factor": 2, "fresh_seeds": 4, "log_points": 8, **options}
    return rl.successive_halving(KEY, AGENT, ENV, GRID, 2, STEPS, **options)


def pbt(space=SPACE, **options):
    return rl.pbt(KEY, AGENT, ENV, space, 8, STEPS, 4, 2, log_points=4, **options)


def test_halving_keeps_the_better_half_and_trains_it_as_a_sweep_would():
    found = halving()
    runs, scores = found.runs, found.runs.evaluations["eval_return"].mean(1)
    taken = runs.steps_by_run[:, 0]
    assert sorted(taken) == [640] * 4 + [1_280] * 2 + [2_560] * 2
    for i, stop in enumerate((640, 1_280)):
        assert scores[taken > stop, i].min() >= scores[taken == stop, i].max()
    assert found.best == runs.points[np.nanargmax(scores[:, 2])]
    assert found.steps == 2 * taken.sum() + 4 * STEPS

    plain = rl.sweep(KEY, AGENT, ENV, [found.best], 4, STEPS, log_points=8)
    assert_same(plain.run(0, 0).params, found.run.params)
    assert not np.array_equal(plain.scores(), found.fresh.scores())
    assert found.score.value == found.fresh.summary()["iqm"][0]


class Meter(nn.Module):
    @nn.compact
    def __call__(self, x):
        return self.param("total", nn.initializers.zeros, ()) + 0 * x


def pushed(out, batch):
    return -out.apply("meter", batch.reward)


def test_pbt_copies_good_members_over_bad_ones_and_returns_the_winner_s_past():
    # Each update adds the term's weight to the meter, which so records a member's whole past.
    meter = rl.network(Meter(), learning_rate=1.0, optimizer=optax.sgd)
    agent = AGENT.replace(max_grad_norm=None).with_networks(meter=meter)
    agent = agent.with_losses(push=rl.term(pushed, on="meter"))
    space = {"loss.push": rl.uniform(0, 1), "learning_rate": SPACE["learning_rate"]}
    found = rl.pbt(KEY, agent, ENV, space, 8, STEPS, rounds=8, fresh_seeds=1)

    def reading(run):
        return float(run.params["meter"]["params"]["total"])

    expected = 20 * found.best["loss.push"].values.sum()
    assert_close([reading(found.run), reading(found.fresh.run())], [expected] * 2)
    scores = found.runs.evaluations["eval_return"][:, 0, :-1]
    ever_worst = (np.argsort(-scores, 0, kind="stable").argsort(0) >= 6).any(1)
    own = [160 * point["loss.push"] for point in found.runs.points]
    has_moved = ~np.isclose([reading(found.runs.run(i)) for i in range(8)], own, rtol=1e-4)
    assert has_moved.tolist() == ever_worst.tolist()


@pytest.mark.parametrize("search", [halving, pbt])
def test_a_search_resumes_exactly_wherever_it_stops(search, tmp_path):
    whole = search()
    for steps in (640, 1_000, 1_280):
        with pytest.raises(rl.Interrupted):
            search(out=tmp_path, callback=signal_at(steps))
    resumed = search(out=tmp_path)
    assert_same_sweep(resumed.runs, whole.runs)
    assert_same(resumed.fresh.scores(), whole.fresh.scores())
    before = contents(tmp_path)
    assert repr(search(out=tmp_path)) == repr(whole)
    assert contents(tmp_path) == before
    assert_same(rl.load(tmp_path).scores(), whole.runs.scores())
    assert_same(rl.load(tmp_path / "winner").scores(), whole.fresh.scores())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pbt({"num_envs": [2, 4]}), "num_envs cannot change"),
        (lambda: pbt({"env.gravity": rl.uniform(1, 9)}), "changes the task"),
        (lambda: halving(eval_every=100), "takes no eval_every"),
        (lambda: halving(rounds=10), "at least 512 iterations"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(rl.UsageError, match=message):
        call()
