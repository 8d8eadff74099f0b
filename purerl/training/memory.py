"""How much memory is free, and what to lower when a run does not fit in it."""

import sys
from collections.abc import Sequence
from typing import Any

import psutil

from purerl.agents import Agent
from purerl.base.devices import present_devices
from purerl.base.jaxprs import all_equations
from purerl.base.pytrees import Tree, size_in_bytes
from purerl.errors import UsageError
from purerl.training import control_groups

SHARE_FOR_RESULTS = 0.25
"""Finished runs keep their replay buffers only if all of them fit in this much of the memory."""

# No compiler fuses these away, so their operands and result lie in memory together.
_PRODUCTS = ("dot_general", "conv_general_dilated", "dense_layer")


def free_on_host() -> int:
    """In bytes, within the limits of this process and of its container or job."""
    limits = [psutil.virtual_memory().available]
    if sys.platform == "linux":
        process = psutil.Process()
        usage = process.memory_info()
        for kind, used in ((psutil.RLIMIT_AS, usage.vms), (psutil.RLIMIT_DATA, usage.data)):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                limits.append(limit - used)
        limits += control_groups.free_memory(usage.rss)
    return max(min(limits), 0)


def free_on_each(devices: Sequence[Any]) -> int:
    """In bytes. CPU devices share the host's memory."""
    own = [device for device in devices if device in device.client.local_devices()]
    if own[0].platform == "cpu":
        return free_on_host() // len(own)
    # An allocator that reserves nothing ahead reports no limit.
    stats = [device.memory_stats() or {} for device in own]
    return min(x.get("bytes_limit", sys.maxsize) - x.get("bytes_in_use", 0) for x in stats)


def needed_by(compiled: Any) -> int:
    """The bytes that a compiled program takes on each device."""
    sizes = compiled.memory_analysis()
    held = sizes.argument_size_in_bytes + sizes.output_size_in_bytes - sizes.alias_size_in_bytes
    return held + sizes.temp_size_in_bytes


def least_needed(agent: Agent, state: Tree, iteration: Any = None) -> int:
    """A lower bound for one run that takes no compiling.

    It counts the state, one rollout, and the largest product in the jaxpr of an `iteration`.
    """
    largest = 0 if iteration is None else largest_product(iteration)
    beside_weights = max(largest - size_in_bytes(state.params), 0)
    return size_in_bytes(state) + max(_rollout_bytes(agent, state), beside_weights)


def check_fit(agent: Agent, state: Tree, iteration: Any = None) -> None:
    """Refuse a run that would not fit even if it were spread over all the devices."""
    if (needed := least_needed(agent, state, iteration)) > (free := _free_on_all()):
        raise too_large(agent, state, needed, free)


def check_free(needed: int, lower: str) -> None:
    """Refuse so many bytes, if there is no room for them, naming what to `lower`."""
    if needed > (free := _free_on_all()):
        raise refusal(needed, free, lower)


def _free_on_all() -> int:
    return free_on_each(devices := present_devices()) * len(devices)


def too_large(agent: Agent, state: Tree, needed: int, free: int) -> UsageError:
    settings = agent.settings
    batch = ["batch_size"] if "batch_size" in settings else ["num_envs", "rollout_length"]
    rollout = size_in_bytes(state.episodes) + _rollout_bytes(agent, state)
    causes = [
        (size_in_bytes(state.experience), ["buffer_size"]),
        (size_in_bytes(state.learning), ["torso" if settings["torso"] else "hidden_sizes"]),
        (rollout, ["num_envs", "rollout_length"]),
        (needed - 2 * least_needed(agent, state), batch),
    ]
    lower = " or ".join(f"{name}={settings[name]}" for name in max(causes)[1] if name in settings)
    return refusal(needed, free, lower)


def refusal(needed: int, free: int, lower: str) -> UsageError:
    return UsageError(
        f"one run needs {in_units(needed)} of memory, and {in_units(free)} is free; lower {lower}"
    )


def _rollout_bytes(agent: Agent, state: Tree) -> int:
    length = state.budget.steps_per_iteration // agent.shared.num_envs
    return length * size_in_bytes(state.episodes.obs)


def largest_product(jaxpr: Any) -> int:
    """In bytes, with its operands. A dense layer's second result, its slope, need not be stored."""
    products = (x for x in all_equations(jaxpr) if x.primitive.name in _PRODUCTS)
    return max(
        (size_in_bytes([v.aval for v in (*x.invars, x.outvars[0])]) for x in products), default=0
    )


def in_units(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"
