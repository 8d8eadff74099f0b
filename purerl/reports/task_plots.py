"""The figure of several tasks: a panel for each, and beside them the scores across all."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from purerl.reports.comparison import References, name_of
from purerl.reports.curves import Curve, mark_steps, new_figure, what_is_drawn
from purerl.reports.statistics import performance_profile
from purerl.reports.text import figure_text

_COLORS = [*(f"C{i}" for i in range(10)), "black", "gold"]
_PANEL = (3.1, 2.5)  # inches
_LETTERS_PER_INCH = 12

Colors = Mapping[str, str]


def figure_of_tasks(
    curves: Sequence[Curve], metric: str, only: Any, references: References | None
) -> Any:
    """`only` is the result that all the curves come from, if there is just one."""
    tasks = list(dict.fromkeys(curve.task for curve in curves))
    aggregates = None if only is None else only.aggregates_if_known(references)
    names = [name_of(x) for x in only.comparison.methods] if aggregates else []
    colors = _colors(curves, dict(zip(names, aggregates or (), strict=True)))
    rows = 1 if len(tasks) < 4 else math.ceil(math.sqrt(len(tasks) / 2.5))
    columns = math.ceil(len(tasks) / rows)
    widths = [_PANEL[0] * columns, _PANEL[0] * 1.15][: 1 + bool(aggregates)]
    longest = max(map(len, colors)) + 7
    across = max(1, min(len(colors), int(sum(widths) * _LETTERS_PER_INCH / longest)))
    legend_rows = math.ceil(len(colors) / across)
    height = _PANEL[1] * rows + 0.6 + 0.22 * legend_rows
    figure = new_figure(figsize=(sum(widths), height), layout="constrained")
    parts = figure.subfigures(1, len(widths), width_ratios=widths, squeeze=False)[0]

    lines: dict[str | None, Any] = {}
    for i, task in enumerate(tasks):
        axes = parts[0].add_subplot(rows, columns, i + 1)
        lines |= _draw_task(axes, [curve for curve in curves if curve.task == task], colors)
        axes.set_title(figure_text(task or ""), fontsize="medium")
        axes.set_ylabel(
            figure_text(metric).replace("episode_return", "return") * (i % columns == 0)
        )
        if i + columns < len(tasks):
            axes.set_xlabel("")
    parts[0].suptitle(what_is_drawn(curves).capitalize() or "One seed")
    if aggregates:
        parts[1].suptitle("Across tasks")
        axes = parts[1].subplots(min(rows, 2), squeeze=False)[:, 0]
        _draw_aggregates(axes[0], names, aggregates, colors)
        if rows > 1:
            _draw_profiles(axes[1], names, only.normalized_scores(None, references), colors)
    if shown := [name for name in (*colors, None) if name in lines and name != ""]:
        labels = ["others" if name is None else figure_text(name) for name in shown]
        where = {"loc": "outside lower center", "ncols": math.ceil(len(shown) / legend_rows)}
        figure.legend([lines[name] for name in shown], labels, frameon=False, **where)
    return figure


def _colors(curves: Sequence[Curve], aggregates: Mapping[str, Any]) -> Colors:
    """One for each label. Of too many, only the best have one."""
    labels = list(dict.fromkeys(curve.label for curve in curves))
    if len(labels) > len(_COLORS):
        scores = {name: np.nan_to_num(x["iqm"], nan=-np.inf) for name, x in aggregates.items()}
        labels = sorted(labels, key=lambda name: -scores.get(name, -np.inf))[: len(_COLORS) // 2]
    return dict(zip(labels, _COLORS, strict=False))


def _draw_task(axes: Any, curves: Sequence[Curve], colors: Colors) -> dict[str | None, Any]:
    """Returns a line for each label that has a colour, and under None one for the others."""
    lines: dict[str | None, Any] = {}
    for curve in curves:
        if curve.label in colors:
            lines[curve.label] = curve.draw(axes, color=colors[curve.label], linewidth=1.2)
        else:
            lines[None] = curve.draw_faintly(axes)
    if diverged := sum(curve.diverged for curve in curves):
        where = {"transform": axes.transAxes, "ha": "right", "fontsize": "small"}
        axes.text(0.97, 0.04, f"diverged runs: {diverged}", **where)
    mark_steps(axes)
    axes.locator_params(nbins=5)
    return lines


def _draw_aggregates(axes: Any, names: Sequence[str], rows: Sequence[Any], colors: Colors) -> None:
    shown = [(name, row) for name, row in zip(names, rows, strict=True) if name in colors]
    for i, (name, row) in enumerate(shown):
        ends = row["iqm_low"], row["iqm_high"]
        axes.hlines(i, *ends, color=colors[name], linewidth=7, alpha=0.45)
        axes.plot(row["iqm"], i, "o", color=colors[name], markersize=5)
    # Long names would crowd out the panel, and the legend has them.
    are_short = max(len(name) for name, _ in shown) <= 16
    labels = [figure_text(name) * are_short for name, _ in shown]
    axes.set_yticks(range(len(shown)), labels)
    axes.set(ylim=(len(shown) - 0.5, -0.5), xlabel="IQM of normalised scores")
    axes.grid(axis="x", alpha=0.3)


def _draw_profiles(axes: Any, names: Sequence[str], scores: Sequence[Any], colors: Colors) -> None:
    highest = np.concatenate([[1], *(x for row in scores for x in row)]).max()
    thresholds = np.linspace(0, highest, 101)[:-1]  # no run is above the best
    for name, by_task in zip(names, scores, strict=True):
        if name in colors:
            share, low, high = performance_profile(by_task, thresholds, 0.95)
            axes.plot(thresholds, share, color=colors[name], linewidth=1.2)
            axes.fill_between(thresholds, low, high, color=colors[name], alpha=0.2, linewidth=0)
    axes.set(xlabel="normalised score", ylabel="share of runs above it", xlim=(0, highest))
    axes.set_ylim(-0.03, 1.03)
    axes.grid(alpha=0.3)
