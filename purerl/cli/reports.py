"""What the commands print and leave behind."""

import csv
import json
import math
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from purerl.base.files import replacing
from purerl.base.rules import Count
from purerl.errors import UsageError
from purerl.jobs.values import plain
from purerl.reports.summary_table import aggregate_table
from purerl.reports.sweep import ACROSS_TASKS, Sweep
from purerl.reports.text import cell, column, label_text, printable, score_text, text_table
from purerl.storage.folder import SUMMARIES

_MAX_LISTED = 10


def checked_seed(seed: Any) -> int:
    if (seed := Count(0)("seed", seed)) >= 2**32:  # JAX would silently drop the higher bits
        raise UsageError(f"seed must be less than 2^32, got {seed}")
    return seed


def print_json(result: dict[str, Any]) -> None:
    def finite(x: Any) -> Any:
        return None if isinstance(x, float) and not math.isfinite(x) else x

    print(json.dumps(jax.tree.map(finite, result), allow_nan=False))


def warn(message: str) -> None:
    print("purerl: warning:", message, file=sys.stderr)


def report(runs: Sweep, seconds: float, out: str | None, files: list[Path], as_json: bool) -> None:
    """The end of training. A lone run comes as a sweep of one point and one seed."""
    scores = np.where(runs.diverged, np.nan, runs.scores())
    way, others = runs.other_way()
    lines = runs.divergences()
    for line in lines[:_MAX_LISTED]:
        warn(line)
    if len(lines) > _MAX_LISTED:
        warn(f"{len(lines) - _MAX_LISTED} more runs diverged")
    if cut_off := runs.cut_off.sum():
        warn(f"{cut_off:,} evaluation episodes never ended, and count with their return so far")
    swept, best, across = any(runs.points), _best(runs), runs.aggregates_if_known()
    methods = runs.comparison.methods
    overall = runs.best() if any(not math.isnan(row["iqm"]) for row in across or ()) else None
    reported = {name: runs.scores(name) for name in runs.metrics if name.startswith("episode/")}
    if as_json:
        per_seed = {"eval_return": scores, f"eval_return_{way}": others}
        per_seed |= reported
        per_seed = {k: x.astype(np.float32) for k, x in per_seed.items()}
        result = {"title": runs.title, "steps": runs.steps, "seconds": round(seconds, 3)}
        result |= {"out": out, "tuned": runs.tuned if swept else runs.tuned[0]} | {
            k: [plain(list(y)) for y in x] if swept else plain(list(x[0]))
            for k, x in {**per_seed, "diverged": runs.diverged}.items()
        }
        if swept:
            result |= {"points": plain(runs.points), "summary": runs.statistics()}
            several = {"best": plain(overall), "best_by_env": plain(best)}
            if across:
                pairs = zip(plain(methods), across, strict=True)
                several["aggregate"] = [{"point": label, **row} for label, row in pairs]
            result |= several if len(best) > 1 else {"best": plain(*best.values())}
        print_json(result)
        return
    runs_text = f"{runs.finished.size} runs of " if runs.finished.size > 1 else ""
    print(f"{printable(runs.title)}: {runs_text}{runs.steps:,} steps in {seconds:.1f} s")
    if swept:
        over = f" over {runs.seeds} seeds, with 95% intervals" if runs.seeds > 1 else ""
        table = runs.table()
        if differ(scores, others):
            means = [score_text(_mean(x)) for x in others]
            table = [[*row, x] for row, x in zip(table, [f"mean, {way}", *means], strict=True)]
        print(f"evaluation return{over}:\n{text_table(table)}")
        for env, point in best.items():
            if point is not None and len(best) == 1:
                print("best:", label_text(point))
            elif point is not None and len(runs.tasks[env]) > 1:
                others_of = {name: x for name, x in point.items() if name != "env"}
                print(f"best on {printable(str(env))}:", label_text(others_of))
        if across:
            print(f"{ACROSS_TASKS}\n{text_table(aggregate_table(methods, across))}")
        if overall:
            print("best across tasks:", label_text(overall))
    else:
        print(scores_text("evaluation return", scores[0], runs.statistics()[0]))
        if differ(scores, others):
            print(other_way_text(way, others[0]))
        if 0 < len(reported) <= _MAX_LISTED:
            shown = (f"{printable(k)} {score_text(_mean(x))}" for k, x in reported.items())
            print("at the end of training:", ", ".join(shown))
    if out is not None:
        print(f"saved in {out}" + "".join(f"\n  {Path(out) / path.name}" for path in files))


def differ(scores: np.ndarray, others: np.ndarray) -> bool:
    """As they would be printed."""
    return [*map(score_text, scores.flat)] != [*map(score_text, others.flat)]


def other_way_text(way: str, scores: np.ndarray) -> str:
    return f"with {way} actions: {'mean ' * (len(scores) > 1)}{score_text(_mean(scores))}"


def _mean(scores: np.ndarray) -> float:
    return math.nan if np.isnan(scores).all() else float(np.nanmean(scores))


def scores_text(name: str, scores: np.ndarray, statistics: dict[str, Any]) -> str:
    listed = ", ".join(map(score_text, scores[:_MAX_LISTED]))
    if len(scores) > _MAX_LISTED:
        listed += ", ..."
    if len(scores) == 1:
        return f"{name}: {listed}"
    median, mean, low, high = (
        score_text(statistics[x]) for x in ("median", "mean", "mean_low", "mean_high")
    )
    return f"{name}: median {median}, mean {mean} (95% interval {low} to {high})\nby seed: {listed}"


def _best(runs: Sweep) -> dict[Any, dict[str, Any] | None]:
    """Of each environment, where any of its points has a score."""
    rows = runs.statistics()
    return {
        env: None if all(math.isnan(rows[i]["iqm"]) for i in points) else runs.best(env=str(env))
        for env, points in runs.tasks.items()
    }


def save_summary(runs: Sweep, folder: Path) -> list[Path]:
    """The tables and the plot of a finished sweep, each unless it is there already."""
    writers: dict[str, Callable[[Path], Any]] = {
        "summary.csv": partial(_write_csv, "point", runs.points, runs.statistics()),
        "plot.png": runs.plot,
    }
    if across := runs.aggregates_if_known():
        writers["aggregate.csv"] = partial(_write_csv, "method", runs.comparison.methods, across)
        writers |= {"summary.md": runs.to_markdown, "summary.tex": runs.to_latex}
        writers["plot.pdf"] = runs.plot
    paths = [folder / name for name in SUMMARIES if name in writers]
    for path in paths:
        if jax.process_index() == 0 and not path.exists():
            writers[path.name](path)
    return paths


def _write_csv(index: str, labels: list[Any], rows: list[Any], path: Path) -> None:
    names = list(dict.fromkeys(name for label in labels for name in label))
    with replacing(path) as unfinished, unfinished.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(map(cell, [index, *(column(x, rows[0]) for x in names), *rows[0]]))
        for i, (label, row) in enumerate(zip(labels, rows, strict=True)):
            writer.writerow([i, *(cell(label.get(name, "")) for name in names), *row.values()])
