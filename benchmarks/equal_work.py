"""Steps per second beside Rejax at equal work, on whatever backend JAX has."""

import argparse
import statistics
import time

import jax
import numpy as np

from benchmarks.workloads import PROGRAMS, SELECTIONS, WORKLOADS


def timed(function, *args):
    start = time.perf_counter()
    result = jax.block_until_ready(function(*args))
    return result, time.perf_counter() - start


def prepare(function, args):
    """A function that runs once and gives steps per second, and the wait before it could run."""
    lowered, tracing = timed(jax.jit(function).lower, *args)
    compiled, compiling = timed(lowered.compile)
    timed(compiled, *args)

    def speed():
        (steps, _), seconds = timed(compiled, *args)
        return np.sum(np.asarray(steps), dtype=np.int64) / seconds

    return speed, f"{tracing:.1f} + {compiling:.1f}"


def compare(work, pairs):
    (ours, our_wait), (peer, peer_wait) = (prepare(*side(work)) for side in PROGRAMS.values())
    speeds = np.array([(ours(), peer()) for _ in range(pairs)])
    ratios = speeds[:, 0] / speeds[:, 1]
    ratio = statistics.median(ratios)
    cells = [f"{float(f'{speed:.3g}'):,.0f}" for speed in np.median(speeds, 0)]
    cells += [f"{ratio:.2f} ({ratios.min():.2f} to {ratios.max():.2f})", our_wait, peer_wait]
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
