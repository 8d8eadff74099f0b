"""Metrics as they come, to whoever watches: a function, or Weights & Biases."""

import importlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from purerl.errors import UsageError, brief
from purerl.jobs.descriptions import describe, title
from purerl.jobs.job import Job, Row
from purerl.jobs.records import Record
from purerl.own_code.functions import digest
from purerl.reports.text import label_text

_LONGEST_NAME = 110  # Weights & Biases takes 128 characters


@dataclass(frozen=True)
class RunInfo:
    """Which run some rows belong to."""

    job: Job
    number: int
    folder_id: str | None = None  # the same again when the run is resumed

    @property
    def point(self) -> int:
        return self.number // self.job.runs_per_point

    @property
    def seed(self) -> int:
        return self.number % self.job.runs_per_point

    @property
    def label(self) -> dict[str, Any]:
        return self.job.points[self.point].label

    @property
    def in_sweep(self) -> bool:
        return self.job.seeds is not None


class Logger:
    """A watcher that needs more than a function. Pass it as `callback`."""

    def write(self, run: RunInfo, rows: Sequence[Row]) -> None:
        """A run's new rows, in the order of their "steps"."""

    def flush(self) -> None:
        """All runs have had their turn."""

    def end(self, run: RunInfo) -> None:
        """The run is complete."""

    def close(self) -> None:
        """Training has ended or stopped."""


class Logs:
    """Turns records into rows for some loggers."""

    def __init__(self, job: Job, loggers: Iterable[Any]) -> None:
        self._job = job
        self._loggers = [x if isinstance(x, Logger) else _Function(x) for x in loggers]
        self.folder_id: str | None = None

    def write(self, records: Mapping[int, Record], since: int) -> None:
        for run in sorted(records) if self._loggers else ():
            timeline, record = self._job.timeline_of(run), records[run]
            rows = [*timeline.metric_rows(record, since), *timeline.evaluation_rows(record, since)]
            rows.sort(key=lambda row: row["steps"])
            for logger in self._loggers if rows else ():
                logger.write(RunInfo(self._job, run, self.folder_id), rows)
        for logger in self._loggers:
            logger.flush()

    def end(self, run: int) -> None:
        for logger in self._loggers:
            logger.end(RunInfo(self._job, run, self.folder_id))

    def close(self) -> None:
        for logger in self._loggers:
            logger.close()


def _floats(row: Row) -> Row:
    return {name: x if name == "steps" else float(x) for name, x in row.items()}


class _Function(Logger):
    def __init__(self, function: Callable[[Row], Any]) -> None:
        if not callable(function):
            raise UsageError(f"callback must be a function of one row, got {brief(function)}")
        self._function = function

    def write(self, run: RunInfo, rows: Sequence[Row]) -> None:
        where = {"point": run.point, "seed": run.seed} if run.in_sweep else {}
        for row in rows:
            self._function({**where, **_floats(row)})


class WandB(Logger):
    """One Weights & Biases run for each run, grouped by point. Keywords go to `wandb.init`.

    With `out`, a resumed run goes on in the same Weights & Biases run.
    """

    def __init__(self, project: str | None = None, **init: Any) -> None:
        try:
            self._wandb = importlib.import_module("wandb")
        except ImportError:
            raise UsageError("Weights & Biases needs its client: pip install wandb") from None
        self._init = {"project": project, **init}
        self._open: dict[int, Any] = {}

    def write(self, run: RunInfo, rows: Sequence[Row]) -> None:
        if run.number not in self._open:
            self._open[run.number] = self._start(run)
        for row in rows:
            self._open[run.number].log(_floats(row), step=row["steps"])

    def _start(self, run: RunInfo) -> Any:
        point = run.job.points[run.point]
        settings = describe(point)
        name = ", ".join(filter(None, [title([point]), label_text(run.label)]))[:_LONGEST_NAME]
        # Two studies can share a title and labels, and differ in what they hold fixed.
        options = {"group": f"{name} ({digest(repr(settings))[:6]})"}
        options["name"] = f"{name}, seed {run.seed}" if run.in_sweep else name
        if run.folder_id is not None:
            options |= {"id": digest(f"{run.folder_id} {run.number}"), "resume": "allow"}
        config = {**settings, "seed": run.seed, **self._init.get("config", {})}
        return self._wandb.init(**{**options, **self._init, "config": config}, reinit="create_new")

    def end(self, run: RunInfo) -> None:
        if run.number in self._open:
            self._open.pop(run.number).finish()

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].finish()
