"""Figures of runs and sweeps: learning curves with intervals."""

import io
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from purerl.base.files import saving
from purerl.errors import UsageError, brief, resolve
from purerl.reports.score_plots import draw_sensitivity, draw_two_settings
from purerl.reports.statistics import mean_curve
from purerl.reports.text import figure_text, label_text, printable, value_text
from purerl.training import Run

_MAX_CURVES = 10
_MAX_COLUMNS = 3


@dataclass(frozen=True)
class _Curve:
    label: str
    steps: np.ndarray
    values: np.ndarray  # [seeds, times]
    diverged: int
    task: Any  # where a sweep is over environments


def plot(*results: Any, path: Any = None, metric: str = "episode_return") -> Any:
    """A Matplotlib figure of runs, batches of runs and sweeps, saved to `path` if that is given.

    Each curve is a mean over seeds with its 95% bootstrap interval. Pass a dict to name them.
    A dict of metrics, such as those of `advance` stacked along a last axis, is drawn as a run.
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
    tasks = list(dict.fromkeys(curve.task for curve in curves))
    only: Any = named[0][1] if len(named) == 1 and len(tasks) == 1 else None
    varied = _varied(getattr(only, "points", [{}]))
    panels = 2 if len(varied) in (1, 2) else len(tasks)
    rows, columns = -(-panels // _MAX_COLUMNS), min(panels, _MAX_COLUMNS)
    figure = _figure(figsize=(6.4 * columns, 4.4 * rows), layout="constrained")
    axes = [figure.add_subplot(rows, columns, i + 1) for i in range(panels)]
    for panel, task in zip(axes, tasks, strict=False):
        _draw_curves(panel, [curve for curve in curves if curve.task == task])
        panel.set_ylabel(
            figure_text(metric + f" on {task}" * (task is not None and len(tasks) > 1))
        )
        if any(isinstance(x, _Chunks) and "steps" not in x.given for _, x in named):
            panel.set_xlabel("calls of advance")
    figure.suptitle(figure_text(title), wrap=True)
    if len(varied) in (1, 2):
        scored = only.scored_metric(None if metric == "episode_return" else metric)
        draw = draw_sensitivity if len(varied) == 1 else draw_two_settings
        draw(axes[1], only.points, only.statistics(scored), varied, f"final {figure_text(scored)}")
    if isinstance(path, str | os.PathLike):
        path = Path(path)
        path = path if path.suffix else path.with_suffix(".png")
        with saving(path) as file:
            figure.savefig(file, format=path.suffix[1:], dpi=120)
    elif path is not None:
        figure.savefig(path, dpi=120)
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


def _figure(**options: Any) -> Any:
    """A figure that pyplot does not know, so it needs no display and is never shown twice."""
    from matplotlib.figure import Figure

    figure: Any = Figure(**options)

    def as_png() -> bytes:
        figure.savefig(buffer := io.BytesIO(), format="png")
        return buffer.getvalue()

    figure._repr_png_ = as_png
    return figure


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


def _curves(name: str, result: Any, metric: str) -> list[_Curve]:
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
    varied = [name for name in _varied(points) if name != "env"]
    several = len({str(x.get("env")) for x in points}) > 1
    tasks = [x.get("env") if several else None for x in points]
    labels = [label_text({key: x[key] for key in varied if key in x}) for x in points]
    return [
        _Curve(
            ", ".join(filter(None, [name, label])), steps[i, 0], values[i], diverged[i], tasks[i]
        )
        for i, label in enumerate(labels)
    ]


def _held(values: np.ndarray) -> np.ndarray:
    """Each seed's last value, held through its gaps wherever another seed has a value.

    Otherwise the seeds with the longest episodes would be missing from most means.
    """
    seen = np.isfinite(values)
    latest = np.maximum.accumulate(np.where(seen, np.arange(values.shape[-1]), 0), -1)
    return np.where(seen.any(1, keepdims=True), np.take_along_axis(values, latest, -1), np.nan)


def _draw_curves(axes: Any, curves: Sequence[_Curve]) -> None:
    from matplotlib.ticker import EngFormatter

    drawn = []
    for curve in curves:
        mean, low, high = mean_curve(curve.values.astype(np.float64))
        seen = ~np.isnan(mean)
        drawn.append((curve, curve.steps[seen], mean[seen], low[seen], high[seen]))
    crowded = len(drawn) > _MAX_CURVES
    if crowded:
        drawn.sort(key=lambda x: -x[2][-(len(x[2]) // 10 + 1) :].mean() if len(x[2]) else np.inf)
    colored = _MAX_CURVES // 2 if crowded else len(drawn)
    legend = []
    for curve, steps, mean, low, high in drawn[:colored]:
        (line,) = axes.plot(steps, mean, marker="o" if len(steps) < 12 else None, markersize=4)
        axes.fill_between(steps, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
        note = f" ({curve.diverged} of {len(curve.values)} diverged)" if curve.diverged else ""
        legend.append((line, (curve.label + note).strip()))
    for _, steps, mean, _, _ in drawn[colored:]:
        (line,) = axes.plot(steps, mean, color="0.75", linewidth=0.7, zorder=0)
    if crowded:
        diverged = sum(x[0].diverged for x in drawn[colored:])
        note = f" (diverged runs: {diverged})" if diverged else ""
        legend.append((line, f"{len(drawn) - colored} others{note}"))
    if legend := [(line, figure_text(label)) for line, label in legend if label]:
        axes.legend(*zip(*legend, strict=True), fontsize="small")
    if (seeds := {len(curve.values) for curve in curves}) != {1}:
        over = f"{seeds.pop()} seeds" if len(seeds) == 1 else "seeds"
        axes.set_title(f"mean of {over}, with 95% intervals", fontsize="medium")
    axes.set_xlabel("environment steps")
    axes.set_xlim(left=0)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.3)
