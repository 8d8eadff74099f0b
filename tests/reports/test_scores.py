"""What a sweep and the command say that a run is worth."""

import dataclasses
import json
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import purerl as rl
from purerl.spaces import Discrete
from purerl.training import evaluation
from tests.helpers import KEY, assert_close, assert_same, small
from tests.host_helpers import AGENT, ENV, STEPS, fit, main, signal_at, sweep
from tests.reports.test_statistics import made_up

pytestmark = pytest.mark.xdist_group("host")


def reset(key, params):
    return jnp.zeros(1), ()


def step(key, state, action, params):
    """Pays 1 a step, until action 0 ends it."""
    return jnp.zeros(1), (), 1.0, action == 0


@pytest.fixture(scope="module")
def survival():
    """The first point keeps to action 0, and the second learns never to take it."""
    env = rl.env_from_functions(reset, step, Discrete(2))
    agent = small("a2c", entropy_weight=0.0, hidden_sizes=())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(evaluation, "_MAX_STEPS", 3_000)
        return rl.sweep(KEY, agent, env, {"learning_rate": [0.0, 0.3]}, seeds=2, steps=6_400)


def test_a_policy_that_never_dies_is_the_best_and_its_episodes_count_as_cut_off(survival):
    assert survival.scores().tolist() == [[1, 1], [3_000, 3_000]]
    assert survival.best() == {"learning_rate": 0.3}
    assert survival.summary()["cut_off"].tolist() == [0, 256]
    assert re.search(r"cut off\n.* 0 of 256\n.* 256 of 256$", repr(survival))


def test_training_returns_count_the_episodes_under_way_where_none_ends(survival):
    so_far = [survival.run(1, seed).state.episodes.total_reward.mean() for seed in (0, 1)]
    assert_close(survival.scores("episode_return")[1], so_far)
    assert survival.best("episode_return") == {"learning_rate": 0.3}


def test_every_seed_is_scored_by_its_final_policy_whenever_that_is_evaluated(tmp_path):
    by_default = rl.sweep(KEY, AGENT, ENV, {"learning_rate": [0.0, 0.01]}, 3, STEPS, log_points=20)
    assert_same(by_default.scores(), by_default.evaluations["eval_return"][..., 0])
    assert by_default.summary()["seeds"].tolist() == [3, 3]

    # As 0.1.2 left a sweep: stopped, and with no evaluation in its call.
    with pytest.raises(KeyboardInterrupt):
        sweep(eval_every=None, eval_episodes=None, out=tmp_path, callback=signal_at(1))
    assert np.isfinite(rl.load(tmp_path).scores()).all()
    grid = {"learning_rate": [0.0, 0.01]}
    resumed = rl.sweep(KEY, AGENT, ENV, grid, 3, STEPS, log_points=20, out=tmp_path)
    assert "eval_return" not in resumed.evaluations
    policies = [by_default.run(*index).policy for index in np.ndindex(2, 3)]
    expected = [rl.evaluate(KEY, policy, ENV).returns.mean() for policy in policies]
    for runs in (resumed, rl.load(tmp_path)):
        assert_close(runs.scores().ravel(), expected)


def test_scores_never_cross_tasks(tmp_path):
    points = [{"env": env, "x": x} for env in ("Pole", "Swing") for x in (0, 1)]
    runs = made_up([[9, 9], [5, 5], [-800, -700], [-200, -100]], points, diverged={0, 7})
    assert runs.scores().tolist() == [[0, 9], [5, 5], [-800, -700], [-200, -800]]
    assert [runs.best(env=env) for env in ("Pole", "Swing")] == [points[1], points[3]]
    for call in (runs.best, lambda: runs.probability_of_improvement(0, over=2)):
        with pytest.raises(rl.UsageError, match="cannot be compared"):
            call()
    assert [row[1] for row in runs.table(limit=2)[1:3]] == ["Pole", "Swing"]
    panels = runs.plot().axes
    assert [len(x.lines) for x in panels] == [2, 2]
    assert panels[1].get_title() == "Swing"
    scaled = made_up([[5, 5], [-500, -400]], [{"env.pay": 1}, {"env.pay": -100}], diverged={0})
    assert scaled.scores()[0].tolist() == [0, 5]


def test_the_command_names_no_best_task(capsys):
    from purerl.cli.reports import report

    points = [{"env": env, "x": x} for env in ("Pole", "Swing") for x in (0, 1)]
    runs = made_up([[9], [5], [-800], [-200]], points)
    report(runs, 1.0, None, [], as_json=False)
    assert capsys.readouterr().out.endswith("best on Pole: x=0\nbest on Swing: x=1\n")
    report(runs, 1.0, None, [], as_json=True)
    result = json.loads(capsys.readouterr().out)
    assert (result["best"], result["best_by_env"]["Swing"]) == (None, points[3])


def test_a_run_that_diverged_has_no_score_no_best_policy_and_no_export(tmp_path):
    run = fit(AGENT.replace(learning_rate=1e38), target_return=-1)
    assert run.steps == STEPS
    assert np.isnan(run.evaluations["eval_return"]).all()
    assert np.isnan(rl.evaluate(KEY, run.policy, ENV, 8).returns).all()
    for call in (
        lambda: run.best_policy,
        lambda: rl.export(run.policy, tmp_path / "a"),
        lambda: rl.render(KEY, run.policy, ENV, tmp_path / "a.gif"),
        lambda: fit(from_weights=run.policy),
    ):
        with pytest.raises(rl.UsageError, match="diverged"):
            call()
    # The flag alone is enough, as the weights that act can still be finite.
    sound = fit()
    flagged = rl.Policy.of(sound.state.replace(fault=run.state.fault), AGENT, sound.env)
    assert np.isnan(rl.evaluate(KEY, flagged, ENV, 8).returns).all()


def test_an_episode_whose_observation_is_not_finite_has_no_score():
    env = rl.make_env(ENV)
    broken = dataclasses.replace(env, params=env.params.replace(gravity=np.float32(np.nan)))
    assert np.isnan(rl.evaluate(KEY, fit().policy, broken, 8).returns).all()


def corridor():
    return rl.tabular.as_env(rl.tabular.short_corridor(), 200)


@pytest.mark.slow
def test_the_command_shows_both_scores_where_a_policy_needs_its_randomness(capsys, tmp_path):
    env = "tests.reports.test_scores:corridor"
    line = f"train a2c {env} --steps 256 --hidden-sizes [] --out {tmp_path}".split()
    for words in (line, line, ["eval", str(tmp_path), "--env", env]):
        assert main(words) == 0
        shown = re.search(r"return: (\S+)\nwith sampled actions: (\S+)", capsys.readouterr().out)
        assert float(shown[1]) == -200
        assert -16 < float(shown[2]) < -9
    assert main([*line, "--json"]) == 0
    assert -16 < json.loads(capsys.readouterr().out)["eval_return_sampled"][0] < -9


def test_stacked_metrics_of_advance_can_be_plotted():
    chunks = [{"episode_return": jnp.float32(x), "q": jnp.float32(0)} for x in (1, np.nan, 4)]
    stacked = jax.tree.map(lambda *x: jnp.stack(x), *chunks)
    for given in (stacked, {"mine": stacked}):
        assert rl.plot(given).axes[0].lines[0].get_xydata().tolist() == [[1, 1], [3, 4]]
    for given in (chunks[0], chunks, {"a": 1}):
        with pytest.raises(rl.UsageError, match="plot"):
            rl.plot(given)
