"""Sweeps over agents and tasks, sweeps that grow or go on, and evaluation elsewhere."""

import json
import shlex
from unittest import mock

import pytest

import purerl as rl
from purerl.jobs.cells import named_labels, points_of
from purerl.reports.comparison import Comparison
from purerl.storage.folder import RunFolder
from tests.helpers import KEY, assert_close, assert_same, small
from tests.host_helpers import (
    AGENT,
    ENV,
    assert_same_run,
    assert_same_sweep,
    contents,
    fit,
    main,
    rows_of,
    signal_at,
    sweep,
)

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("studies")]

MORE = {"learning_rate": [0.003, 0.01, 0.0]}


@pytest.fixture(scope="module")
def whole():
    return sweep(MORE, seeds=4)


def trained(rows):
    return {(row["point"], row["seed"]) for row in rows}


def assert_alike(a, b):
    """Waves of another width round differently."""
    assert a.points == b.points
    assert_close(a.metrics["episode_return"], b.metrics["episode_return"], equal_nan=True)
    assert_close(a.scores(), b.scores())


def test_a_folder_trains_only_the_runs_that_are_new(whole, tmp_path):
    first, rows = sweep(out=tmp_path), []
    (tmp_path / "plot.png").write_text("of the smaller sweep")
    sweep(out=tmp_path, seeds=4, callback=rows.append)
    assert trained(rows) == {(0, 3), (1, 3)}
    assert (tmp_path / "plot-6-runs.png").read_text() == "of the smaller sweep"

    rows = []
    grown = sweep(MORE, out=tmp_path, seeds=4, callback=rows.append)
    assert trained(rows) == {(0, seed) for seed in range(4)}
    assert_alike(grown, whole)
    assert_same_sweep(rl.load(tmp_path), grown)
    assert_same_run(grown.run(2, 1), first.run(0, 1))
    assert len(rows_of(tmp_path / "metrics.csv")) == 12 * 20

    before = contents(tmp_path)
    for change in ({"seeds": 3}, {"seeds": 9, "agent": AGENT.replace(gamma=0.5)}):
        with pytest.raises(rl.UsageError, match="holds a different run"):
            sweep(MORE, out=tmp_path, **change)
    assert main(["resume", str(tmp_path)]) == 0
    assert contents(tmp_path).items() >= before.items()


def test_a_stop_while_it_grows_loses_no_finished_run(whole, tmp_path):
    first = sweep(out=tmp_path)
    killed = mock.patch.object(RunFolder, "_write_manifest", side_effect=KeyboardInterrupt)
    with killed, pytest.raises(KeyboardInterrupt):
        sweep(MORE, out=tmp_path, seeds=4)
    assert_same_sweep(rl.load(tmp_path), first)
    with pytest.raises(rl.Interrupted):
        sweep(MORE, out=tmp_path, seeds=4, callback=signal_at(400))
    assert_same_run(rl.load(tmp_path).run(1, 2), first.run(1, 2))
    assert_alike(sweep(MORE, out=tmp_path, seeds=4), whole)


def test_each_run_goes_on_from_its_own_point_and_seed(whole, tmp_path):
    sweep({"learning_rate": [0.01]}, from_state=whole, out=tmp_path)
    later = sweep(from_state=whole, out=tmp_path)
    with pytest.raises(rl.UsageError, match="the runs that it starts from are others"):
        sweep(from_state=later, out=tmp_path)
    for seed in range(3):
        assert_same(later.run(0, seed).params, whole.run(2, seed).params)
    assert later.run(1, 0).state.budget.first == 100
    with pytest.raises(
        rl.UsageError, match=r"no one point of from_state matches learning_rate=0\.5"
    ):
        sweep({"learning_rate": [0.5]}, from_state=whole)
    with pytest.raises(rl.UsageError, match="has 4 seeds"):
        sweep(seeds=5, from_state=whole)


def test_a_state_goes_on_as_its_run_does(whole):
    run = whole.run(1, 1)
    assert_same_run(fit(from_state=run.state), fit(from_state=run))
    with pytest.raises(rl.UsageError, match="has not spent its budget"):
        fit(from_state=rl.init(KEY, AGENT, ENV, 1_600))


def test_evaluations_can_be_on_other_parameters(tmp_path, capsys):
    short = {"max_steps_in_episode": 3}
    run = fit(eval_env=short, out=tmp_path)
    assert run.evaluations["eval_return"].tolist() == [3] * 4
    assert_same(run.params, fit().params)
    with pytest.raises(rl.UsageError, match="eval_env was"):
        fit(out=tmp_path)
    with pytest.raises(rl.UsageError, match="eval_env=Acrobot-v1 has"):
        fit(eval_env="Acrobot-v1")
    for line, score in [("resume", 3), ("eval --env.max_steps_in_episode 2", 2)]:
        assert main([*line.split(), str(tmp_path), "--json"]) == 0
        assert json.loads(capsys.readouterr().out)["eval_return"] == [score]


def test_a_grid_takes_agents_and_environments_by_name_or_as_objects(tmp_path, capsys):
    agents = [small("a2c"), small("a2c", gamma=0.5)]
    grid = {"agent": agents, "env": [ENV, rl.make_env(ENV, max_steps_in_episode=5)]}
    runs = rl.sweep(KEY, grid=grid, seeds=2, steps=320, out=tmp_path)
    assert runs.points[3]["env"] == "CartPole-v1(max_steps_in_episode=5)"
    assert runs.run({"agent": agents[1], "env": ENV}).agent.gamma == 0.5
    assert runs.scores()[1].tolist() == [5, 5]
    floors = [x["random_return"] for x in json.loads((tmp_path / "run.json").read_text())["points"]]
    assert_close(floors, [22, 5] * 2, rtol=0.15)
    for loaded in (rl.load(tmp_path), rl.load(tmp_path, grid=grid)):
        assert loaded.aggregate().equals(runs.aggregate())
    assert main(["resume", str(tmp_path)]) == 0
    assert "across tasks" in capsys.readouterr().out
    assert (tmp_path / "summary.md").read_text() == runs.to_markdown()

    # Alone in their grid, these two have other names.
    last = {name: values[1:] for name, values in grid.items()} | {"learning_rate": [0.0]}
    assert_same(
        rl.sweep(KEY, grid=last, seeds=2, steps=320, from_state=runs).run(0, 1).params,
        runs.run(3, 1).params,
    )


def test_equal_agents_in_a_list_of_points_are_one_method():
    agents = [rl.ppo(), rl.ppo(), rl.a2c(), rl.a2c(gamma=0.5)]
    labels = named_labels([{"agent": x, "env": "XY"[i % 2]} for i, x in enumerate(agents)])
    assert [x["agent"] for x in labels] == ["ppo", "ppo", "a2c", "a2c(gamma=0.5)"]
    assert Comparison(labels).methods == [{"agent": "ppo"}, {"agent": "a2c"}]


def test_cells_start_from_their_tuned_settings_where_there_are_some():
    grid = {"agent": ["ppo", rl.dqn], "env": [ENV, "Catch-bsuite"], "gamma": [0.5]}
    points = points_of(grid, None, None, 5_000, tuned=True)
    assert [point.tuned for point in points] == [True, False] * 2
    agent, steps = rl.tuned("ppo", ENV)
    assert points[0].agent.settings == agent.replace(gamma=0.5).settings
    assert 0 <= points_of(None, "ppo", ENV, None, True)[0].budget.steps - steps < 2_048
    with pytest.raises(rl.UsageError, match="no tuned budget for Catch-bsuite"):
        points_of(grid, None, None, None, tuned=True)


def test_the_line_that_answers_a_larger_budget_goes_on(tmp_path, capsys):
    sweep(out=(out := tmp_path / "a b"))
    line = ["sweep", "--config", str(out / "config.toml"), "--out", str(out), "--steps", "3200"]
    assert main(line) != 0
    flags = shlex.split(capsys.readouterr().err.partition("the command with ")[2])
    assert main(line + flags) == 0
    assert rl.load(f"{out}-more").run(1, 2).state.budget.first == 100
