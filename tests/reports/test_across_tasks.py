"""Statistics, tables and figures across tasks, on scores that are made up."""

import numpy as np
import pytest

import purerl as rl
from purerl.jobs.grids import labels_of
from tests.helpers import assert_close
from tests.reports.test_statistics import made_up

POINTS = labels_of({"agent": ["a", "b"], "env": ["X", "Y", "Z"]})
# From a floor of -10 to each task's best, these are the shares in SHARES.
SCORES = [[-10, 0], [40, 90], [-9, -8], [10, 30], [-10, 10], [-6, -12]]
SHARES = [[[0, 0.25], [0.5, 1], [0.25, 0.5]], [[0.5, 1], [0, 0.2], [1, -0.5]]]
COLUMNS = ["iqm", "mean", "median", "optimality_gap"]


@pytest.fixture
def runs():
    return made_up(SCORES, POINTS, random=-10)


def test_aggregates_are_those_worked_by_hand(runs):
    assert_close(runs.normalized_scores(), SHARES)
    table = runs.aggregate()
    assert table["agent"].tolist() == ["a", "b"]
    assert_close(table.loc[0, COLUMNS].tolist(), [1.5 / 4, 2.5 / 6, 0.375, 3.5 / 6])
    assert_close(table.loc[1, COLUMNS].tolist(), [1.7 / 4, 2.2 / 6, 0.25, 3.8 / 6])
    assert runs.best() == {"agent": "b"}
    assert runs.best(statistic="mean") == runs.best(statistic="optimality_gap") == {"agent": "a"}


def test_references_take_the_place_of_the_defaults(runs):
    table = runs.aggregate(references={"X": (0, 10), "y": (0, 10)})
    assert_close(table.loc[0, ["mean", "optimality_gap"]].tolist(), [12.75 / 6, 1 - 1.75 / 6])
    for references, message in [({"W": (0, 1)}, "unknown task"), ({"X": (1, 1)}, "two different")]:
        with pytest.raises(rl.UsageError, match=message):
            runs.aggregate(references=references)


def test_seeds_are_resampled_within_each_task():
    steady = made_up([[0] * 5, [100] * 5], [{"env": "X"}, {"env": "Y"}])
    row = steady.aggregate(references={"X": (0, 100), "Y": (0, 100)}).iloc[0]
    assert (row["mean_low"], row["mean_high"]) == (0.5, 0.5)

    scores = np.random.default_rng(3).normal(size=(2, 400)) * [[1], [3]]
    noisy = made_up(scores, [{"env": "X"}, {"env": "Y"}])
    row = noisy.aggregate(references={"X": (0, 1), "Y": (0, 1)}).iloc[0]
    error = np.sqrt(scores.var(1).sum() / 400) / 2
    assert_close(row["mean_high"] - row["mean_low"], 2 * 1.96 * error, rtol=0.08)


def test_a_task_that_nothing_learned_counts_as_zero():
    runs = made_up([[-200, -200], [0, 10]], [{"env": "X"}, {"env": "Y"}], random=-200)
    assert runs.normalized_scores()[0][0].tolist() == [0, 0]


def test_a_method_keeps_one_row_with_its_own_budgets_and_has_no_score_without_a_task():
    points = [{**point, "steps": 10 + i} for i, point in enumerate(POINTS)]
    assert made_up(SCORES, points, random=-10).aggregate()["agent"].tolist() == ["a", "b"]
    table = made_up(SCORES[:5], POINTS[:5], random=-10).aggregate()
    assert table["iqm"].isna().tolist() == [False, True]


def test_profiles_and_the_chance_of_improvement_are_those_worked_by_hand(runs):
    table = runs.performance_profile([0, 0.3, 0.99])
    assert table["agent"].tolist() == [*"aaabbb"]
    assert_close(table["share"] * 6, [5, 3, 1, 4, 3, 2])
    assert (table["share_low"] <= table["share"]).all()
    assert (table["share"] < table["share_high"]).any()
    chance = runs.probability_of_improvement({"agent": "a"}, over={"agent": "b"})
    assert_close(chance.value, (0 + 1 + 0.5) / 3)


def test_each_agent_has_one_colour_and_there_is_one_legend():
    points = labels_of({"agent": list("abcdefghijkl"), "env": list("VWXYZ")})[1:]
    scores = np.random.default_rng(0).uniform(size=(len(points), 3))
    figure = made_up(scores, points, random=0).plot()
    (legend,) = figure.legends
    colors = {
        x.get_text(): y.get_color() for x, y in zip(legend.texts, legend.get_lines(), strict=True)
    }
    assert len(set(colors.values())) == 12
    panels = {axes.get_title(): axes for axes in figure.axes}
    assert [x.get_color() for x in panels["V"].lines] == [colors[x] for x in "bcdefghijkl"]
    assert [x.get_color() for x in panels["Z"].lines] == [colors[x] for x in "abcdefghijkl"]
    assert len(figure.axes) == 5 + 2
    assert not any(axes.get_legend() for axes in figure.axes)


def test_names_stay_text_in_tables(tmp_path):
    name = r"[a](b) | *c* _d_ $5 & 10% \x{y} <i>"
    runs = made_up([[1, 2], [-3, -4]], labels_of({"agent": [name], "env": ["X", "Y"]}), random=-9)
    assert r"[a]\(b) \| \*c\* \_d\_ \$5 \& 10% \\x{y} \<i\>" in runs.to_markdown()
    text = runs.to_latex(tmp_path / "table.tex")
    assert r"\_d\_ \$5 \& 10\% \textbackslash{}x\{y\} \textless{}i" in text
    assert r"Y & $-$3.50 [$-$4.00, $-$3.00] \\" in text
    assert (tmp_path / "table.tex").read_text() == text
