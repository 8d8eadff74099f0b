"""Numbered Orbax checkpoints, each of some runs. A run's newest checkpoint is the one that counts.

A checkpoint gets its number, by a rename, only once it is whole, and loses it before it is
deleted. So a reader, or a process that was killed, never meets half of one.
"""

import json
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from purerl.errors import UsageError
from purerl.experiments.files import PARTIAL, flush, remove, remove_partial, write_text
from purerl.experiments.records import REPLAY, Record, row, without_replay
from purerl.loop import memory

_INDEX = "index.json"


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray], **about: Any) -> None:
    """An Orbax checkpoint of one flat dict, with an index of its files' checksums and `about`."""
    stored = {name: array for name, array in arrays.items() if array.size}
    partial = path.with_name(path.name + PARTIAL)
    remove(path)
    try:
        _checkpointer().save(partial.absolute(), stored)
        # Orbax notes the absolute path here, which has no place in a folder that gets shared.
        (partial / "commit_success.txt").write_bytes(b"")
        files = sorted(file for file in partial.rglob("*") if file.is_file())
        checksums = {file.relative_to(partial).as_posix(): _checksum(file) for file in files}
        write_text(partial / _INDEX, json.dumps({**about, "crc32": checksums}))
        partial.rename(path)
        flush(path.parent)
    finally:
        remove_partial(path.parent)


def _read_arrays(path: Path) -> Record:
    try:
        for name, checksum in _index(path)["crc32"].items():
            if _checksum(path / name) != checksum:
                raise ValueError(f"{name} is not what was written")
        arrays = _checkpointer().restore(path.absolute())
        path.stat()  # it was not deleted while it was being read
    except UsageError:
        raise
    except Exception as error:  # TensorStore and Orbax raise all kinds
        raise _damaged(path, str(error).partition("\n")[0][:200]) from None
    return arrays


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self.path = folder / "checkpoints"

    def save(self, runs: Sequence[int], stacked: Record, width: int) -> None:
        self.path.mkdir(exist_ok=True)
        number = max((int(path.name) for path in self._newest_first()), default=0) + 1
        write_arrays(self.path / f"{number:06}", stacked, runs=list(runs), runs_per_device=width)
        self.prune()

    def prune(self) -> None:
        remove_partial(self.path)
        for path, _, counted in list(self._in_use()):
            if not counted:
                remove(path)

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
            stacked = _read_arrays(path)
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
            index = _index(path)
            yield path, index, set(index["runs"]) - seen
            seen.update(index["runs"])

    def _newest_first(self) -> list[Path]:
        paths = [path for path in self.path.glob("*") if path.name.isdecimal()]
        return sorted(paths, key=lambda path: -int(path.name))


def _index(path: Path) -> dict[str, Any]:
    try:
        index = json.loads((path / _INDEX).read_text(encoding="utf-8"))
        kinds = {"runs": list, "runs_per_device": int, "crc32": dict}
        return {name: kind(index[name]) for name, kind in kinds.items()}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise _damaged(path, f"cannot read its {_INDEX}: {error!r}") from None


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(2**24):
            checksum = zlib.crc32(block, checksum)
    return checksum


def _damaged(path: Path, cause: str) -> UsageError:
    return UsageError(f"the checkpoint {path} is damaged: {cause}")


def _checkpointer() -> Any:
    import orbax.checkpoint as ocp  # slow to import

    # The arrays are whole on this process, so it has no other to wait for.
    process = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=process, active_processes={process})
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)
