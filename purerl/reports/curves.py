"""Learning curves, each a mean over seeds with its interval."""

import functools
import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from purerl.reports.statistics import mean_curve
from purerl.reports.text import figure_text

_MAX_CURVES = 10


@dataclass(frozen=True)
class Curve:
    label: str
    steps: np.ndarray
    values: np.ndarray  # [seeds, times]
    diverged: int
    task: str | None  # where a sweep is over environments

    def draw(self, axes: Any, **style: Any) -> Any:
        steps, (mean, low, high) = self.means
        marker = "o" if len(steps) < 12 else None
        (line,) = axes.plot(steps, mean, marker=marker, markersize=4, **style)
        axes.fill_between(steps, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
        return line

    def draw_faintly(self, axes: Any) -> Any:
        return axes.plot(self.means[0], self.means[1][0], color="0.75", linewidth=0.7, zorder=0)[0]

    @functools.cached_property
    def means(self) -> tuple[np.ndarray, np.ndarray]:
        """The steps that have a value, and `mean_curve` at those."""
        found = mean_curve(self.values.astype(np.float64))
        seen = ~np.isnan(found[0])
        return self.steps[seen], found[:, seen]

    @property
    def final(self) -> float:
        mean = self.means[1][0]
        return mean[-(len(mean) // 10 + 1) :].mean() if len(mean) else -np.inf


def new_figure(**options: Any) -> Any:
    """A figure that pyplot does not know, so it needs no display and is never shown twice."""
    from matplotlib.figure import Figure

    figure: Any = Figure(**options)

    def as_png() -> bytes:
        figure.savefig(buffer := io.BytesIO(), format="png")
        return buffer.getvalue()

    figure._repr_png_ = as_png
    return figure


def draw_curves(axes: Any, curves: Sequence[Curve]) -> None:
    """With their legend. Of many, only the best are in colour."""
    crowded = len(curves) > _MAX_CURVES
    curves = sorted(curves, key=lambda x: -x.final) if crowded else curves
    colored, legend = _MAX_CURVES // 2 if crowded else len(curves), []
    for curve in curves[:colored]:
        note = f" ({curve.diverged} of {len(curve.values)} diverged)" if curve.diverged else ""
        legend.append((curve.draw(axes), (curve.label + note).strip()))
    if faint := [curve.draw_faintly(axes) for curve in curves[colored:]]:
        diverged = sum(curve.diverged for curve in curves[colored:])
        note = f" (diverged runs: {diverged})" if diverged else ""
        legend.append((faint[0], f"{len(faint)} others{note}"))
    if legend := [(line, figure_text(label)) for line, label in legend if label]:
        axes.legend(*zip(*legend, strict=True), fontsize="small")
    axes.set_title(what_is_drawn(curves), fontsize="medium")
    mark_steps(axes)


def what_is_drawn(curves: Sequence[Curve]) -> str:
    if (seeds := {len(curve.values) for curve in curves}) == {1}:
        return ""
    return f"mean of {f'{seeds.pop()} ' if len(seeds) == 1 else ''}seeds, with 95% intervals"


def mark_steps(axes: Any) -> None:
    from matplotlib.ticker import EngFormatter

    axes.set_xlabel("environment steps")
    axes.set_xlim(left=0)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.3)
