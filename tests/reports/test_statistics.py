"""Summaries and plots, on sweeps whose scores are made up."""

import numpy as np
import pytest
import scipy.stats

import purerl as rl
from purerl.experience import Budget
from purerl.jobs.grids import labels_of
from purerl.jobs.job import Timeline
from purerl.jobs.options import Options
from purerl.reports import statistics
from tests.helpers import assert_close


def made_up(scores, points=None, diverged=(), random=None):
    """Each run's return climbs from 0 to its score, in ten windows."""
    scores = np.float32(scores)
    records = {
        run: {
            "metrics/episode_return": np.linspace(0, score, 10),
            "iterations": 10,
            "finished": True,
            "state/fault": np.array([0, run in diverged]),
        }
        for run, score in enumerate(scores.ravel())
    }
    points = points or [{"x": i} for i in range(len(scores))]
    timelines = [Timeline(Budget(10, 100), Options(log_points=10))] * len(points)
    return rl.Sweep(
        "made up", points, scores.shape[1], timelines, records, None, None, lambda point: random
    )


@pytest.mark.parametrize("seeds", [5, 16, 33])
def test_summary_agrees_with_scipy(seeds):
    scores = np.random.default_rng(seeds).normal(size=seeds)
    row = made_up([scores]).summary().iloc[0]
    oracles = {"mean": np.mean, "median": np.median}
    oracles["iqm"] = lambda x, axis=None: scipy.stats.trim_mean(x, 0.25, axis)
    for name, oracle in oracles.items():
        assert_close(row[name], oracle(scores))
        resampled = scipy.stats.bootstrap([scores], oracle, method="percentile", rng=1)
        # By rank, as a median's distribution has jumps.
        ends = np.quantile(resampled.bootstrap_distribution, [0.01, 0.04, 0.96, 0.99])
        assert ends[0] - 1e-6 <= row[f"{name}_low"] <= ends[1] + 1e-6
        assert ends[2] - 1e-6 <= row[f"{name}_high"] <= ends[3] + 1e-6


def test_tied_seeds_have_a_tight_interval_and_one_seed_has_none():
    assert made_up([[500] * 4]).summary().loc[0, ["iqm_low", "iqm_high"]].tolist() == [500, 500]
    lone = made_up([[7]]).summary().iloc[0]
    assert lone["mean"] == 7
    assert np.isnan(lone["mean_low"])


def test_a_setting_named_like_a_column_keeps_both():
    runs = made_up([[7]], [{"episode_return": 1, "mean": 2}])
    assert runs.summary().loc[0, ["swept/mean", "mean"]].tolist() == [2, 7]
    assert runs.to_dataframe().loc[9, ["swept/episode_return", "episode_return"]].tolist() == [1, 7]


def test_best_is_not_the_luckiest_seed():
    assert made_up([[1, 1, 1, 1000], [5, 5, 5, 5]]).best() == {"x": 1}


def test_a_plot_of_several_agents_is_titled_by_their_environment():
    results = {name: made_up([[1, 2]]) for name in ("a2c", "ppo")}
    for name, runs in results.items():
        runs.title = f"{name} on Maze"
    assert rl.plot(results).get_suptitle() == "Maze"
    assert rl.plot(results["ppo"]).get_suptitle() == "ppo on Maze"


def test_a_diverged_run_counts_as_the_worst():
    runs = made_up([[9, 9, 9, 9], [8, 8, 8, 8]], diverged={0, 1})
    assert runs.scores()[0].tolist() == [0, 0, 9, 9]
    assert runs.best() == {"x": 1}
    assert runs.summary().loc[0, ["seeds", "diverged"]].tolist() == [4, 2]
    assert "2 of 4 diverged" in runs.plot().axes[0].get_legend().texts[0].get_text()
    with pytest.raises(rl.UsageError, match="diverged"):
        made_up([[1, 2]], diverged={0, 1}).best()


def test_probability_of_improvement_is_mann_whitneys():
    a, b = np.random.default_rng(0).integers(0, 6, (2, 20)) + np.array([[1], [0]])
    runs = made_up([a, b])
    found = runs.probability_of_improvement(0, over={"x": 1})
    assert_close(found.value, scipy.stats.mannwhitneyu(a, b).statistic / 400)
    assert_close(runs.probability_of_improvement(1, 0).value, 1 - found.value)

    def oracle(a, b, axis):
        return scipy.stats.mannwhitneyu(a, b, axis=axis).statistic / 400

    interval = scipy.stats.bootstrap([a, b], oracle, method="percentile", rng=1).confidence_interval
    assert_close(found[1:], interval, atol=0.03)


def test_a_curves_interval_covers_the_true_mean():
    curves = np.random.default_rng(0).normal(size=(40, 500))
    curves[::3, ::2] = np.nan
    mean, low, high = statistics.mean_curve(curves)
    assert_close(mean, np.nanmean(curves, 0))
    assert 0.9 < np.mean((low < 0) & (high > 0)) < 0.98


def test_a_seed_with_long_episodes_keeps_its_weight_in_the_curve():
    runs = made_up([[9, 90]])
    runs.metrics["episode_return"][0, 1, 4:] = np.nan
    assert runs.plot().axes[0].lines[0].get_ydata()[-1] == (9 + 30) / 2


def test_one_setting_gets_a_sensitivity_curve():
    points = labels_of({"rate": [1e-2, 1e-4, 1e-3], "fixed": [1]})
    curves, sensitivity = made_up([[3, 5], [1, 1], [7, 9]], points).plot().axes
    assert (len(curves.lines), len(curves.collections)) == (3, 3)
    assert sensitivity.get_xscale() == "log"
    assert_close(sensitivity.lines[0].get_xydata(), [[1e-4, 1], [1e-3, 8], [1e-2, 4]])


def test_two_settings_get_a_heat_map():
    points = labels_of({"rate": [0.2, 0.1, 0.3], "sizes": [(8,), (8, 8)]})
    figure = made_up(np.arange(6)[:, None], points).plot()
    assert figure.axes[1].images[0].get_array().tolist() == [[2, 0, 4], [3, 1, 5]]
    assert [x.get_text() for x in figure.axes[1].get_yticklabels()] == ["8", "8x8"]
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_a_large_random_search_stays_readable():
    values = np.random.default_rng(0).uniform(size=(50, 2))
    runs = made_up(values, [{"a": a, "b": b} for a, b in values.tolist()], diverged={3})
    curves, scatter, _ = runs.plot().axes
    assert curves.get_legend().texts[-1].get_text().startswith("45 others")
    assert len(scatter.collections[0].get_offsets()) == 50
    assert "20 more" in repr(runs)
    assert "1 in all" in repr(runs)
