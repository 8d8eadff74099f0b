"""Kernel launches per iteration on an H100, counted on any machine. These are not timings.

Small runs on a GPU are bound by the number of kernels in a row. XLA can compile for a GPU that
is not there, given the `cuda` extra and JAX_PLATFORMS=cpu. It cannot autotune then, so a real
H100 may choose other matrix kernels.
"""

import argparse
import re
from collections import Counter

import jax
from jax.experimental import topologies

from benchmarks.reporting import print_header, print_row
from benchmarks.speed.workloads import PROGRAMS, WORKLOADS

ITERATIONS = 1_000  # enough to make the launches before the loop vanish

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


def tally(hlo):
    """Launches, waits of the host at conditionals, and loops whose length is unknown.

    Both sides of a conditional count in full, and a loop of unknown length counts once.
    """
    blocks = re.findall(r"^(ENTRY )?%(\S+) [^\n]*\{\n(.*?)^\}", hlo, re.MULTILINE | re.DOTALL)
    computations = {name: body.splitlines() for _, name, body in blocks}

    def cost(name):
        total = Counter()
        for line in computations[name]:
            opcode = re.search(r" = .*? ([a-z][a-z-]*)\(", line)[1]
            if opcode == "while":
                trips = re.search(r'"known_trip_count":\{"n":"(\d+)', line)
                body = cost(re.search(r"body=%([\w.-]+)", line)[1])
                total.update({what: n * int(trips[1] if trips else 1) for what, n in body.items()})
                total["open loops"] += trips is None
            elif opcode in ("conditional", "call"):
                total["waits"] += opcode == "conditional"
                callees = re.findall(r"(?:computations?|to_apply)=(\{.*?\}|\S+)", line)
                for callee in re.findall(r"%([\w.-]+)", " ".join(callees)):
                    total.update(cost(callee))
            elif opcode not in FREE and not opcode.endswith("-done"):
                total["launches"] += 1
        return total

    return cost(next(name for is_entry, name, _ in blocks if is_entry))


def main():
    default = ["ppo-small", "ppo-minatar", "ppo-odd", "dqn", "td3", "sac"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=default)
    print_header(
        "Workload", "purerl", "Rejax", "Times fewer", "Host waits, purerl", "Host waits, Rejax"
    )
    for name in parser.parse_args().workloads:
        work = WORKLOADS[name].but(iterations=ITERATIONS)
        ours, peer = (tally(optimized_hlo(*side(work))) for side in PROGRAMS.values())
        launches = [side["launches"] / ITERATIONS for side in (ours, peer)]
        cells = [f"{n:,.0f}" for n in launches] + [f"{launches[1] / launches[0]:.2f}"]
        for side in (ours, peer):
            open_loops = " and loops of unknown length" if side["open loops"] else ""
            cells.append(f"{side['waits'] / ITERATIONS:g}{open_loops}")
        print_row(name, *cells)


if __name__ == "__main__":
    main()
