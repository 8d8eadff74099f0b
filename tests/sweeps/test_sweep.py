import runpy

import jax
import numpy as np
import pytest

import purerl as rl
from purerl.sweeps import groups
from tests.helpers import KEY, assert_close, assert_same
from tests.host_helpers import (
    AGENT,
    ENV,
    ROOT,
    STEPS,
    assert_same_sweep,
    compiles,
    fit,
    rows_of,
    signal_at,
    sweep,
)

pytestmark = pytest.mark.xdist_group("host")


@pytest.fixture(scope="module")
def runs():
    return sweep()


def assert_starts_alike(a, b):
    """Over the first iterations: later, one flipped action parts two runs."""
    for name in ("loss/value", "grad_norm/critic", "episode_return"):
        assert_close(a[name][..., :3], b[name][..., :3], equal_nan=True, rtol=1e-3)
    assert np.isfinite(a["loss/value"][..., :3]).all()


def test_a_run_of_a_sweep_matches_its_solo_run(runs):
    assert runs.points == [{"learning_rate": 0.0}, {"learning_rate": 0.01}]
    assert runs.metrics["episode_return"].shape == runs.metrics["steps"].shape == (2, 3, 20)
    assert runs.steps == STEPS
    for point, seed in [(0, 1), (1, 2)]:
        solo = fit(AGENT.replace(**runs.points[point]), key=jax.random.fold_in(KEY, seed))
        taken = runs.run(point=point, seed=seed)
        assert_starts_alike(taken.metrics, solo.metrics)
        assert_same(taken.metrics["q"], runs.metrics["q"][point, seed])
        assert taken.agent.learning_rate == solo.agent.learning_rate
    assert_same(runs.run({"learning_rate": 0.01}, 2).params, taken.params)


def test_traced_values_compile_nothing_and_each_matters(runs):
    points = [{}, {"env.gravity": 30.0}, {"gamma": 0.2}, {"env.length": 2.0, "gamma": 0.2}]
    points += [{"epsilon_start": 0.0}, {}]
    rl.make_env(ENV, gravity=1.0)
    with compiles() as names:
        losses = sweep(points, seeds=1).metrics["loss/value"][:, 0]
    assert [name for name in names if "advance" in name or "begin" in name] == []
    assert len({x.tobytes() for x in losses}) == 5
    assert_same(losses[0], losses[-1])


def shrink(out, batch, width):
    return (out.q(batch.action) / width) ** 2


@pytest.mark.slow
def test_one_compile_for_each_static_shape_with_own_coefficients():
    def agent(width, n_step):
        return AGENT.replace(n_step=n_step).with_losses(small=rl.term(shrink, width=width))

    grid = {"width": [0.1, 100.0], "n_step": [1, 2], "loss.small.weight": [1.0]}
    with compiles() as names:
        runs = rl.sweep(KEY, agent, ENV, grid, seeds=1, steps=160, log_points=2)
    assert sum("advance" in name for name in names) == 2
    assert [runs.run(i).agent.n_step for i in range(4)] == [1, 2, 1, 2]
    penalty = runs.metrics["loss/small"][:, 0, -1]
    assert penalty[:2].min() > 100 * penalty[2:].max()
    other = rl.sweep(
        KEY, agent(1.0, 1), ENV, {"loss.small.width": [0.1, 100.0]}, steps=160, log_points=2
    )
    assert_same(other.metrics["loss/small"], runs.metrics["loss/small"][::2])


def test_waves_stay_within_memory_and_give_the_same_results(runs, monkeypatch):
    seen, compile_group = [], groups.Group.compile

    def spy(group, width):
        compile_group(group, width)
        seen.append((group.layout.width, groups.memory.needed_by(group.advance)))

    monkeypatch.setattr(groups.Group, "compile", spy)
    sweep()
    limit = seen[0][1] // 2
    in_waves = sweep(max_memory_bytes=limit)
    assert seen[1][0] < seen[0][0]
    assert seen[1][1] <= limit
    assert_starts_alike(in_waves.metrics, runs.metrics)
    assert in_waves.run(1, 2).state.experience is None  # too large to keep for all
    with pytest.raises(rl.UsageError, match="use from_weights"):
        fit(from_state=in_waves.run(1, 2))
    with pytest.raises(rl.UsageError, match="one run needs"):
        sweep(max_memory_bytes=1000)


def test_each_run_stops_at_its_own_target_also_across_a_resume(runs, tmp_path):
    scores = runs.evaluations["eval_return"]
    target = np.median(scores[..., 0])
    reached = scores >= target
    expected = np.where(reached.any(-1), 400 * (reached.argmax(-1) + 1), STEPS)
    assert len(np.unique(expected)) > 1
    stopped = sweep(target_return=target)
    assert_same(stopped.steps_by_run, expected)
    with pytest.raises(KeyboardInterrupt):
        sweep(target_return=target, out=tmp_path, callback=signal_at(400))
    assert_same_sweep(sweep(target_return=target, out=tmp_path), stopped)


def test_a_diverged_run_is_shown_and_leaves_the_others_alone(runs):
    mixed = sweep({"learning_rate": [1e38, 0.01]})
    assert mixed.diverged.tolist() == [[True] * 3, [False] * 3]
    assert_same(mixed.run(1, 0).params, runs.run(1, 0).params)
    assert mixed.summary()["diverged"].tolist() == [3, 0]
    assert mixed.best() == {"learning_rate": 0.01}
    assert "3 of 3" in repr(mixed)
    assert mixed.divergences()[0] == f"learning_rate=1e+38, seed 0 {mixed.run(0, 0).divergence}"
    assert mixed.run(0, 0).divergence.steps <= 48  # updates begin at step 32


def test_each_run_logs_live_to_csv_tensorboard_and_a_callback(runs, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    on_disk, rows = [], []

    def watch(row):
        rows.append(row)
        on_disk.append(len(rows_of(tmp_path / "metrics.csv")))

    with pytest.raises(KeyboardInterrupt):
        sweep(out=tmp_path, callback=[watch, signal_at(800)])
    assert 0 < on_disk[-1] < 120
    assert 0 < rl.load(tmp_path).steps < STEPS
    assert_same_sweep(sweep(out=tmp_path, callback=watch), runs)
    assert_same_sweep(rl.load(tmp_path), runs)

    expected = runs.to_dataframe()
    table = rows_of(tmp_path / "metrics.csv")
    for name in ("point", "seed", "learning_rate", "steps", "q", "episode_return"):
        assert_same(np.float32([row[name] for row in table]), np.float32(expected[name]))
    seen = sorted((x["point"], x["seed"], x["steps"]) for x in rows if "q" in x)
    assert_same(np.array(seen), expected[["point", "seed", "steps"]].to_numpy())

    events = EventAccumulator(
        str(tmp_path / "tensorboard/point1_learning_rate=0.01/seed2")
    ).Reload()
    for name, source in (("loss/value", runs.metrics), ("eval_return", runs.evaluations)):
        logged = [(x.step, x.value) for x in events.Scalars(name)]
        assert_same(np.array(logged), np.stack([source["steps"][1, 2], source[name][1, 2]], 1))


def test_names_that_users_choose_stay_text(tmp_path):
    name = "=1+1 <b>$\\x$/../\x1b[31m"
    runs = sweep({"variant": [name, "_é"]}, lambda variant: AGENT, out=tmp_path / "é b")
    assert rows_of(tmp_path / "é b/metrics.csv")[0]["variant"].startswith("'=1+1")
    assert "&lt;b&gt;" in runs._repr_html_()
    assert "\x1b" not in repr(runs)
    assert len(list((tmp_path / "é b/tensorboard").iterdir())) == 2
    legend = runs.plot(tmp_path / "plot.png").axes[0].get_legend()
    assert legend.texts[1].get_text() == "variant=_é"
    assert rl.load(tmp_path / "é b").points == runs.points


@pytest.mark.parametrize(
    ("grid", "agent", "message"),
    [
        ({"learning_rat": [0.1]}, rl.dqn, "did you mean 'learning_rate'"),
        ({"learning_rat": [0.1]}, AGENT, "did you mean 'learning_rate'"),
        ({"widht": [1]}, lambda width: AGENT, "did you mean 'width'"),
        ({"env.gravty": [1.0]}, AGENT, "did you mean 'gravity'"),
        ({"loss.valu": [1.0]}, AGENT, "did you mean 'value'"),
        ({"gamma": 0.9}, AGENT, "needs a list of values for gamma"),
        ({"gamma": []}, AGENT, "no points"),
        ({"gamma": [0.9, 99]}, AGENT, "gamma must be in"),
        ({"warmup_steps": [32, 10**6]}, AGENT, "longer than the budget"),
        ({"gamma": [0.9]}, "dqm", "did you mean 'dqn'"),
        ({"gamma": [0.9]}, 7, "expected an agent"),
    ],
)
def test_mistakes_in_a_grid_are_refused_before_compiling(runs, grid, agent, message, tmp_path):
    with compiles() as names, pytest.raises(rl.UsageError, match=message):
        sweep(grid, agent, out=tmp_path / "new")
    assert not any("advance" in name for name in names)
    assert not (tmp_path / "new").exists()


def test_random_search_draws_from_each_range():
    space = {"a": rl.log_uniform(1e-5, 1e-1), "b": rl.uniform(2, 4), "c": ["x", (8, 8)]}
    points = rl.random_search(KEY, space, 2000)
    assert points == rl.random_search(KEY, space, 2000)
    a, b, c = ([point[name] for point in points] for name in "abc")
    assert_close(np.quantile(np.log10(a), [0, 0.5, 1]), [-5, -3, -1], atol=0.2)
    assert_close(np.quantile(b, [0, 0.5, 1]), [2, 3, 4], atol=0.1)
    assert 900 < c.count("x") == 2000 - c.count((8, 8)) < 1100
    with pytest.raises(rl.UsageError, match="list of choices"):
        rl.random_search(KEY, {"a": (1e-4, 1e-2)}, 2)
    with pytest.raises(rl.UsageError, match="0 < low"):
        rl.log_uniform(0, 1)


def test_the_optuna_example_tells_a_batch_at_a_time(runs):
    search = runpy.run_path(str(ROOT / "examples/optuna_search.py"))["search"]
    with compiles() as names:
        study = search(
            AGENT, ENV, STEPS, batches=2, trials=2, seeds=3, log_points=20, eval_episodes=8
        )
    assert [trial.state.name for trial in study.trials] == ["COMPLETE"] * 4
    assert not any("advance" in name for name in names)
