"""A flat dict of arrays as an Orbax checkpoint, with an index of its files' checksums.

A folder gets its name, by a rename, only once it has been read back, and loses it before it is
deleted. So a reader, or a process that was killed, never meets half of one.
"""

import contextlib
import json
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from purerl.base.files import PARTIAL, flush, write_text
from purerl.errors import UsageError
from purerl.jobs.records import Record

INDEX = "index.json"
_SUCCESS = "commit_success.txt"
_OWN_PROCESS = "ocdbt.process_0"


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray], **about: Any) -> None:
    """`about` goes in the index."""
    stored = {name: array for name, array in arrays.items() if array.size}
    partial = path.with_name(path.name + PARTIAL)
    remove_unfinished(path.parent, re.escape(path.name))
    try:
        with _under_plain_name(path.parent) as parent:
            _checkpointer().save(parent / partial.name, stored)
        # Orbax notes the absolute path here, which has no place in a folder that gets shared.
        (partial / _SUCCESS).write_bytes(b"")
        _check_reads_back(partial, stored)
        files = sorted(file for file in partial.rglob("*") if file.is_file())
        checksums = {file.relative_to(partial).as_posix(): _checksum(file) for file in files}
        write_text(partial / INDEX, json.dumps({**about, "crc32": checksums}))
        partial.rename(path)
        flush(path.parent)
    finally:
        remove_unfinished(path.parent, re.escape(path.name))


def _check_reads_back(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    def bits(array: np.ndarray) -> Any:
        return (
            array.shape,
            array.dtype,
            zlib.crc32(np.ascontiguousarray(array).reshape(-1).view("u1").data),
        )

    try:
        found = _restore(path)
    except Exception as error:  # TensorStore and Orbax raise all kinds
        raise OSError(f"a new checkpoint cannot be read back: {_first_line(error)}") from error
    if any(name not in found or bits(found[name]) != bits(x) for name, x in arrays.items()):
        raise OSError("a new checkpoint does not read back as it was written")


def read_arrays(path: Path) -> Record:
    try:
        for name, checksum in read_index(path, crc32=dict)["crc32"].items():
            if _checksum(path / name) != checksum:
                raise ValueError(f"{name} is not what was written")
        arrays = _restore(path)
        path.stat()  # it was not deleted while it was being read
    except UsageError:
        raise
    except Exception as error:
        raise _damaged(path, _first_line(error)) from None
    return arrays


def read_index(path: Path, **kinds: type) -> dict[str, Any]:
    try:
        index = json.loads((path / INDEX).read_text(encoding="utf-8"))
        return {name: kind(index[name]) for name, kind in kinds.items()}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise _damaged(path, f"cannot read its {INDEX}: {error!r}") from None


def is_ours(path: Path) -> bool:
    """Also if it is damaged. Orbax's own marker of success is never empty."""
    try:
        return (path / _SUCCESS).stat().st_size == 0
    except OSError:
        return (path / INDEX).exists() and (path / "_METADATA").exists()


def remove_arrays(path: Path) -> None:
    """What the user has put in the folder stays, under a name that ends in ".kept"."""
    ours = {INDEX, *read_index(path, crc32=dict)["crc32"]}
    for file in [x for x in path.rglob("*") if not x.is_dir()]:
        if (name := file.relative_to(path).as_posix()) not in ours:
            kept = path.with_name(path.name + ".kept") / name
            kept.parent.mkdir(parents=True, exist_ok=True)
            file.rename(kept)
    remove_unfinished(path.parent, re.escape(path.name))
    shutil.rmtree(path.rename(path.with_name(path.name + PARTIAL)))


def remove_unfinished(parent: Path, names: str) -> None:
    """The remains of writing or deleting the folders whose names match this pattern."""
    pattern = re.compile(rf"({names}){re.escape(PARTIAL)}(\.orbax-checkpoint-tmp.*)?")
    for path in parent.glob("*"):
        if pattern.fullmatch(path.name):
            shutil.rmtree(path, ignore_errors=True)


def _restore(path: Path) -> Record:
    if (path / "manifest.ocdbt").exists() or not (path / _OWN_PROCESS).is_dir():
        with _under_plain_name(path) as plain:
            return _checkpointer().restore(plain)
    # Under a name with brackets, 0.1.2 left out Orbax's last step, which only lists the arrays.
    with tempfile.TemporaryDirectory() as joined:
        for part in (*(path / _OWN_PROCESS).iterdir(), *path.glob("_*")):
            (Path(joined) / part.name).symlink_to(part.absolute())
        return _checkpointer().restore(Path(joined))


@contextlib.contextmanager
def _under_plain_name(folder: Path) -> Iterator[Path]:
    """Orbax takes brackets in a path for a pattern, and a backslash for a slash."""
    folder = folder.absolute()
    if re.fullmatch(r"[\w/:.,=+ -]*", folder.as_posix(), re.ASCII):
        yield folder
        return
    with tempfile.TemporaryDirectory() as place:
        (link := Path(place) / "folder").symlink_to(folder, target_is_directory=True)
        yield link


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(2**24):
            checksum = zlib.crc32(block, checksum)
    return checksum


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0][:200]


def _damaged(path: Path, cause: str) -> UsageError:
    return UsageError(f"the checkpoint {path} is damaged: {cause}")


def _checkpointer() -> Any:
    import orbax.checkpoint as ocp  # slow to import

    # The arrays are whole on this process, so it has no other to wait for.
    process = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=process, active_processes={process})
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)
