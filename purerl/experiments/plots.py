"""Figures of runs and sweeps: learning curves with intervals."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from purerl.errors import UsageError, resolve
from purerl.experiments.score_plots import draw_sensitivity, draw_two_settings
from purerl.experiments.statistics import mean_curve
from purerl.experiments.text import figure_text, label_text, printable, value_text
from purerl.loop import Run

_MAX_CURVES = 10


@dataclass(frozen=True)
class _Curve:
    label: str
    steps: np.ndarray
    values: np.ndarray  # [seeds, times]
    diverged: int


def plot(*results: Any, path: Any = None, metric: str = "episode_return") -> Any:
    """A Matplotlib figure of runs, batches of runs and sweeps, saved to `path` if that is given.

    Each curve is a mean over seeds with its 95% bootstrap interval. Pass a dict to name them.
    """
    if len(results) == 1 and isinstance(results[0], Mapping):
        named = [(printable(str(name)), result) for name, result in results[0].items()]
    else:
        named = [(_title(result) if len(results) > 1 else "", result) for result in results]
    if not named:
        raise UsageError("plot needs a run or a sweep")
    only = named[0][1] if len(named) == 1 else None
    varied = [] if only is None or isinstance(only, Run) else _varied(only.points)
    panels = 2 if len(varied) in (1, 2) else 1
    figure = _figure(figsize=(6.4 * panels, 4.4), layout="constrained")
    axes = figure.subplots(1, panels, squeeze=False)[0]
    _draw_curves(axes[0], [x for name, result in named for x in _curves(name, result, metric)])
    axes[0].set_ylabel(figure_text(metric))
    figure.suptitle(figure_text(_shared_title([_title(result) for _, result in named])), wrap=True)
    if panels == 2:
        assert only is not None
        scored = only.scored_metric(None if metric == "episode_return" else metric)
        draw = draw_sensitivity if len(varied) == 1 else draw_two_settings
        draw(axes[1], only.points, only.statistics(scored), varied, f"final {figure_text(scored)}")
    if path is not None:
        figure.savefig(path, dpi=120)
    return figure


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
        raise UsageError(f"plot takes runs and sweeps, got {result!r}")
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
    varied = _varied(points)
    labels = [label_text({key: x[key] for key in varied if key in x}) for x in points]
    return [
        _Curve(", ".join(filter(None, [name, label])), steps[i, 0], values[i], diverged[i])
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
