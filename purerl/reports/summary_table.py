"""A sweep's statistics as cells of text."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from purerl.reports.comparison import Comparison, name_of
from purerl.reports.statistics import AGGREGATES, STATISTICS
from purerl.reports.text import printable, score_text, value_text

_HEADINGS = ("IQM", "Mean", "Median", "Optimality gap")


def summary_table(
    points: Sequence[Mapping[str, Any]],
    rows: Sequence[Mapping[str, Any]],
    counts: Mapping[str, int],
    tasks: Iterable[Sequence[int]],
    limit: int | None,
) -> list[list[str]]:
    """Each point's values and statistics, and each of the `counts` out of its whole.

    Past `limit` rows, only the best points of each of the `tasks` are listed.
    """
    names = list(dict.fromkeys(name for point in points for name in point))
    shown = list(range(len(rows)))
    if left_out := max(len(rows) - (limit or len(rows)), 0):
        place: dict[int, int] = {}
        for task in tasks:
            ranked = sorted(task, key=lambda i: np.nan_to_num(-rows[i]["iqm"], nan=np.inf))
            place |= {point: rank for rank, point in enumerate(ranked)}
        shown = sorted(shown, key=place.__getitem__)[:limit]
    table = [["point", *map(printable, names), *STATISTICS, *(x.replace("_", " ") for x in counts)]]
    for i in shown:
        values = [value_text(points[i].get(name, "")) for name in names]
        estimates = [_estimate_text(rows[i], name) for name in STATISTICS]
        shares = [f"{rows[i][name]} of {whole}" for name, whole in counts.items()]
        table.append([str(i), *values, *estimates, *shares])
    if left_out:
        totals = [f"{sum(row[name] for row in rows)} in all" for name in counts]
        table.append([f"{left_out} more", *[""] * (len(names) + len(STATISTICS)), *totals])
    return table


def aggregate_table(methods: Sequence[Any], rows: Sequence[Mapping[str, Any]]) -> list[list[str]]:
    table = [["", *(name.replace("_", " ") for name in AGGREGATES)]]
    for method, row in zip(methods, rows, strict=True):
        table.append([name_of(method), *(_estimate_text(row, x, _share_text) for x in AGGREGATES)])
    return table


def paper_table(
    comparison: Comparison,
    rows: Sequence[Mapping[str, Any]],
    aggregates: Sequence[Mapping[str, Any]] | None,
    tuned: Sequence[bool],
) -> list[list[str]]:
    """Each method's IQM on each task, and its aggregates. The longer side is down."""

    def cell(point: int, digits: int) -> str:
        if point < 0:
            return "-"
        text = _estimate_text(row := rows[point], "iqm", lambda x: _fixed_text(x, digits))
        return text + "*" * tuned[point] + f" ({row['diverged']} diverged)" * bool(row["diverged"])

    table = [["", *map(name_of, comparison.methods)]]
    for task, points in zip(comparison.tasks, comparison.cells.T.tolist(), strict=True):
        size = np.nanmax([1e-9, *(abs(rows[i]["iqm"]) for i in points if i >= 0)])
        digits = int(np.clip(2 - np.floor(np.log10(size)), 0, 6))
        table.append([task, *(cell(i, digits) for i in points)])
    for name, heading in zip(AGGREGATES, _HEADINGS if aggregates else (), strict=False):
        table.append([heading, *(_estimate_text(x, name, _share_text) for x in aggregates or ())])
    return table if len(table) >= len(table[0]) else list(map(list, zip(*table, strict=True)))


def _fixed_text(score: float, digits: int) -> str:
    return "-" if np.isnan(score) else f"{score:z.{digits}f}"


def _share_text(score: float) -> str:
    return _fixed_text(score, 2)


def _estimate_text(row: Mapping[str, float], name: str, show: Any = score_text) -> str:
    value, low, high = (show(row[name + end]) for end in ("", "_low", "_high"))
    return value if low == "-" else f"{value} [{low}, {high}]"
