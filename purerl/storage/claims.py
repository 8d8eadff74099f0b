"""Holding a folder, so that no other process writes to it and this one writes to no other."""

import contextlib
import errno
import itertools
import os
from pathlib import Path
from typing import Self

import filelock

from purerl.errors import UsageError

LOCK = ".lock"
_NO_LOCKS = (errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOSYS)


class Claim:
    """`path` leads to the folder that was opened. On Linux it does so after a move, too."""

    def __init__(self, folder: Path) -> None:
        self.path = self._named = folder
        self._stack = contextlib.ExitStack()
        try:
            folder.mkdir(parents=True, exist_ok=True)
            if Path("/proc/self/fd").is_dir():
                self._stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
                self.path = Path(f"/proc/self/fd/{descriptor}")
            self._holding = self._stack.enter_context(contextlib.ExitStack())
            self.renew()
        except OSError as error:
            self.release()
            if isinstance(error, filelock.Timeout):
                raise busy(folder) from None
            raise UsageError(f"cannot write to {folder}: {error.strerror}") from None

    def renew(self) -> None:
        self._holding.close()
        self._holding.callback(_locked(self.path / LOCK).release, force=True)
        self._lock_file = (self.path / LOCK).stat()

    def release(self) -> None:
        self._stack.close()

    @classmethod
    def beside(cls, folder: Path) -> Self:
        """Of a new folder, whose name nobody else will be about to use."""
        for number in itertools.count(1):
            new = folder.with_name(f"{folder.name[:200]}-recovered" + f"-{number}" * (number > 1))
            with contextlib.suppress(FileExistsError):
                new.mkdir(parents=True)
                break
        return cls(new)

    @property
    def holds(self) -> bool:
        """False once the folder, or the lock in it, has been deleted or replaced."""
        try:
            return os.path.samestat((self.path / LOCK).stat(), self._lock_file)
        except (FileNotFoundError, NotADirectoryError):
            return False
        except OSError as error:
            return error.errno != errno.ESTALE

    @property
    def location(self) -> Path:
        """Where the folder is now, under its given name for as long as that leads to it."""
        with contextlib.suppress(OSError):
            if self._named.samefile(self.path):
                return self._named
        return self.path.resolve() if self.holds else self._named


def _locked(path: Path) -> filelock.BaseFileLock:
    """The system's lock, which goes with its process, or a marker file where there is none."""
    try:
        (lock := filelock.FileLock(path, blocking=False)).acquire()
        return lock
    except (OSError, NotImplementedError) as error:
        if isinstance(error, OSError) and error.errno not in _NO_LOCKS:
            raise
    with contextlib.suppress(FileNotFoundError):
        if not path.stat().st_size:  # the attempt above has left it; a marker names its process
            path.unlink()
    (marker := filelock.SoftFileLock(path, blocking=False)).acquire()
    return marker


def busy(folder: Path) -> UsageError:
    return UsageError(
        f"another process is writing to {folder}; `load` can still read it. If that process has "
        f"ended, as after a kill on a file system without locks, delete {folder / LOCK}"
    )
