"""Seconds from starting Python to a trained ppo-small, with an empty and a filled compile cache."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time

from benchmarks.reporting import print_header, print_row, with_range

TRAIN = """
import jax
from benchmarks.workloads import PROGRAMS, WORKLOADS
train, args = PROGRAMS[{side!r}](WORKLOADS["ppo-small"].but(iterations={iterations}))
jax.block_until_ready(train(*args))
"""


def seconds(side, iterations, cache):
    code = TRAIN.format(side=side, iterations=iterations)
    cached = {"JAX_COMPILATION_CACHE_DIR": cache, "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", code], env={**os.environ, **cached}, check=True)
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--iterations", type=int, default=977, help="of 512 steps")
    parser.add_argument("--pairs", type=int, default=5)
    options = parser.parse_args()
    pairs = {"cold": [], "warm": []}
    for _ in range(options.pairs):
        with tempfile.TemporaryDirectory() as cache:
            for times in pairs.values():
                times.append([seconds(x, options.iterations, cache) for x in ("purerl", "rejax")])
    print_header("Cache", "purerl, s", "Rejax, s", "Ratio (range)")
    for cache, times in pairs.items():
        ours, peer = (statistics.median(side) for side in zip(*times, strict=True))
        print_row(cache, f"{ours:.1f}", f"{peer:.1f}", with_range([b / a for a, b in times]))


if __name__ == "__main__":
    main()
