"""Steps per second beside Rejax at equal work, on whatever backend JAX has."""

import argparse
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np

from benchmarks.workloads import PROGRAMS, SELECTIONS, WORKLOADS


def timed(function, *args):
    start = time.perf_counter()
    result = jax.block_until_ready(function(*args))
    return result, time.perf_counter() - start


def speed(compiled, args):
    (steps, _), seconds = timed(compiled, *args)
    return np.sum(np.asarray(steps), dtype=np.int64) / seconds


def compare(work, pairs):
    programs = [side(work) for side in PROGRAMS.values()]
    traced = [timed(jax.jit(function).lower, *args) for function, args in programs]
    # Beside an accelerator the host has cores to spare, so both sides compile at once.
    with ThreadPoolExecutor(1 if jax.default_backend() == "cpu" else 2) as threads:
        compiled = list(threads.map(lambda lowered: timed(lowered[0].compile), traced))
    sides = [(program, args) for (program, _), (_, args) in zip(compiled, programs, strict=True)]
    speeds = np.array([[speed(*side) for side in sides] for _ in range(1 + pairs)])[1:]
    ratios = speeds[:, 0] / speeds[:, 1]
    ratio = statistics.median(ratios)
    cells = [f"{float(f'{speed:.3g}'):,.0f}" for speed in np.median(speeds, 0)]
    cells += [f"{ratio:.2f} ({ratios.min():.2f} to {ratios.max():.2f})"]
    cells += [f"{a[1]:.1f} + {b[1]:.1f}" for a, b in zip(traced, compiled, strict=True)]
    return ratio, cells


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"from {', '.join(WORKLOADS)}")
    parser.add_argument("--pairs", type=int, default=5, help="timed runs of each side, in turn")
    options = parser.parse_args()
    names = options.workloads or SELECTIONS["cpu" if jax.default_backend() == "cpu" else "gpu"]

    print(f"{jax.devices()[0].device_kind}, jax {jax.__version__}\n")
    print("| Workload | purerl, steps/s | Rejax, steps/s | Ratio (range) ", end="")
    print("| purerl, trace + compile, s | Rejax, trace + compile, s |\n|---|---|---|---|---|---|")
    ratios = {}
    for name in names:
        ratios[name], cells = compare(WORKLOADS[name], options.pairs)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    ppo = [ratios.get(f"ppo-{name}") for name in ("small", "sweep", "wide", "minatar")]
    if all(ppo):
        print(f"\nGeometric mean of the four PPO workloads: {statistics.geometric_mean(ppo):.2f}")


if __name__ == "__main__":
    main()
