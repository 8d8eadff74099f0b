"""Estimates of an H100's time beside Rejax's, on drawn PPO workloads. They are not timings."""

import argparse

from benchmarks.reporting import print_header, print_row, summary
from benchmarks.speed.draws import drawn
from benchmarks.speed.h100 import estimate
from benchmarks.speed.workloads import purerl_under_jit, rejax_program

ITERATIONS = 100  # enough to make what comes before the loop vanish


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("size", choices=["small", "large"])
    parser.add_argument("--seed", type=int, required=True, help="that the workloads are drawn from")
    parser.add_argument("--draws", type=int, default=16)
    parser.add_argument(
        "--profile", type=int, default=0, help="show so many of the dearest kernels"
    )
    options = parser.parse_args()
    dtypes = ["float32", "bfloat16"] if options.size == "large" else ["float32"]

    print_header(
        "Workload", "Launches", "Rejax's", "MB", "Rejax's", *(f"Ratio, {x}" for x in dtypes)
    )
    ratios = []
    for work in drawn("ppo", options.seed, options.draws, options.size == "large"):
        work = work.but(iterations=ITERATIONS)
        peer = estimate(*rejax_program(work))
        ours = [estimate(*purerl_under_jit(work.but(compute_dtype=x))) for x in dtypes]
        ratios.append([peer.seconds / x.seconds for x in ours])
        units = {"launches": ITERATIONS, "bytes": 1e6 * ITERATIONS}
        cells = [f"{x.totals[k] / n:,.0f}" for k, n in units.items() for x in (ours[0], peer)]
        print_row(str(work), *cells, *(f"{ratio:.2f}" for ratio in ratios[-1]))
        for source, seconds in ours[0].by_source.most_common(options.profile):
            print(f"    {seconds / ours[0].seconds:5.1%} {source}")
    for dtype, column in zip(dtypes, zip(*ratios, strict=True), strict=True):
        print(f"\nEstimated, {dtype}: {summary(column)}")


if __name__ == "__main__":
    main()
