"""How a sweep's final score depends on one or two settings."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from purerl.reports.text import figure_text, score_text, value_text

_MAX_CELLS_WRITTEN = 100


def draw_sensitivity(axes: Any, points: Any, rows: Any, names: list[str], score: str) -> None:
    """The score at each value of one setting."""
    values = [point.get(names[0]) for point in points]
    levels, places = _levels(values)
    numeric = _are_numbers(values)
    x = np.array(values if numeric else places)
    order = np.argsort(x)
    iqm, low, high = (np.array([row[k] for row in rows]) for k in ("iqm", "iqm_low", "iqm_high"))
    axes.plot(x[order], iqm[order], marker="o", linestyle="-" if numeric else "")
    axes.vlines(x, low, high)
    if numeric:
        axes.set_xscale(_scale(values))
    if not numeric or len(levels) <= 7:
        axes.set_xticks(x, [levels[i] for i in places])
        axes.set_xticks([], minor=True)
    for at, row in zip(x, rows, strict=True):
        if row["diverged"]:
            where = {"xycoords": axes.get_xaxis_transform(), "textcoords": "offset points"}
            style = {"color": "C3", "fontsize": "small", "rotation": 90}
            axes.annotate(f"{row['diverged']} diverged", (at, 0.05), (7, 0), **where, **style)
    axes.update_datalim([(x.min(), 0), (x.max(), 0)], updatey=False)
    axes.margins(x=0.1)
    axes.set(xlabel=figure_text(names[0]), ylabel=score)
    axes.set_title("interquartile mean, with 95% intervals", fontsize="medium")
    axes.grid(alpha=0.3)


def draw_two_settings(axes: Any, points: Any, rows: Any, names: list[str], score: str) -> None:
    """A heat map of a grid, or coloured dots where the points are scattered."""
    xs, ys = ([point.get(name) for point in points] for name in names)
    (columns, across), (lines, up) = _levels(xs), _levels(ys)
    iqm = np.array([row["iqm"] for row in rows])
    cells = len(columns) * len(lines)
    if cells > 2 * len(points) and _are_numbers(xs + ys):
        image = axes.scatter(xs, ys, c=iqm, edgecolors="0.3", linewidths=0.5)
        axes.set(xscale=_scale(xs), yscale=_scale(ys))
        lost = [(x, y) for x, y, row in zip(xs, ys, rows, strict=True) if row["diverged"]]
        if lost:
            axes.scatter(*zip(*lost, strict=True), marker="x", color="C3", label="some diverged")
            axes.legend(fontsize="small")
    else:
        table = np.full((len(lines), len(columns)), np.nan)
        table[up, across] = iqm
        image = axes.imshow(table, origin="lower", aspect="auto")
        axes.set_xticks(range(len(columns)), columns, rotation=90 if len(columns) > 7 else 0)
        axes.set_yticks(range(len(lines)), lines)
        for x, y, row in zip(across, up, rows, strict=True):
            parts = [score_text(row["iqm"])] if cells <= _MAX_CELLS_WRITTEN else []
            parts += [f"{row['diverged']} diverged"] if row["diverged"] else []
            color = "white" if image.norm(row["iqm"]) < 0.5 else "black"
            axes.text(
                x, y, "\n".join(parts), ha="center", va="center", color=color, fontsize="small"
            )
    axes.figure.colorbar(image, ax=axes, label=score)
    axes.set(xlabel=figure_text(names[0]), ylabel=figure_text(names[1]))
    axes.set_title("interquartile mean over seeds", fontsize="medium")


def _are_numbers(values: Sequence[Any]) -> bool:
    return all(
        isinstance(x, int | float) and not isinstance(x, bool) and np.isfinite(x) for x in values
    )


def _scale(values: Sequence[float]) -> str:
    return "log" if min(values) > 0 and max(values) / min(values) >= 10 else "linear"


def _levels(values: Sequence[Any]) -> tuple[list[str], list[int]]:
    """The distinct values as text, and the place of each value among them."""
    ordered = sorted(values) if _are_numbers(values) else values
    levels = list(dict.fromkeys(figure_text(value_text(x)) for x in ordered))
    return levels, [levels.index(figure_text(value_text(x))) for x in values]
