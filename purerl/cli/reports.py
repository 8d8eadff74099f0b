"""What the commands print and leave behind."""

import csv
import json
import math
import sys
from pathlib import Path
from typing import Any

import jax
import numpy as np

from purerl.agents.rules import Count
from purerl.errors import UsageError
from purerl.experiments.descriptions import plain
from purerl.experiments.files import replacing
from purerl.experiments.sweeps import Sweep
from purerl.experiments.text import cell, column, label_text, printable, score_text, text_table
from purerl.loop import evaluate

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
    evaluated = "eval_return" in runs.evaluations
    metric = "eval_return" if evaluated else "episode_return"
    scores = np.where(runs.diverged, np.nan, runs.scores(metric))
    lines = runs.divergences()
    for line in lines[:_MAX_LISTED]:
        warn(line)
    if len(lines) > _MAX_LISTED:
        warn(f"{len(lines) - _MAX_LISTED} more runs diverged")
    if evaluated and (runs.evaluations["eval_unfinished"] > 0).any():
        longest = np.nanmax(runs.evaluations["eval_length"])
        warn(f"some evaluation episodes never ended, and were stopped (mean length {longest:,.0f})")
    swept = any(runs.points)
    if as_json:
        scores = scores if evaluated else np.where(runs.diverged, np.nan, _evaluated_now(runs))
        per_seed = {"eval_return": scores.astype(np.float32), "diverged": runs.diverged}
        result = {
            "title": runs.title,
            "steps": runs.steps,
            "seconds": round(seconds, 3),
            "out": out,
        }
        result |= {
            k: [plain(list(y)) for y in x] if swept else plain(list(x[0]))
            for k, x in per_seed.items()
        }
        if swept:
            result |= {
                "points": plain(runs.points),
                "summary": runs.statistics(),
                "best": plain(_best(runs)),
            }
        print_json(result)
        return
    runs_text = f"{runs.finished.size} runs of " if runs.finished.size > 1 else ""
    print(f"{printable(runs.title)}: {runs_text}{runs.steps:,} steps in {seconds:.1f} s")
    name = "evaluation return" if evaluated else "training return"
    if swept:
        over = f" over {runs.seeds} seeds, with 95% intervals" if runs.seeds > 1 else ""
        print(f"{name}{over}:\n{text_table(runs.table())}")
        if (best := _best(runs)) is not None:
            print("best:", label_text(best))
    else:
        print(scores_text(name, scores[0], runs.statistics()[0]))
    if out is not None:
        print(f"saved in {out}" + "".join(f"\n  {path}" for path in files))


def _evaluated_now(runs: Sweep) -> np.ndarray:
    """For a folder that was begun in Python, with no evaluation."""
    scores = np.empty(runs.finished.shape)
    for index in np.ndindex(scores.shape):
        run = runs.run(*index)
        scores[index] = evaluate(jax.random.key(0), run.policy, run.env).returns.mean()
    return scores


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


def _best(runs: Sweep) -> dict[str, Any] | None:
    return runs.best() if any(not math.isnan(x["iqm"]) for x in runs.statistics()) else None


def save_summary(runs: Sweep, folder: Path) -> list[Path]:
    """The table and the plot of a finished sweep, unless they are there already."""
    table, picture = folder / "summary.csv", folder / "plot.png"
    if jax.process_index() == 0 and not (table.exists() and picture.exists()):
        names = list(dict.fromkeys(name for point in runs.points for name in point))
        rows = runs.statistics()
        with replacing(picture) as partial:
            runs.plot().savefig(partial, format="png", dpi=120)
        with replacing(table) as partial, partial.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(map(cell, ["point", *(column(x, rows[0]) for x in names), *rows[0]]))
            for i, (point, row) in enumerate(zip(runs.points, rows, strict=True)):
                writer.writerow([i, *(cell(point.get(name, "")) for name in names), *row.values()])
    return [table, picture]
