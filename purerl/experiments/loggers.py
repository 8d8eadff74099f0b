"""Metrics as they come, to whoever watches: a function, or Weights & Biases."""

import hashlib
import importlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from purerl.errors import UsageError
from purerl.experiments.descriptions import describe
from purerl.experiments.job import Job, Row
from purerl.experiments.records import Record
from purerl.experiments.text import label_text


@dataclass(frozen=True)
class RunInfo:
    """Which run some rows belong to."""

    job: Job
    number: int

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

    def add(self, loggers: Iterable[Logger]) -> None:
        self._loggers[:0] = loggers

    def write(self, records: Mapping[int, Record], since: int) -> None:
        for run in sorted(records) if self._loggers else ():
            timeline, record = self._job.timeline_of(run), records[run]
            rows = [*timeline.metric_rows(record, since), *timeline.evaluation_rows(record, since)]
            rows.sort(key=lambda row: row["steps"])
            for logger in self._loggers if rows else ():
                logger.write(RunInfo(self._job, run), rows)
        for logger in self._loggers:
            logger.flush()

    def end(self, run: int) -> None:
        for logger in self._loggers:
            logger.end(RunInfo(self._job, run))

    def close(self) -> None:
        for logger in self._loggers:
            logger.close()


def _floats(row: Row) -> Row:
    return {name: x if name == "steps" else float(x) for name, x in row.items()}


class _Function(Logger):
    def __init__(self, function: Callable[[Row], Any]) -> None:
        if not callable(function):
            raise UsageError(f"callback must be a function of one row, got {function!r}")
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
            raise UsageError("Weights & Biases needs: pip install 'purerl[wandb]'") from None
        self._init = {"project": project, **init}
        self._open: dict[int, Any] = {}

    def write(self, run: RunInfo, rows: Sequence[Row]) -> None:
        if run.number not in self._open:
            self._open[run.number] = self._start(run)
        for row in rows:
            self._open[run.number].log(_floats(row), step=row["steps"])

    def _start(self, run: RunInfo) -> Any:
        settings = {**describe(run.job.points[run.point]), "seed": run.seed}
        group = label_text(run.label) or f"{settings['agent']} on {settings['env']}"
        options = {"group": group, "name": f"{group}, seed {run.seed}" if run.in_sweep else group}
        if (out := run.job.options.out) is not None:
            # The config is written once, so its time tells this folder from an earlier one.
            path = Path(out).expanduser().absolute() / "config.toml"
            identity = f"{path} {path.stat().st_mtime_ns} {run.number}"
            options |= {"id": hashlib.sha256(identity.encode()).hexdigest()[:16], "resume": "allow"}
        config = {**settings, **self._init.get("config", {})}
        return self._wandb.init(**{**options, **self._init, "config": config}, reinit="create_new")

    def end(self, run: RunInfo) -> None:
        if run.number in self._open:
            self._open.pop(run.number).finish()

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].finish()
