"""An estimate of a program's time on an H100, made on any machine. It is not a timing.

XLA can compile for a GPU that is not there, given the `cuda` extra and JAX_PLATFORMS=cpu. With
networks this small, a kernel takes a fixed time to start and then the time to move its bytes.
Arithmetic is left out, and XLA cannot autotune, so a real H100 may choose other matrix kernels.
"""

import math
import re
from collections import Counter
from dataclasses import dataclass

import jax
from jax.experimental import topologies

# The first two were fitted to timings of PPO on an H100. The third is a guess.
SECONDS = {"launches": 1.27e-6, "bytes": 1 / 2.8e12, "waits": 1e-5}

H100 = """
platform_name: "CUDA"
device_description_str: "NVIDIA H100 80GB HBM3"
runtime_version { major: 13 }
dnn_version_info { major: 9 minor: 22 }
gpu_device_info {
  cuda_compute_capability { major: 9 }
  core_count: 132  fpus_per_core: 128  clock_rate_ghz: 1.98
  threads_per_warp: 32  threads_per_block_limit: 1024  threads_per_core_limit: 2048
  registers_per_block_limit: 65536  registers_per_core_limit: 65536
  shared_memory_per_block: 49152  shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472  l2_cache_size: 52428800
  block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
  device_memory_size: 84825604096  memory_bandwidth: 3350000000000
}
"""

FREE = {"bitcast", "constant", "get-tuple-element", "opt-barrier", "parameter", "tuple"}


def optimized_hlo(function, args):
    gpu = topologies.get_topology_desc("h100", "cuda", target_config=H100, topology="1x1x1")
    there = jax.sharding.SingleDeviceSharding(gpu.devices[0])
    lowered = jax.jit(function, in_shardings=there, out_shardings=there).lower(
        *jax.eval_shape(lambda: args)
    )
    return lowered.compile({"xla_gpu_autotune_level": 0}).as_text()


@dataclass(frozen=True)
class Instruction:
    name: str
    opcode: str
    bytes: float
    operands: list[str]
    text: str

    @classmethod
    def of(cls, line):
        name, shape, opcode, operands = re.search(
            r"%(\S+) = (.*?[\]})]) ([a-z][a-z-]*)\(([^)]*)", line
        ).groups()
        arrays = re.findall(r"\b[a-z]+(\d*)\w*\[([\d,]*)\]", shape)
        size = sum(int(bits or 8) / 8 * _count(sizes) for bits, sizes in arrays)
        return cls(name, opcode, size, re.findall(r"%([\w.-]+)", operands), line)

    def called(self, *keys):
        lists = re.findall(rf"(?:{'|'.join(keys)})=(\{{.*?\}}|\S+)", self.text)
        return re.findall(r"%([\w.-]+)", " ".join(lists))


def _count(sizes):
    return math.prod(map(int, re.findall(r"\d+", sizes)))


class Estimate:
    """Of optimised HLO. Both sides of a branch count in full, and a loop of unknown length once."""

    def __init__(self, hlo):
        blocks = re.findall(r"^(ENTRY )?%(\S+) [^\n]*\{\n(.*?)^\}", hlo, re.MULTILINE | re.DOTALL)
        self._lines = {name: body.splitlines() for _, name, body in blocks}
        self.totals, self.by_source = Counter(), Counter()
        self._add(next(name for is_entry, name, _ in blocks if is_entry), 1)

    @property
    def seconds(self):
        return sum(self.totals[what] * each for what, each in SECONDS.items())

    def _instructions(self, computation):
        return {x.name: x for x in map(Instruction.of, self._lines[computation])}

    def _add(self, computation, times):
        scope = self._instructions(computation)
        for x in scope.values():
            if x.opcode in ("while", "conditional", "call"):
                trips = re.search(r'"known_trip_count":\{"n":"(\d+)', x.text)
                self.totals["waits"] += times * (x.opcode != "call" and not trips)
                for inner in x.called("body", "computations?", "to_apply"):
                    self._add(inner, times * int(trips[1] if trips else 1))
            elif not (x.opcode in FREE or x.opcode.endswith("-done") or "AllocateBuffer" in x.text):
                moved = self._moved(x, scope)
                self.totals.update(launches=times, bytes=times * moved)
                source = re.search(r'op_name="([^"]*)', x.text)
                name = "/".join(source[1].split("/")[-3:]) if source else x.opcode
                self.by_source[name] += times * (SECONDS["launches"] + moved * SECONDS["bytes"])

    def _moved(self, kernel, scope):
        if not kernel.opcode.startswith("fusion"):
            return kernel.bytes + sum(scope[name].bytes for name in set(kernel.operands))
        fused = self._instructions(*kernel.called("calls"))
        inputs = (x for x in fused.values() if x.opcode == "parameter")
        root = next(x for x in fused.values() if x.text.lstrip().startswith("ROOT"))
        return sum(_read(x, fused) for x in inputs) + _written(root, fused)


def _read(array, fused):
    """A slice reads only its part, and a write in place none. Scattered rows are 32 bytes each."""
    parts = scattered = 0
    for user in (x for x in fused.values() if array.name in x.operands):
        if array.name in user.operands[1:]:
            return array.bytes
        if user.opcode == "bitcast":
            parts += _read(user, fused)
        elif user.opcode.endswith("slice") and "update" not in user.opcode:
            parts += user.bytes
        elif user.opcode == "gather":
            row = _count(re.search(r"slice_sizes=\{(.*?)\}", user.text)[1])
            rows = _count(re.search(r"\[(.*?)\]", user.text)[1]) / row
            scattered += max(user.bytes, 32 * rows)
        elif user.opcode not in ("dynamic-update-slice", "scatter"):
            return array.bytes
    return min(parts, array.bytes) + scattered


def _written(result, fused):
    operands = [fused[name] for name in result.operands]
    if result.opcode in ("tuple", "bitcast"):
        return sum(_written(x, fused) for x in operands)
    if result.opcode == "scatter":
        return 2 * operands[-1].bytes
    return operands[1].bytes if result.opcode == "dynamic-update-slice" else result.bytes


def estimate(function, args):
    return Estimate(optimized_hlo(function, args))
