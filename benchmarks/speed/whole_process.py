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
import time
import jax
from benchmarks.speed.workloads import PROGRAMS, WORKLOADS
train, args = PROGRAMS[{side!r}](WORKLOADS["ppo-small"].but(iterations={iterations}))
jax.block_until_ready(train(*args))
print(time.time())
"""


def seconds(side, iterations, cache):
    """Until the weights are trained, and until the process has gone."""
    code = TRAIN.format(side=side, iterations=iterations)
    cached = {"JAX_COMPILATION_CACHE_DIR": cache, "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    start = time.time()
    trained = subprocess.check_output([sys.executable, "-c", code], env={**os.environ, **cached})
    return float(trained) - start, time.time() - start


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
    print_header("Cache", "Until", "purerl, s", "Rejax, s", "Ratio (range)")
    for cache, both in pairs.items():
        for i, until in enumerate(("trained", "exit")):
            times = [(ours[i], peer[i]) for ours, peer in both]
            medians = (f"{statistics.median(side):.1f}" for side in zip(*times, strict=True))
            print_row(cache, until, *medians, with_range([b / a for a, b in times]))


if __name__ == "__main__":
    main()
