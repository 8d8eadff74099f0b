"""The logs in a run folder: CSV tables and TensorBoard events."""

import contextlib
import csv
import math
import os
import re
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from purerl.base.files import replacing
from purerl.jobs.job import Job, Row
from purerl.jobs.records import EVALUATED, Record
from purerl.reports.loggers import Logger, RunInfo
from purerl.reports.text import cell, column, label_text


class CsvFiles(Logger):
    """metrics.csv and evaluations.csv. They start as the rows of `records`, and then grow."""

    def __init__(
        self, folder: Path, job: Job, metrics: Sequence[str], records: Mapping[int, Record]
    ) -> None:
        swept = dict.fromkeys(name for point in job.points for name in point.label)
        self._swept = [name for name in swept if name != "steps"]
        self._tables = {folder / "metrics.csv": list(metrics)}
        if job.options.eval_episodes:
            self._tables[folder / "evaluations.csv"] = list(EVALUATED)
        self._waiting: dict[Path, list[list[Any]]] = {path: [] for path in self._tables}

        headings = [column(name, metrics) for name in self._swept]
        where = [] if job.seeds is None else ["point", "seed", *headings]
        for path, names in self._tables.items():
            with replacing(path) as partial:
                _write_rows(partial, "w", [[cell(x) for x in (*where, "steps", *names)]])
                for run in sorted(records):
                    timeline = job.timeline_of(run)
                    rows = (
                        timeline.metric_rows
                        if "episode_return" in names
                        else timeline.evaluation_rows
                    )
                    cells = self._cells(RunInfo(job, run), rows(records[run]), names)
                    _write_rows(partial, "a", cells)

    def write(self, run: RunInfo, rows: Sequence[Row]) -> None:
        for path, names in self._tables.items():
            own = [row for row in rows if ("eval_return" in row) == ("eval_return" in names)]
            self._waiting[path] += self._cells(run, own, names)

    def flush(self) -> None:
        for path, rows in self._waiting.items():
            if rows:
                _write_rows(path, "a", rows)
                rows.clear()

    def _cells(self, run: RunInfo, rows: Iterable[Row], names: Sequence[str]) -> list[list[Any]]:
        label = [cell(run.label.get(name, "")) for name in self._swept]
        where = [run.point, run.seed, *label] if run.in_sweep else []
        return [[*where, row["steps"], *(str(row.get(x, "nan")) for x in names)] for row in rows]


def _write_rows(path: Path, mode: str, rows: Iterable[Sequence[Any]]) -> None:
    with path.open(mode, encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)


class TensorBoard(Logger):
    """An event file for each run, in place of its earlier one.

    None is held open, as there can be thousands.
    """

    def __init__(self, folder: Path, job: Job) -> None:
        self._folder, self._name = folder, f"events.out.tfevents.{int(time.time())}.purerl"
        # By number, as a point's label can be spelt another way when it is resumed.
        ours = r"(point[0-9]+(_[^/]*)?/seed[0-9]+/)" * (job.seeds is not None)
        for file in list(folder.rglob("events.out.tfevents.*.purerl")):
            if re.fullmatch(ours + r"[^/]+", file.relative_to(folder).as_posix()):
                file.unlink()
                with contextlib.suppress(OSError):  # unless it holds more
                    os.removedirs(file.parent)

    def write(self, run: RunInfo, rows: Sequence[Row]) -> None:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        folder = self._folder
        if run.in_sweep:
            label = re.sub(r"[^\w.=,+-]+", "_", label_text(run.label).replace(", ", ","))[:60]
            folder = folder / f"point{run.point}_{label}".rstrip("_.") / f"seed{run.seed}"
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / self._name).open("ab") as file:
            writer, now = RecordWriter(file), time.time()
            if file.tell() == 0:
                writer.write(Event(wall_time=now, file_version="brain.Event:2").SerializeToString())
            for row in rows:
                event = Event(wall_time=now, step=row["steps"])
                for name, value in row.items():
                    if name != "steps" and not math.isnan(value):
                        event.summary.value.add(tag=name, simple_value=value)
                writer.write(event.SerializeToString())
