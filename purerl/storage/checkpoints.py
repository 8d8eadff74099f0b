"""Numbered checkpoints, each of some runs. A run's newest checkpoint is the one that counts."""

import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from purerl.errors import UsageError
from purerl.jobs.records import REPLAY, Record, row, without_replay
from purerl.storage.array_folders import (
    is_ours,
    read_arrays,
    read_index,
    remove_arrays,
    remove_unfinished,
    write_arrays,
)
from purerl.storage.growth import Growth, renumbered
from purerl.training import memory

_NUMBER = r"[0-9]{6,}"


class Checkpoints:
    def __init__(self, folder: Path, history: Sequence[Growth] = ()) -> None:
        self.path, self._history = folder / "checkpoints", history

    @property
    def last_number(self) -> int:
        return max((int(path.name) for path in self._newest_first()), default=0)

    def save(self, runs: Sequence[int], stacked: Record, width: int) -> None:
        self.path.mkdir(exist_ok=True)
        number = self.last_number + 1
        while (self.path / f"{number:06}").exists():  # the user's
            number += 1
        write_arrays(self.path / f"{number:06}", stacked, runs=list(runs), runs_per_device=width)
        self.prune()

    def prune(self) -> None:
        remove_unfinished(self.path, _NUMBER)
        for path, _, counted in list(self._in_use()):
            if not counted:
                remove_arrays(path)

    def runs(self, up_to: float = math.inf) -> set[int]:
        """Those whose newest checkpoint has a number up to this."""
        return {run for path, _, runs in self._in_use() if int(path.name) <= up_to for run in runs}

    def load(self, for_training: bool) -> tuple[dict[int, Record], dict[int, int]]:
        """Each run's record, and the number of runs that shared its device."""
        while True:
            before = self._newest_first()
            try:
                return self._load(for_training)
            except UsageError:
                if self._newest_first() == before:  # else a writer has just replaced one
                    raise

    def _load(self, for_training: bool) -> tuple[dict[int, Record], dict[int, int]]:
        records, widths = {}, {}
        room = memory.free_on_host() * memory.SHARE_FOR_RESULTS
        in_use = [entry for entry in self._in_use() if entry[2]]
        for path, index, counted in in_use:
            stacked = read_arrays(path)
            room -= sum(x.nbytes for name, x in stacked.items() if name.startswith(REPLAY))
            needed = for_training and not stacked["finished"].all()
            if room < 0 and len(in_use) > 1 and not needed:
                stacked = without_replay(stacked)
            for i, run in enumerate(index["runs"]):
                if run in counted:
                    records[run], widths[run] = row(stacked, i), index["runs_per_device"]
        return records, widths

    def _in_use(self) -> Iterator[tuple[Path, dict[str, Any], set[int]]]:
        """Each checkpoint, its index, and the runs for which it is the newest."""
        seen: set[int] = set()
        for path in self._newest_first():
            index = read_index(path, runs=list, runs_per_device=int)
            index["runs"] = renumbered(index["runs"], int(path.name), self._history)
            yield path, index, set(index["runs"]) - seen
            seen.update(index["runs"])

    def _newest_first(self) -> list[Path]:
        paths = [path for path in self.path.glob("*") if re.fullmatch(_NUMBER, path.name)]
        return sorted(filter(is_ours, paths), key=lambda path: -int(path.name))
