"""From runs and sweeps to a figure."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from purerl.base.files import saving
from purerl.errors import UsageError, brief, resolve
from purerl.reports.comparison import name_of
from purerl.reports.curves import Curve, draw_curves, new_figure
from purerl.reports.score_plots import draw_sensitivity, draw_two_settings
from purerl.reports.task_plots import figure_of_tasks
from purerl.reports.text import figure_text, label_text, printable, value_text
from purerl.training import Run


def plot(
    *results: Any, path: Any = None, metric: str = "episode_return", references: Any = None
) -> Any:
    """A Matplotlib figure of runs, batches of runs and sweeps, saved to `path` if that is given.

    Each curve is a mean over seeds with its 95% bootstrap interval. Pass a dict to name them.
    A dict of metrics, such as those of `advance` stacked along a last axis, is drawn as a run.
    `references` are those of `Sweep.aggregate`.
    """
    results = tuple(_Chunks(x) if _Chunks.fits(x) else x for x in results)
    if len(results) == 1 and isinstance(results[0], Mapping):
        given = results[0].items()
        named = [(printable(str(k)), _Chunks(x) if _Chunks.fits(x) else x) for k, x in given]
    else:
        named = [(_title(result) if len(results) > 1 else "", result) for result in results]
    if not named:
        raise UsageError("plot needs a run or a sweep")
    title = _shared_title([_title(result) for _, result in named])
    curves = [x for name, result in named for x in _curves(name, result, metric)]
    only: Any = named[0][1] if len(named) == 1 else None
    if len({curve.task for curve in curves}) > 1:
        figure = figure_of_tasks(curves, metric, only, references)
    else:
        figure = _figure_of_one_task(curves, metric, only)
        figure.suptitle(figure_text(title), wrap=True)
    if any(isinstance(x, _Chunks) and "steps" not in x.given for _, x in named):
        figure.axes[0].set_xlabel("calls of advance")
    if isinstance(path, str | os.PathLike):
        path = Path(path)
        path = path if path.suffix else path.with_suffix(".png")
        with saving(path) as file:
            figure.savefig(file, format=path.suffix[1:], dpi=120)
    elif path is not None:
        figure.savefig(path, dpi=120)
    return figure


def _figure_of_one_task(curves: Sequence[Curve], metric: str, only: Any) -> Any:
    varied = _varied(getattr(only, "points", [{}]))
    panels = 2 if len(varied) in (1, 2) else 1
    figure = new_figure(figsize=(6.4 * panels, 4.4), layout="constrained")
    axes = figure.subplots(1, panels, squeeze=False)[0]
    draw_curves(axes[0], curves)
    axes[0].set_ylabel(figure_text(metric))
    if panels == 2:
        scored = only.scored_metric(None if metric == "episode_return" else metric)
        draw = draw_sensitivity if len(varied) == 1 else draw_two_settings
        draw(axes[1], only.points, only.statistics(scored), varied, f"final {figure_text(scored)}")
    return figure


@dataclass(frozen=True)
class _Chunks:
    """Arrays by name, such as the stacked metrics of `advance`, with time as their last axis."""

    given: Mapping[str, Any]
    title = ""
    points = ({},)  # type: ignore[var-annotated]
    steps = np.inf

    @staticmethod
    def fits(x: Any) -> bool:
        arrays = isinstance(x, Mapping) and x and all(hasattr(y, "shape") for y in x.values())
        if arrays and (len({y.shape for y in x.values()}) > 1 or not next(iter(x.values())).shape):
            raise UsageError(
                "metrics to plot must be arrays of one shape, with time as the last axis"
            )
        return bool(arrays)

    @property
    def metrics(self) -> dict[str, Any]:
        shape = next(iter(self.given.values())).shape
        return {"steps": np.broadcast_to(np.arange(1, shape[-1] + 1), shape), **self.given}

    @property
    def diverged(self) -> np.ndarray:
        return np.zeros(self.metrics["steps"].shape[:-1], bool)


def _title(result: Any) -> str:
    if isinstance(result, Run):
        return f"{result.agent.name} on {result.env.name}"
    if not hasattr(result, "points"):
        raise UsageError(f"plot takes runs, sweeps and dicts of metrics, got {brief(result)}")
    return result.title


def _shared_title(titles: Sequence[str]) -> str:
    """Where they differ, the legend tells the results apart, so their environments will do."""
    if len(set(titles)) == 1:
        return titles[0]
    return ", ".join(dict.fromkeys(title.partition(" on ")[2] or title for title in titles))


def _varied(points: Sequence[Mapping[str, Any]]) -> list[str]:
    names = dict.fromkeys(name for point in points for name in point)
    return [name for name in names if len({value_text(x.get(name)) for x in points}) > 1]


def _curves(name: str, result: Any, metric: str) -> list[Curve]:
    evaluations = getattr(result, "evaluations", {})
    metric = resolve("metric", metric, {**result.metrics, **evaluations})
    series = result.metrics if metric in result.metrics else evaluations
    points = [{}] if isinstance(result, Run) else result.points
    shape = (len(points), -1, series[metric].shape[-1])
    steps, values = (np.reshape(series[x], shape) for x in ("steps", metric))
    diverged = np.reshape(result.diverged, shape[:2]).sum(1)
    stopped = np.asarray(getattr(result, "finished", False))[..., None]
    taken = np.asarray(getattr(result, "steps_by_run", result.steps))[..., None]
    values = np.where(stopped | (steps <= taken), _held(values), values)
    tasks: list[Any] = [None] * len(points)
    varied = _varied(points)
    labels = [label_text({key: x[key] for key in varied if key in x}) for x in points]
    if "env" in varied:
        table = result.comparison
        for (method, task), point in np.ndenumerate(table.cells):
            if point >= 0:
                tasks[point], labels[point] = table.tasks[task], name_of(table.methods[method])
    return [
        Curve(", ".join(filter(None, [name, label])), steps[i, 0], values[i], diverged[i], tasks[i])
        for i, label in enumerate(labels)
    ]


def _held(values: np.ndarray) -> np.ndarray:
    """Each seed's last value, held through its gaps wherever another seed has a value.

    Otherwise the seeds with the longest episodes would be missing from most means.
    """
    seen = np.isfinite(values)
    latest = np.maximum.accumulate(np.where(seen, np.arange(values.shape[-1]), 0), -1)
    return np.where(seen.any(1, keepdims=True), np.take_along_axis(values, latest, -1), np.nan)
