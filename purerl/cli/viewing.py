"""`purerl eval`, `plot`, `render` and `export`."""

import argparse
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from purerl.cli import reports
from purerl.cli.names import own_env, own_object
from purerl.errors import UsageError
from purerl.jobs.descriptions import with_parameters
from purerl.jobs.values import plain
from purerl.reports import plots, rendering
from purerl.reports.statistics import summarize
from purerl.reports.sweep import Sweep
from purerl.reports.text import label_text, printable, score_text
from purerl.storage import exporting
from purerl.storage.compile_cache import enable_compile_cache
from purerl.sweeps.loading import load, load_metrics
from purerl.training import Policy
from purerl.training import evaluate as evaluate_policy

_PICTURES = (".png", ".pdf", ".svg", ".jpg", ".jpeg")


def evaluate(arguments: argparse.Namespace) -> None:
    started = time.perf_counter()
    result, key = _load(arguments), _key(arguments)
    label: dict[str, Any] = {}
    runs: Iterable[Any] = [result]
    if isinstance(result, Sweep):
        point = _point(result, arguments)
        label, seeds = result.points[point], np.flatnonzero(result.steps_by_run[point]).tolist()
        runs = (result.run(point, seed) for seed in seeds)
    scores: list[np.float32] = []
    others, steps = [], []
    reported: dict[str, list[np.float32]] = {}
    for run in runs:
        policy = run.policy
        if arguments.best and not (
            run.diverged and np.isnan(run.evaluated.get("eval_return", 0)).all()
        ):
            policy = run.best_policy
        env = with_parameters(run.env, arguments.settings)
        found, other = (
            evaluate_policy(key, policy, env, arguments.episodes, greedy)
            for greedy in (not arguments.sample, arguments.sample)
        )
        if cut_off := int((~found.finished).sum()):
            reports.warn(
                f"{cut_off} episodes never ended, and were stopped at {found.lengths.max():,} steps"
            )
        if policy.diverged:
            reports.warn(printable(f"run {len(scores)} {run.divergence}, so it has no score"))
        scores.append(np.float32(np.mean(found.returns)))
        others.append(np.float32(np.mean(other.returns)))
        steps.append(run.steps)
        for name, values in found.info.items():
            reported.setdefault(f"episode/{name}", []).append(np.float32(np.mean(values)))
    way = "greedy" if arguments.sample else "sampled"
    if not scores:
        raise UsageError("that point has no checkpoint yet")
    if arguments.json:
        seconds = round(time.perf_counter() - started, 3)
        found_at = {"steps": min(steps), "seconds": seconds, "point": plain(label)}
        both = {"eval_return": plain(scores), f"eval_return_{way}": plain(others)}
        reports.print_json({**found_at, **both, **plain(reported)})
        return
    title = ", ".join(
        filter(
            None,
            [
                printable(f"{run.agent.name} on {run.env.name}"),
                label_text(label | arguments.settings),
            ],
        )
    )
    print(f"{title}, after {min(steps):,} steps")
    known = np.array(scores)
    print(reports.scores_text("evaluation return", known, *summarize([known[~np.isnan(known)]])))
    if reports.differ(known, np.array(others)):
        print(reports.other_way_text(way, np.array(others)))
    for name, means in reported.items():
        print(f"{printable(name)}: {score_text(float(np.mean(means)))}")


def plot(arguments: argparse.Namespace) -> None:
    folders = arguments.folders
    path = Path(arguments.out or Path(folders[0] if len(folders) == 1 else ".") / "plot.png")
    results = {folder if len(folders) > 1 else "": load_metrics(folder) for folder in folders}
    if path.suffix.lower() not in _PICTURES or not path.parent.is_dir():
        raise UsageError(
            f"--out must end in {', '.join(_PICTURES)}, in a folder that exists; got {path}"
        )
    plots.plot(results, path=path, metric=arguments.metric)
    print(path)


def render(arguments: argparse.Namespace) -> None:
    (run, policy), key = _chosen(arguments), _key(arguments)
    path = arguments.out or Path(arguments.folder) / "episode.gif"
    gif = rendering.render(key, policy, run.env, path, not arguments.sample, arguments.max_steps)
    print(f"{gif.path}: return {score_text(gif.episode_return)} in {gif.episode_length} steps")


def export(arguments: argparse.Namespace) -> None:
    path = arguments.out or Path(arguments.folder) / "policy.jax"
    exported = exporting.export(_chosen(arguments)[1], path, greedy=not arguments.sample)
    takes, gives = (", ".join(map(str, x)) for x in (exported.in_avals, exported.out_avals))
    print(f"{path}: takes {takes}; gives {gives}")


def _key(arguments: argparse.Namespace) -> jax.Array:
    return jax.random.key(reports.checked_seed(arguments.seed))


def _chosen(arguments: argparse.Namespace) -> tuple[Any, Policy]:
    run = _load(arguments)
    if isinstance(run, Sweep):
        run = run.run(_point(run, arguments), arguments.run)
    return run, run.best_policy if arguments.best else run.policy


def _load(arguments: argparse.Namespace) -> Any:
    enable_compile_cache()
    agent = arguments.agent and own_object(arguments.agent)
    env = arguments.env and own_env(arguments.env)
    try:
        result = load(arguments.folder, agent, env)
    except UsageError as error:
        text = str(error).replace("as agent=", "as --agent MODULE:NAME")
        raise UsageError(text.replace("as env=", "as --env MODULE:NAME")) from None
    if not isinstance(result, Sweep) and (arguments.point or getattr(arguments, "run", 0)):
        raise UsageError(f"{arguments.folder} holds one run, so there is no other to choose")
    return result


def _point(runs: Sweep, arguments: argparse.Namespace) -> int:
    if arguments.point is not None or len(runs.points) == 1:
        return runs.index(arguments.point or 0)
    if len(runs.tasks) > 1:
        raise UsageError(f"{arguments.folder} holds several environments, so choose a --point")
    best = runs.best()
    return next(i for i, point in enumerate(runs.points) if point is best)
