"""The headline: speed beside Rejax at equal work, on workloads that are drawn from a seed."""

import argparse
import functools
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

import jax
import numpy as np

from benchmarks.reporting import print_header, print_row, rounded, summary, timed
from benchmarks.speed.draws import FAMILIES, drawn
from benchmarks.speed.workloads import purerl_program, purerl_under_jit, rejax_program

CALLS = {
    "plain": purerl_program,
    "jit": purerl_under_jit,
    "bfloat16": lambda work: purerl_under_jit(work.but(compute_dtype="bfloat16")),
}


@functools.cache
def sides(work, calls):
    """Rejax's program and ours, compiled. Only a plain call has to run for that."""

    def compiled(function, args):
        if hasattr(function, "lower"):
            return function.lower(*args).compile(), args
        timed(function, *args)
        return function, args

    return [compiled(*side(work)) for side in (rejax_program, *map(CALLS.get, calls))]


def prepare(work, calls):
    sides(work, calls)
    return f"{jax.devices()[0].device_kind}, jax {jax.__version__}"


def compare(work, calls, rounds):
    """Rejax's steps per second, and the median ratio to that of each way to call purerl."""

    def speed(function, args):
        (steps, _), seconds = timed(function, *args)
        return np.sum(np.asarray(steps), dtype=np.int64) / seconds

    speeds = np.array([[speed(*x) for x in sides(work, calls)] for _ in range(1 + rounds)])[1:]
    return np.median(speeds[:, 0]), np.median(speeds[:, 1:] / speeds[:, :1], 0)


def comparisons(workloads, calls, rounds, together):
    """Each workload has a process. Several compile side by side, and then each is timed alone."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # they share a GPU's memory
    for first in range(0, len(workloads), together):
        spawning = multiprocessing.get_context("spawn")
        wave = [(x, ProcessPoolExecutor(1, spawning)) for x in workloads[first : first + together]]
        devices = [process.submit(prepare, work, calls) for work, process in wave]
        (device,) = {x.result() for x in devices}
        for work, process in wave:
            with process:
                result = process.submit(compare, work, calls, rounds).result()
            yield device, work, *result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("agent", choices=FAMILIES)
    parser.add_argument("--seed", type=int, required=True, help="that the workloads are drawn from")
    parser.add_argument("--draws", type=int, default=16)
    parser.add_argument("--rounds", type=int, default=3, help="timed runs of each side, in turn")
    parser.add_argument("--large", action="store_true", help="sizes that fill a GPU")
    parser.add_argument("--calls", nargs="+", choices=CALLS, default=["plain", "jit"])
    parser.add_argument("--iterations", type=int, help="by default, half a second of a CPU's")
    parser.add_argument("--together", type=int, default=os.cpu_count(), help="that compile at once")
    options = parser.parse_args()

    workloads = drawn(options.agent, options.seed, options.draws, options.large)
    workloads = [x.but(iterations=options.iterations or x.iterations) for x in workloads]
    print_header("Workload", "Rejax, steps/s", *(f"Ratio, {call}" for call in options.calls))
    rows = []
    for row in comparisons(workloads, tuple(options.calls), options.rounds, options.together):
        device, work, peer, ours = row
        rows.append(ours)
        print_row(str(work), rounded(peer), *(f"{ratio:.2f}" for ratio in ours))
    for call, column in zip(options.calls, np.transpose(rows), strict=True):
        print(f"\n{device}, {call}: {summary(column)}")


if __name__ == "__main__":
    main()
