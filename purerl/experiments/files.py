"""Writing and deleting so that a reader, or a process that is killed, never meets half of it."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

PARTIAL = ".partial"


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to. Once it is on the disk, it takes the place of `path` in one step."""
    partial = path.with_name(path.name + PARTIAL)
    try:
        yield partial
        flush(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def remove(folder: Path) -> None:
    remove_partial(folder.parent)
    if folder.exists():
        shutil.rmtree(folder.rename(folder.with_name(folder.name + PARTIAL)))


def remove_partial(folder: Path) -> None:
    for path in folder.glob(f"*{PARTIAL}*"):
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)


def flush(path: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
