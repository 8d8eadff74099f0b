"""The memory limits of Linux's control groups, which containers and Slurm jobs run in."""

import contextlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_MEMBERSHIPS, _MOUNT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")

# The files of the limit and of the use, and the statistic of the files' pages in that use.
_VERSION_1 = ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_cache", "total_shmem")
_VERSION_2 = ("memory.max", "memory.current", "file", "shmem")


def free_memory(own_use: int) -> Iterator[int]:
    """The bytes left under each limit: that of this process's group, and of each one above it."""
    for folder, (limit, *use) in _groups():
        with contextlib.suppress(OSError, ValueError):  # no such group in sight, or "max"
            yield int((folder / limit).read_text()) - max(_used(folder, *use), own_use)


def _groups() -> Iterator[tuple[Path, tuple[str, str, str, str]]]:
    try:
        lines = _MEMBERSHIPS.read_text().splitlines()
    except OSError:
        lines = ["0::/", "1:memory:/"]
    for _, controllers, path in (line.split(":", 2) for line in lines):
        if controllers and "memory" not in controllers.split(","):
            continue
        # A container may show its own group at the top, whatever the path says.
        group = PurePosixPath(path.lstrip("/"))
        for level in (group, *group.parents):
            yield _MOUNT / controllers / level, _VERSION_1 if controllers else _VERSION_2


def _used(folder: Path, use: str, cached: str, shared: str) -> int:
    """By all its processes, apart from cached files, which the system drops when it needs room."""
    try:
        statistics = dict(
            line.split() for line in (folder / "memory.stat").read_text().splitlines()
        )
        droppable = int(statistics[cached]) - int(statistics.get(shared, 0))
        return int((folder / use).read_text()) - droppable
    except (OSError, ValueError, KeyError):
        return 0
