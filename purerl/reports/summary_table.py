"""A sweep's statistics as cells of text."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from purerl.reports.statistics import STATISTICS
from purerl.reports.text import printable, score_text, value_text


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


def _estimate_text(row: Mapping[str, float], name: str) -> str:
    value, low, high = (score_text(row[name + end]) for end in ("", "_low", "_high"))
    return value if low == "-" else f"{value} [{low}, {high}]"
