"""The result of a sweep: its runs, and what they say over seeds."""

import functools
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from purerl.errors import UsageError, resolve
from purerl.experiments import plots
from purerl.experiments.descriptions import plain
from purerl.experiments.job import Timeline
from purerl.experiments.records import Record, under
from purerl.experiments.statistics import (
    STATISTICS,
    Interval,
    probability_of_improvement,
    summarize,
)
from purerl.experiments.text import (
    column,
    html_table,
    label_text,
    printable,
    score_text,
    text_table,
    value_text,
)
from purerl.loop.divergence import is_fault, read_fault

PointLike = int | Mapping[str, Any]
"""A point's index, or values that only one point has."""

_MAX_ROWS_SHOWN = 30


class Sweep:
    """`points` x `seeds` runs. Its arrays have those two axes first."""

    def __init__(
        self,
        title: str,
        points: list[dict[str, Any]],
        seeds: int,
        timelines: Sequence[Timeline],
        records: Mapping[int, Record],
        restore: Callable[[int, Record], Any],
    ) -> None:
        self.title, self.points, self.seeds = title, points, seeds
        self._timelines, self._records, self._restore = timelines, records, restore

    @functools.cached_property
    def metrics(self) -> dict[str, np.ndarray]:
        """[points, seeds, log_points] by name, with NaN where a run has no value."""
        return self._series("metrics/", [x.steps(x.window_ends) for x in self._timelines])

    @functools.cached_property
    def evaluations(self) -> dict[str, np.ndarray]:
        """[points, seeds, evaluations] of "steps", "eval_return" and "eval_length"."""
        return self._series("evaluations/", [x.steps(x.evaluations) for x in self._timelines])

    @property
    def steps(self) -> int:
        """The steps that a run has taken: the mean, where runs differ."""
        return int(self.steps_by_run.sum()) // self.steps_by_run.size

    @property
    def steps_by_run(self) -> np.ndarray:
        per_iteration = np.array([timeline.steps(1) for timeline in self._timelines])
        return self._each("iterations", np.int64) * per_iteration[:, None]

    @property
    def finished(self) -> np.ndarray:
        return self._each("finished", bool)

    @property
    def diverged(self) -> np.ndarray:
        return self._each("state/fault", bool, is_fault)

    def run(self, point: PointLike = 0, seed: int = 0) -> Any:
        """One run, with its state and policy."""
        index = self.index(point)
        record = self._records.get(index * self.seeds + _within("seed", seed, self.seeds))
        if record is None:
            raise UsageError(f"seed {seed} of point {index} has no checkpoint yet")
        return self._restore(index, record)

    def index(self, point: PointLike) -> int:
        if not isinstance(point, Mapping):
            return _within("point", point, len(self.points))
        wanted = plain(dict(point)).items()
        found = [i for i, x in enumerate(self.points) if all(y in plain(x).items() for y in wanted)]
        if len(found) != 1:
            raise UsageError(f"{len(found)} points have {label_text(point)}; give a point's index")
        return found[0]

    def scores(self, metric: str | None = None) -> np.ndarray:
        """[points, seeds]: each run's last evaluation, or its mean over its last tenth.

        By default that is of "eval_return" if all runs have been evaluated, and otherwise of
        "episode_return". A run that has diverged gets the lowest value seen anywhere in the sweep.
        """
        metric = self.scored_metric(metric)
        values = {**self.metrics, **self.evaluations}[metric].astype(np.float64)
        seen = np.isfinite(values)
        last = np.where(seen, np.arange(1, seen.shape[-1] + 1), 0).max(-1, keepdims=True)
        first = last - 1 if metric in self.evaluations else last - np.ceil(last / 10)
        counted = seen & (np.arange(seen.shape[-1]) >= first)
        with np.errstate(invalid="ignore"):
            scores = np.where(counted, values, 0).sum(-1) / counted.sum(-1)
        everything = values[seen]
        if metric == "eval_return":
            everything = np.append(everything, self.metrics["episode_return"])
        everything = everything[np.isfinite(everything)]
        return np.where(self.diverged, everything.min() if everything.size else np.nan, scores)

    def summary(self, metric: str | None = None, confidence: float = 0.95) -> Any:
        """A pandas table: each point's mean, median and interquartile mean of `scores`.

        Each has a bootstrap interval over seeds. "seeds" counts the runs that have a score.
        """
        import pandas as pd

        rows = zip(self.points, self.statistics(metric, confidence), strict=True)
        table = [{**{column(k, row): x for k, x in label.items()}, **row} for label, row in rows]
        return pd.DataFrame(table).rename_axis("point")

    def statistics(
        self, metric: str | None = None, confidence: float = 0.95
    ) -> list[dict[str, Any]]:
        """The rows of `summary` as dicts, without the points' values."""
        rows = []
        for scores, diverged in zip(self._known_scores(metric), self.diverged, strict=True):
            row = summarize(scores[:0] if diverged.all() else scores, confidence)
            rows.append({**row, "seeds": len(scores), "diverged": int(diverged.sum())})
        return rows

    def best(self, metric: str | None = None, statistic: str = "iqm") -> dict[str, Any]:
        """The point with the highest `statistic` over seeds. Ties go to the higher mean."""
        statistic = resolve("statistic", statistic, STATISTICS)
        rows = self.statistics(metric)
        scored = [i for i, row in enumerate(rows) if not np.isnan(row[statistic])]
        if not scored:
            raise UsageError("no point has a score: its runs have diverged, or ended no episode")
        return self.points[max(scored, key=lambda i: (rows[i][statistic], rows[i]["mean"]))]

    def probability_of_improvement(
        self, point: PointLike, over: PointLike, metric: str | None = None, confidence: float = 0.95
    ) -> Interval:
        """The chance that a run of `point` scores above a run of `over`, with its interval."""
        scores = self._known_scores(metric)
        a, b = scores[self.index(point)], scores[self.index(over)]
        return probability_of_improvement(a, b, confidence)

    def divergences(self) -> list[str]:
        """For each run that diverged: when, and in what."""
        lines = []
        for point, seed in np.argwhere(self.diverged).tolist():
            record, budget = self._records[point * self.seeds + seed], self._timelines[point].budget
            found = read_fault(record["state/fault"], budget, under("metrics/", record))
            parts = [label_text(self.points[point]), printable(f"seed {seed} {found}")]
            lines.append(", ".join(filter(None, parts)))
        return lines

    def to_dataframe(self) -> Any:
        """A pandas table with a row for each point, seed and log point."""
        import pandas as pd

        point, seed, _ = np.indices(self.metrics["steps"].shape).reshape(3, -1)
        labels = pd.DataFrame(self.points).drop(columns="steps", errors="ignore")
        columns = {column(name, self.metrics): labels[name].to_numpy()[point] for name in labels}
        columns |= {name: values.ravel() for name, values in self.metrics.items()}
        diverged = self.diverged[point, seed]
        return pd.DataFrame({"point": point, "seed": seed, **columns, "diverged": diverged})

    def plot(self, path: Any = None, metric: str = "episode_return") -> Any:
        """A Matplotlib figure of the learning curves, with intervals over seeds.

        Where one or two settings vary, their sensitivity curve or heat map stands beside it.
        """
        return plots.plot(self, path=path, metric=metric)

    def scored_metric(self, metric: str | None) -> str:
        if metric is not None:
            return resolve("metric", metric, {**self.metrics, **self.evaluations})
        if "eval_return" not in self.evaluations:
            return "episode_return"
        first = np.array([timeline.steps(timeline.evaluations[0]) for timeline in self._timelines])
        waiting = (self.steps_by_run > 0) & (self.steps_by_run < first[:, None])
        return "episode_return" if waiting.any() else "eval_return"

    def _known_scores(self, metric: str | None) -> list[np.ndarray]:
        return [scores[~np.isnan(scores)] for scores in self.scores(metric)]

    def _each(self, name: str, dtype: Any, read: Callable[[Any], Any] = np.asarray) -> np.ndarray:
        values = np.zeros(len(self.points) * self.seeds, dtype)
        for run, record in self._records.items():
            values[run] = read(record[name])
        return values.reshape(-1, self.seeds)

    def _series(self, part: str, steps: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        shape = (len(self.points), self.seeds, max(map(len, steps)))
        series = {"steps": np.full(shape, np.nan)}
        for point, times in enumerate(steps):
            series["steps"][point, :, : len(times)] = times
        for run, record in self._records.items():
            for name, values in under(part, record).items():
                if name not in series:
                    series[name] = np.full(shape, np.nan, np.float32)
                series[name][(*divmod(run, self.seeds), slice(len(values)))] = values
        return series

    def _caption(self) -> str:
        size = f"{len(self.points)} points x " * (len(self.points) > 1) + f"{self.seeds} seeds"
        text = f"Sweep({printable(self.title)}, {size}, {self.steps:,} steps"
        if not self.finished.all():
            text += f", {self.finished.sum()} of {self.finished.size} runs finished"
        return f"{text}): {self.scored_metric(None)}, with 95% intervals"

    def table(self, limit: int | None = None) -> list[list[str]]:
        """The summary as text cells. Past `limit` rows, only the best points are listed."""
        names = list(dict.fromkeys(name for point in self.points for name in point))
        rows = list(enumerate(self.statistics()))
        if left_out := max(len(rows) - (limit or len(rows)), 0):
            rows = sorted(rows, key=lambda x: np.nan_to_num(-x[1]["iqm"], nan=np.inf))[:limit]
        table = [["point", *map(printable, names), *STATISTICS, "diverged"]]
        for i, row in rows:
            values = [value_text(self.points[i].get(name, "")) for name in names]
            estimates = [_estimate_text(row, name) for name in STATISTICS]
            table.append([str(i), *values, *estimates, f"{row['diverged']} of {self.seeds}"])
        if left_out:
            table.append(
                [f"{left_out} more", *[""] * (len(table[0]) - 2), f"{self.diverged.sum()} in all"]
            )
        return table

    def __repr__(self) -> str:
        return f"{self._caption()}\n{text_table(self.table(_MAX_ROWS_SHOWN))}"

    def _repr_html_(self) -> str:
        return html_table(self._caption(), self.table(_MAX_ROWS_SHOWN))


def _estimate_text(row: Mapping[str, float], name: str) -> str:
    value, low, high = (score_text(row[name + end]) for end in ("", "_low", "_high"))
    return value if low == "-" else f"{value} [{low}, {high}]"


def _within(name: str, index: Any, size: int) -> int:
    if not (isinstance(index, numbers.Integral) and -size <= int(index) < size):
        raise UsageError(f"{name} must be from 0 to {size - 1}, got {index}")
    return int(index) % size
