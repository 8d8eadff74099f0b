"""How much memory is free, and what to lower when a run does not fit in it."""

import contextlib
import sys
from pathlib import Path
from typing import Any

import psutil

from purerl.errors import UsageError
from purerl.experiments.devices import Devices
from purerl.experiments.job import Point
from purerl.loop import State
from purerl.pytrees import size_in_bytes

SHARE_FOR_RESULTS = 0.25
"""Finished runs keep their replay buffers only if all of them fit in this much of the memory."""


def free_on_host() -> int:
    """In bytes, within a container's limit and this process's own."""
    limits = [psutil.virtual_memory().available]
    if sys.platform == "linux":
        process = psutil.Process()
        usage = process.memory_info()
        for kind, used in ((psutil.RLIMIT_AS, usage.vms), (psutil.RLIMIT_DATA, usage.data)):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                limits.append(limit - used)
        with contextlib.suppress(OSError, ValueError):  # no control group, or "max"
            limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()) - usage.rss)
    return max(min(limits), 0)


def free_on_each(devices: Devices) -> int:
    """In bytes. CPU devices share the host's memory."""
    own = [device for device in devices if device in device.client.local_devices()]
    if own[0].platform == "cpu":
        return free_on_host() // len(own)
    return min(x["bytes_limit"] - x["bytes_in_use"] for x in (d.memory_stats() for d in own))


def needed_by(compiled: Any) -> int:
    """The bytes that a compiled program takes on each device."""
    sizes = compiled.memory_analysis()
    held = sizes.argument_size_in_bytes + sizes.output_size_in_bytes - sizes.alias_size_in_bytes
    return held + sizes.temp_size_in_bytes


def least_needed(point: Point, state: State) -> int:
    """A lower bound for one run that takes no compiling: its state and one rollout."""
    return size_in_bytes(state) + _rollout_bytes(point, state)


def too_large(point: Point, state: State, needed: int, free: int) -> UsageError:
    settings = point.agent.settings
    batch = ["batch_size"] if "batch_size" in settings else ["num_envs", "rollout_length"]
    rollout = size_in_bytes(state.episodes) + _rollout_bytes(point, state)
    causes = [
        (size_in_bytes(state.experience), ["buffer_size"]),
        (size_in_bytes(state.learning), ["torso" if settings["torso"] else "hidden_sizes"]),
        (rollout, ["num_envs", "rollout_length"]),
        (needed - 2 * least_needed(point, state), batch),
    ]
    lower = " or ".join(f"{name}={settings[name]}" for name in max(causes)[1] if name in settings)
    return refusal(needed, free, lower)


def refusal(needed: int, free: int, lower: str) -> UsageError:
    return UsageError(
        f"one run needs {in_units(needed)} of memory, and {in_units(free)} is free; lower {lower}"
    )


def _rollout_bytes(point: Point, state: State) -> int:
    length = point.budget.steps_per_iteration // point.agent.shared.num_envs
    return length * size_in_bytes(state.episodes.obs)


def in_units(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"
