"""The headline: speed beside Rejax at equal work, on workloads that are drawn from a seed."""

import argparse

import jax
import numpy as np

from benchmarks.reporting import print_header, print_row, rounded, summary, timed
from benchmarks.speed.draws import FAMILIES, drawn
from benchmarks.speed.workloads import purerl_program, purerl_under_jit, rejax_program

CALLS = {"plain call": purerl_program, "inside jit": purerl_under_jit}


def compare(work, rounds):
    """Rejax's steps per second, and the median ratio to that of each way to call purerl."""

    def speed(function, args):
        (steps, _), seconds = timed(function, *args)
        return np.sum(np.asarray(steps), dtype=np.int64) / seconds

    sides = [side(work) for side in (rejax_program, *CALLS.values())]
    speeds = np.array([[speed(*side) for side in sides] for _ in range(1 + rounds)])[1:]
    jax.clear_caches()
    return np.median(speeds[:, 0]), np.median(speeds[:, 1:] / speeds[:, :1], 0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("agent", choices=FAMILIES)
    parser.add_argument("--seed", type=int, required=True, help="that the workloads are drawn from")
    parser.add_argument("--draws", type=int, default=16)
    parser.add_argument("--rounds", type=int, default=5, help="timed runs of each side, in turn")
    parser.add_argument("--large", action="store_true", help="sizes that fill a GPU")
    options = parser.parse_args()

    print(f"{jax.devices()[0].device_kind}, jax {jax.__version__}\n")
    print_header("Workload", "Rejax, steps/s", *(f"Ratio, {call}" for call in CALLS))
    ratios = []
    for work in drawn(options.agent, options.seed, options.draws, options.large):
        peer, ours = compare(work, options.rounds)
        ratios.append(ours)
        print_row(str(work), rounded(peer), *(f"{ratio:.2f}" for ratio in ours))
    for call, column in zip(CALLS, np.transpose(ratios), strict=True):
        print(f"\n{call.capitalize()}: {summary(column)}")


if __name__ == "__main__":
    main()
