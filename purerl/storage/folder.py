"""Writing a run folder: whose it is, who may write to it, and what goes in it when."""

import contextlib
import json
import re
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Self

import numpy as np

from purerl.base.devices import Devices
from purerl.base.files import PARTIAL, write_text
from purerl.errors import UsageError
from purerl.jobs.job import Job
from purerl.jobs.records import Record, stack
from purerl.reports.loggers import Logger, Logs
from purerl.storage import growth
from purerl.storage import manifest as manifests
from purerl.storage.array_folders import is_ours, remove_arrays, write_arrays
from purerl.storage.checkpoints import Checkpoints
from purerl.storage.claims import LOCK, Claim, busy
from purerl.storage.comparing import first_difference, warn_of_unconfirmed_code
from purerl.storage.growth import Growth
from purerl.storage.logfiles import CsvFiles, TensorBoard

SUMMARIES = ("summary.csv", "summary.md", "summary.tex", "aggregate.csv", "plot.png", "plot.pdf")
"""What the command leaves in a finished sweep's folder."""
_POLICY = ("state/learning/params/", "state/observation_normalizer/", "state/reward_normalizer/")


class StorageError(OSError):
    """A run folder could not be written. Its last checkpoint is still good."""


class RunFolder:
    """Nothing is written before `open`, so a call that is refused leaves no trace.

    `records` has each run as it was last saved. The driver keeps it so.
    """

    def __init__(self, job: Job, devices: Devices) -> None:
        assert job.options.out is not None
        self.job, self._named = job, Path(job.options.out)
        self.records: dict[int, Record] = {}
        self.widths: dict[int, int] = {}
        self.lacks_live_runs = False  # since they had to be given a new folder
        self._manifest = manifests.manifest_of(job, devices)
        self._claim: Claim | None = None
        self._live: Mapping[int, Record] = {}
        self._history: list[Growth] = []
        self._grows = False  # with this call, which the manifest on the disk does not show yet

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._claim is not None:
            self._named = self.location
            self._claim.release()
            self._claim = None

    @property
    def location(self) -> Path:
        return self._named if self._claim is None else self._claim.location

    def check_and_lock(self) -> None:
        """Refuse a folder that is another call's, or that another process is writing."""
        saved = self._checked_manifest()
        if saved is not None:
            warn_of_unconfirmed_code(self._named, saved, self._same_part["points"])
            if self._grows or not saved["finished"]:
                self._claim = Claim(self._named)

    def read(self) -> bool:
        """Fill `records` and `widths`, and say whether all the work is done."""
        saved = self._checked_manifest() if self._started() else None
        finished = saved is not None and saved["finished"] and not self._grows
        self.records, self.widths = Checkpoints(self._named, self._history).load(for_training=True)
        if finished:
            check_complete(self._named, self.records, self.job.run_count)
        return finished

    def finished_before_growth(self) -> set[int]:
        last = self._history[-1]["last_checkpoint"] if self._history else 0
        earlier = Checkpoints(self._named, self._history).runs(up_to=last)
        return {run for run in earlier if self.records[run]["finished"]}

    def open(self, metrics: Sequence[str]) -> str:
        """Get ready to write. Returns text that tells this folder from any other, ever."""
        if self._claim is None:
            self._claim = Claim(self._named)
            if self._checked_manifest() is not None:
                raise busy(self._named)
        self._metrics = metrics
        try:
            (self._begin if self._claim.holds else self._move_on)()
            return f"{self._named} {self._born}"
        except OSError as error:
            raise self._failure(error) from error

    def log(self, live: Mapping[int, Record], since: int) -> None:
        """The rows that the live runs have gained after the iteration `since`."""
        self._live = live
        self._write(lambda: self._logs.write(live, since), again=False)

    def save(self, runs: Sequence[int], stacked: Record, width: int) -> None:
        self._write(lambda: self._checkpoints.save(runs, stacked, width))
        self.widths |= dict.fromkeys(runs, width)
        self.lacks_live_runs &= not self._live.keys() <= set(runs)

    def finish(self) -> None:
        def write() -> None:
            self._checkpoints.prune()
            self._save_missing(self.records)
            self._write_policies()
            self._csv_files(self.records)  # in the order of the runs, however their chunks fell
            self._write_manifest({**manifests.read_manifest(self._path), "finished": True})

        self._live = {}
        self._write(write)

    @property
    def _path(self) -> Path:
        assert self._claim is not None
        return self._claim.path

    @property
    def _checkpoints(self) -> Checkpoints:
        return Checkpoints(self._path, self._history)

    def _begin(self) -> None:
        """The manifest and the config if they are new, and the logs as far as the runs go."""
        path, records = self._path, {**self.records, **self._live}
        if not (path / manifests.NAME).exists():
            self._write_manifest(self._manifest)
        if self._grows:
            self._grow()
        saved = manifests.read_manifest(path)
        if saved["versions"] != self._manifest["versions"]:
            self._write_manifest(manifests.upgraded(saved, self._manifest))
        if not (path / "config.toml").exists():
            write_text(path / "config.toml", manifests.config_text(self._manifest, self.job))
        # The config is written once, so its time tells this folder from any other.
        self._born = (path / "config.toml").stat().st_mtime_ns
        loggers: list[Logger] = [self._csv_files(records)]
        if self.job.options.tensorboard:
            loggers.append(TensorBoard(path / "tensorboard", self.job))
            Logs(self.job, loggers[1:]).write(records, since=0)
        self._logs = Logs(self.job, loggers)

    def _grow(self) -> None:
        """The manifest comes last. Until then the folder is the smaller sweep's, and whole."""
        path, saved = self._path, manifests.read_manifest(self._path)
        runs = len(saved["points"]) * saved["call"]["seeds"]
        for old in (path / name for name in SUMMARIES):
            if old.is_file() and not (kept := old.with_stem(f"{old.stem}-{runs}-runs")).exists():
                old.rename(kept)
        write_text(path / "config.toml", manifests.config_text(self._manifest, self.job))
        grown = {"purerl_format": manifests.GROWN_FORMAT, "grown": self._history}
        self._write_manifest(self._manifest | grown)
        self._grows = False

    def _write(self, action: Callable[[], None], again: bool = True) -> None:
        """If the folder has gone meanwhile, do it `again` in a new one."""
        try:
            try:
                if self._is_there():
                    action()
            except (OSError, ValueError):
                if self._is_there():
                    raise
            if not self._is_there():
                self._move_on()
                if again:
                    action()
        except (OSError, ValueError) as error:  # TensorStore reports a failed write as a ValueError
            raise self._failure(error) from error

    def _is_there(self) -> bool:
        assert self._claim is not None
        with contextlib.suppress(OSError, UsageError):  # if only the lock has gone, take it again
            unlocked = not (self._path / LOCK).exists()
            if unlocked and (self._path / "config.toml").stat().st_mtime_ns == self._born:
                self._claim.renew()
        return self._claim.holds and (self._path / manifests.NAME).exists()

    def _move_on(self) -> None:
        """To a new folder, as another job may have taken the name of the one that has gone."""
        assert self._claim is not None
        lost, self._claim = self._claim, Claim.beside(self._named)
        lost.release()
        self._history, self._grows = [], False
        print(
            f"{self._named} has been deleted or taken; this run goes on in {self.location}",
            file=sys.stderr,
        )
        self._begin()
        self._save_missing(
            [x for x, record in self.records.items() if record["finished"] or x not in self._live]
        )
        self.lacks_live_runs = True

    def _save_missing(self, runs: Collection[int]) -> None:
        checkpoints = self._checkpoints
        missing = set(runs) - checkpoints.runs()
        for group in self.job.groups() if missing else ():
            alike: dict[object, list[int]] = {}
            for run in filter(missing.__contains__, group):
                alike.setdefault((self.widths[run], frozenset(self.records[run])), []).append(run)
            for runs in alike.values():
                checkpoints.save(runs, stack([self.records[x] for x in runs]), self.widths[runs[0]])

    def _write_policies(self) -> None:
        def policy(run: int) -> Record:
            parts = ((name, x) for name, x in self.records[run].items() if name.startswith(_POLICY))
            return {re.sub("^state/(learning/)?", "", name): x for name, x in parts}

        if self.job.seeds is None:
            arrays = policy(0)
        else:
            arrays = {
                f"group{i}/{name}": array
                for i, runs in enumerate(self.job.groups())
                for name, array in {**stack([*map(policy, runs)]), "runs": np.array(runs)}.items()
            }
        path = self._path / "policy"
        while path.exists() and not is_ours(path):
            path = path.with_name(f"final-{path.name}")  # that name is the user's
        if path.exists():
            remove_arrays(path)
        write_arrays(path, arrays)

    def _csv_files(self, records: Mapping[int, Record]) -> CsvFiles:
        return CsvFiles(self._path, self.job, self._metrics, records)

    def _write_manifest(self, manifest: manifests.Manifest) -> None:
        write_text(self._path / manifests.NAME, json.dumps(manifest, indent=1) + "\n")

    def _started(self) -> bool:
        return (self._named / manifests.NAME).exists()

    def _checked_manifest(self) -> manifests.Manifest | None:
        path = self._named
        if not self._started():
            if path.exists() and not path.is_dir():
                raise UsageError(f"out must be a folder, and {path} is a file")
            ours = (LOCK, manifests.NAME + PARTIAL)
            if others := sorted(x.name for x in path.glob("*") if x.name not in ours):
                raise UsageError(
                    f"{path} is not a run folder, and holds other things, such as "
                    f"{others[0]!r}; choose a new or empty folder"
                )
            return None
        saved = manifests.read_manifest(path)
        new, self._history = self._manifest, saved.get("grown", [])
        places = growth.places_in(saved, new)
        self._grows = places is not None
        self._same_part = new if places is None else growth.old_part(saved, new, places)
        if difference := first_difference(saved, self._same_part):
            advice = growth.advice(path, saved, new)
            raise UsageError(f"{path} holds a different run: {difference}; {advice}")
        if places is not None:
            seeds, last = [x["call"]["seeds"] for x in (saved, new)], Checkpoints(path).last_number
            self._history.append({"last_checkpoint": last, "points": places, "seeds": seeds})
        return saved

    def _failure(self, error: Exception) -> StorageError:
        named = re.search(r"\[OS error \d+: (?:[A-Z]+ )?([^\]]*)", str(error))
        cause = named[1] if named else getattr(error, "strerror", None) or str(error)
        cause = cause.replace(str(self._path), str(self.location))
        advice = "Free some space: the" if re.search("space|quota|too large", cause) else "The"
        return StorageError(
            f"cannot write to {self.location}: {cause}. "
            f"{advice} last checkpoint is kept, and the same call resumes from it"
        )


def check_complete(folder: Path, records: Mapping[int, Record], runs: int) -> None:
    if lost := [run for run in range(runs) if not records.get(run, {}).get("finished")]:
        raise UsageError(f"{folder} is damaged: the last checkpoint of run {lost[0]} is missing")
