"""Steps per second and compile times beside Rejax, on named workloads."""

import argparse
import statistics
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np

from benchmarks.reporting import print_header, print_row, rounded, timed, with_range
from benchmarks.speed.workloads import PROGRAMS, SELECTIONS, WORKLOADS


def measure(function, args):
    (steps, _), seconds = timed(function, *args)
    return np.sum(np.asarray(steps), dtype=np.int64), seconds


def first_calls(names):
    """Each side of each workload, with the seconds that its first call took."""

    def first_call(side):
        return side, timed(side[0], *side[1])[1]

    sides = [program(WORKLOADS[name]) for name in names for program in PROGRAMS.values()]
    # Beside an accelerator the host has cores to spare, so there they compile side by side.
    with ThreadPoolExecutor(1 if jax.default_backend() == "cpu" else 8) as threads:
        called = list(threads.map(first_call, sides))
    return zip(called[::2], called[1::2], strict=True)


def compare(called, pairs):
    runs = np.array([[measure(*side) for side, _ in called] for _ in range(pairs)])
    speeds, seconds = runs[..., 0] / runs[..., 1], np.median(runs[..., 1], 0)
    ratios = speeds[:, 0] / speeds[:, 1]
    ratio = statistics.median(ratios)
    cells = [rounded(speed) for speed in np.median(speeds, 0)]
    cells += [with_range(ratios)]
    cells += [f"{first - later:.1f}" for (_, first), later in zip(called, seconds, strict=True)]
    return ratio, cells


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"from {', '.join(WORKLOADS)}")
    parser.add_argument("--pairs", type=int, default=5, help="timed runs of each side, in turn")
    options = parser.parse_args()
    names = options.workloads or SELECTIONS["cpu" if jax.default_backend() == "cpu" else "gpu"]

    print(f"{jax.devices()[0].device_kind}, jax {jax.__version__}\n")
    print_header(
        "Workload",
        *(f"{side}, steps/s" for side in ("purerl", "Rejax")),
        "Ratio (range)",
        *(f"{side}, trace and compile, s" for side in ("purerl", "Rejax")),
    )
    ratios = {}
    for name, called in zip(names, first_calls(names), strict=True):
        ratios[name], cells = compare(called, options.pairs)
        print_row(name, *cells)
    ppo = [ratios.get(f"ppo-{name}") for name in ("small", "sweep", "wide", "minatar")]
    if all(ppo):
        print(f"\nGeometric mean of the four PPO workloads: {statistics.geometric_mean(ppo):.2f}")


if __name__ == "__main__":
    main()
