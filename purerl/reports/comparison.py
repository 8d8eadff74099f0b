"""A sweep as a table of methods and tasks, with scores that can be compared across the tasks."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from purerl.errors import UsageError, brief, resolve
from purerl.jobs.grids import ENV, Label
from purerl.reports.text import label_text, value_text

References = Mapping[str, Sequence[float]]
"""For some tasks, the scores that count as 0 and as 1."""


def is_of_task(key: str) -> bool:
    return key == "env" or key.startswith(ENV)


def name_of(label: Label) -> str:
    """Such as "ppo, clip=0.1". An agent or an environment needs no key before its name."""
    return ", ".join(
        value_text(x) if k in ("agent", "env") else label_text({k: x}) for k, x in label.items()
    )


def task_of(label: Label) -> str:
    return name_of({k: label[k] for k in sorted(label) if is_of_task(k)})


class Comparison:
    """A task is an environment with its parameters. A method is a point apart from its task.

    `cells` has the point of each method on each task, or -1 where there is none.
    """

    def __init__(self, points: Sequence[Label], only_task: str = "") -> None:
        tasks = [task_of(point) or only_task for point in points]
        self.tasks = list(dict.fromkeys(tasks))
        columns = list(map(self.tasks.index, tasks))
        whole = [{k: x for k, x in point.items() if not is_of_task(k)} for point in points]
        # A list of points can give a method its own budget, or its own settings, on each task.
        unbudgeted = [{k: x for k, x in label.items() if k != "steps"} for label in whole]
        agents = [
            {k: str(x[k]).partition("(")[0].strip() for k in x if k == "agent"} for x in whole
        ]
        for labels in (whole, unbudgeted, agents):
            self._arrange(labels, columns)
            if (self.cells >= 0).all() and len({*map(name_of, self.methods)}) == len(self.methods):
                return
        self._arrange(whole, columns)

    def _arrange(self, labels: Sequence[Label], columns: Sequence[int]) -> None:
        rows: dict[tuple[str, int], tuple[Label, list[int]]] = {}
        repeats: Counter[tuple[str, int]] = Counter()
        for point, (label, column) in enumerate(zip(labels, columns, strict=True)):
            text = label_text(dict(sorted(label.items())))
            _, row = rows.setdefault((text, repeats[text, column]), (label, [-1] * len(self.tasks)))
            row[column], repeats[text, column] = point, repeats[text, column] + 1
        self.methods = [label for label, _ in rows.values()]
        self.cells = np.array([row for _, row in rows.values()])

    def normalized(
        self, scores: np.ndarray, references: References | None, floor: Callable[[int], float]
    ) -> list[list[np.ndarray]]:
        """For each method and task, its runs' scores. `floor` gives the 0 of a point's task."""
        given = self._checked(references)
        scaled = np.full((len(scores) + 1, scores.shape[1]), np.nan)  # the last is for no point
        for task, column in zip(self.tasks, self.cells.T, strict=True):
            points = column[column >= 0]
            best = np.fmax.reduce(scores[points], axis=None)
            low, high = given.get(task) or (floor(int(points[0])), best)
            # Where no run beats the floor, nothing was learned and there is no scale.
            share = 1 / (high - low) if task in given or high > low else 0
            scaled[points] = (scores[points] - low) * share + 0.0
        return [[x[~np.isnan(x)] for x in scaled[row]] for row in self.cells]

    def _checked(self, references: Any) -> dict[str, tuple[float, float]]:
        if not isinstance(references, Mapping | None):
            raise UsageError(
                f"references must be a dict such as {{{self.tasks[0]!r}: (0, 500)}}, "
                f"got {brief(references)}"
            )
        checked = {}
        for task, pair in (references or {}).items():
            ends = np.asarray(pair)
            is_pair = ends.shape == (2,) and ends.dtype.kind in "iuf"
            if not (is_pair and np.isfinite(ends).all() and ends[0] != ends[1]):
                raise UsageError(
                    f"the references of {task} must be two different numbers, got {brief(pair)}"
                )
            checked[resolve("task", str(task), self.tasks)] = (float(ends[0]), float(ends[1]))
        return checked
