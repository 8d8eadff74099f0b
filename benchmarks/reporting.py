"""Timing a call, and printing figures as Markdown tables."""

import statistics
import time

import jax
import numpy as np


def timed(function, *args):
    start = time.perf_counter()
    result = jax.block_until_ready(function(*args))
    return result, time.perf_counter() - start


def rounded(x):
    """To three digits, and at most two decimals."""
    return f"{float(f'{round(float(x), 2) + 0:.3g}'):,.10g}"


def with_range(values, show="{:.2f}".format):
    """The median, and the least and the greatest."""
    return f"{show(np.median(values))} ({show(min(values))} to {show(max(values))})"


def summary(ratios):
    mean, worst, best = statistics.geometric_mean(ratios), min(ratios), max(ratios)
    return f"geometric mean {mean:.2f}, worst {worst:.2f}, best {best:.2f}"


def print_header(*cells):
    print_row(*cells)
    print("|---" * len(cells) + "|")


def print_row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)
