"""Writing and deleting so that a reader, or a process that is killed, never meets half of it."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path

PARTIAL = ".partial"


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="")


@contextlib.contextmanager
def replacing(path: Path, partial: Path | None = None) -> Iterator[Path]:
    """A path to write to. Once it is on the disk, it takes the place of `path` in one step."""
    partial = partial or path.with_name(path.name + PARTIAL)
    try:
        yield partial
        flush(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def saving(path: Path) -> Iterator[Path]:
    """`replacing` for a file that the user has named, among files of their own."""
    if path.exists() and not path.is_file():  # a pipe or a device holds nothing to lose
        yield path
        return
    path = path.resolve()
    with replacing(path, path.with_name(f".purerl-{secrets.token_hex(4)}{PARTIAL}")) as partial:
        yield partial
        if path.exists():
            shutil.copymode(path, partial)


def flush(path: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
