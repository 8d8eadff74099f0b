"""Writing a run folder: whose it is, who may write to it, and what goes in it when."""

import contextlib
import json
import re
import shutil
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Self

import filelock
import numpy as np

from purerl.errors import UsageError
from purerl.experiments import manifest as manifests
from purerl.experiments.checkpoints import Checkpoints, write_arrays
from purerl.experiments.devices import Devices
from purerl.experiments.files import PARTIAL, write_text
from purerl.experiments.job import Job
from purerl.experiments.logfiles import CsvFiles, TensorBoard
from purerl.experiments.loggers import Logger, Logs
from purerl.experiments.records import Record, stack

_LOCK = ".lock"
_POLICY = ("state/learning/params/", "state/observation_normalizer/", "state/reward_normalizer/")


class StorageError(OSError):
    """A run folder could not be written. Its last checkpoint is still good."""


class RunFolder:
    """Nothing is written before `open`, so a call that is refused leaves no trace."""

    def __init__(self, job: Job, devices: Devices) -> None:
        assert job.options.out is not None
        self.job, self.path = job, Path(job.options.out).expanduser()
        self._manifest = manifests.manifest_of(job, devices)
        self._checkpoints = Checkpoints(self.path)
        # The system releases this kind of lock when its process dies.
        self._lock = filelock.FileLock(self.path / _LOCK, blocking=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._lock.release(force=True)

    def check_and_lock(self) -> None:
        """Refuse a folder that is another call's, or that another process is writing."""
        saved = self._checked_manifest()
        if saved is None:
            return
        if parts := manifests.unconfirmed_code(saved, self._manifest):
            warnings.warn(
                f"{self.path} is from other versions of purerl or its libraries, so your own code "
                f"({', '.join(parts)}) is taken to be unedited; if it is not, choose a new folder",
                stacklevel=1,
            )
        if not saved["finished"]:
            self._acquire()

    def finished(self) -> bool:
        return self._started() and manifests.read_manifest(self.path)["finished"]

    def saved(self) -> tuple[dict[int, Record], dict[int, int]]:
        finished = self.finished()
        records, widths = self._checkpoints.load(for_training=True)
        if finished:
            check_complete(self.path, records, self.job.run_count)
        return records, widths

    def open(self, metrics: Sequence[str], records: Mapping[int, Record]) -> list[Logger]:
        """Get ready to write. The logs are written anew, as far as the checkpoints go."""
        if not self._lock.is_locked:
            self._acquire()
            if self._checked_manifest() is not None:
                raise self._busy()
        self._metrics = metrics
        with self._writing():
            if not self._started():
                self._write_manifest(self._manifest)
            saved = manifests.read_manifest(self.path)
            if saved["versions"] != self._manifest["versions"]:
                self._write_manifest(manifests.upgraded(saved, self._manifest))
            if not (self.path / "config.toml").exists():
                text = manifests.config_text(self._manifest, self.job)
                write_text(self.path / "config.toml", text)
            loggers: list[Logger] = [self._csv_files(records)]
            if self.job.options.tensorboard:
                shutil.rmtree(self.path / "tensorboard", ignore_errors=True)
                loggers.append(TensorBoard(self.path / "tensorboard", self._writing))
                Logs(self.job, loggers[1:]).write(records, since=0)
        return loggers

    def save(self, runs: Sequence[int], stacked: Record, width: int) -> None:
        with self._writing():
            self._checkpoints.save(runs, stacked, width)

    def finish(self, records: Mapping[int, Record]) -> None:
        with self._writing():
            self._checkpoints.prune()
            write_arrays(self.path / "policy", self._policies(records))
            self._csv_files(records)  # in the order of the runs, however their chunks fell
            self._write_manifest({**manifests.read_manifest(self.path), "finished": True})

    def _policies(self, records: Mapping[int, Record]) -> Record:
        def policy(run: int) -> Record:
            parts = ((name, x) for name, x in records[run].items() if name.startswith(_POLICY))
            return {re.sub("^state/(learning/)?", "", name): x for name, x in parts}

        if self.job.seeds is None:
            return policy(0)
        return {
            f"group{i}/{name}": array
            for i, runs in enumerate(self.job.groups())
            for name, array in {**stack([policy(x) for x in runs]), "runs": np.array(runs)}.items()
        }

    def _csv_files(self, records: Mapping[int, Record]) -> CsvFiles:
        return CsvFiles(self.path, self.job, self._metrics, records, self._writing)

    def _write_manifest(self, manifest: manifests.Manifest) -> None:
        write_text(self.path / manifests.NAME, json.dumps(manifest, indent=1) + "\n")

    def _started(self) -> bool:
        return (self.path / manifests.NAME).exists()

    def _checked_manifest(self) -> manifests.Manifest | None:
        if not self._started():
            if self.path.exists() and not self.path.is_dir():
                raise UsageError(f"out must be a folder, and {self.path} is a file")
            ours = (_LOCK, manifests.NAME + PARTIAL)
            if others := sorted(x.name for x in self.path.glob("*") if x.name not in ours):
                raise UsageError(
                    f"{self.path} is not a run folder, and holds other things, such as "
                    f"{others[0]!r}; choose a new or empty folder"
                )
            return None
        saved = manifests.read_manifest(self.path)
        if difference := manifests.first_difference(saved, self._manifest):
            raise UsageError(
                f"{self.path} holds a different run: {difference}; choose another folder"
            )
        return saved

    def _acquire(self) -> None:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
        except filelock.Timeout:
            raise self._busy() from None
        except OSError as error:
            raise UsageError(f"cannot write to {self.path}: {error.strerror}") from None

    def _busy(self) -> UsageError:
        return UsageError(f"another process is writing to {self.path}; `load` can still read it")

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except (StorageError, UsageError):
            raise
        except (OSError, ValueError) as error:  # TensorStore reports a failed write as a ValueError
            named = re.search(r"\[OS error \d+: (?:[A-Z]+ )?([^\]]*)", str(error))
            cause = named[1] if named else getattr(error, "strerror", None) or str(error)
            raise StorageError(
                f"cannot write to {self.path}: {cause}. If the disk is full, free some space: "
                "the last checkpoint is kept, and the same call resumes from it"
            ) from error


def check_complete(folder: Path, records: Mapping[int, Record], runs: int) -> None:
    if lost := [run for run in range(runs) if not records.get(run, {}).get("finished")]:
        raise UsageError(f"{folder} is damaged: the last checkpoint of run {lost[0]} is missing")
