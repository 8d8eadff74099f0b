"""What users call besides `train`, at a usual size and at ten times that.

Each cell has a process of its own. Its seconds are those of a second call, which compiles nothing,
and its memory is the peak of the process, compiling included.
"""

import argparse
import multiprocessing
import resource
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor

import jax
import numpy as np

import purerl as rl
from benchmarks.reporting import print_header, print_row, timed

ENV = "Acrobot-v1"


def evaluate(episodes):
    policy = rl.train(jax.random.key(0), rl.ppo(learning_rate=0.0), ENV, 1).policy
    return lambda out: rl.evaluate(jax.random.key(0), policy, ENV, episodes)


def fit(steps):
    options = {"eval_every": 50_000, "checkpoint_every": 50_000}
    return lambda out: rl.fit(jax.random.key(0), rl.ppo(), ENV, steps, out=out, **options)


def log(points):
    agent = rl.a2c(num_envs=4)
    return lambda out: rl.fit(jax.random.key(0), agent, ENV, 64_000, log_points=points, out=out)


def sweep_seeds(seeds):
    return lambda out: rl.sweep(jax.random.key(0), rl.ppo, ENV, None, seeds, 10_000, out=out)


def sweep_points(points):
    grid = {"learning_rate": np.geomspace(1e-4, 1e-2, points)}

    def sweep_and_report(out):
        runs = rl.sweep(jax.random.key(0), rl.a2c, ENV, grid, 2, 20_000, out=out)
        return runs.summary(), runs.to_dataframe(), runs.plot(f"{out}/plot.png")

    return sweep_and_report


def save_and_load(buffer_size):
    agent = rl.dqn(num_envs=500, buffer_size=buffer_size, warmup_steps=buffer_size)

    def fill_save_and_load(out):
        rl.fit(jax.random.key(0), agent, ENV, buffer_size, out=out)
        return rl.load(out).state

    return fill_save_and_load


def command(steps):
    words = [sys.executable, "-m", "purerl", "train", "ppo", ENV, "--steps", str(steps), "--out"]
    return lambda out: subprocess.run([*words, out], check=True, capture_output=True)


CASES = {
    "`evaluate`, episodes": (evaluate, 128),
    "`fit`, steps, with an evaluation and a checkpoint every 50,000": (fit, 200_000),
    "`fit`, log points": (log, 100),
    "`sweep`, seeds": (sweep_seeds, 16),
    "`sweep`, points, with its tables and plot": (sweep_points, 10),
    "Filling, saving and loading a replay buffer, steps": (save_and_load, 500_000),
    "`purerl train`, steps, with a warm compile cache": (command, 200_000),
}


def measure(case, size):
    call = case(size)
    for _ in range(2):
        with tempfile.TemporaryDirectory() as out:
            _, seconds = timed(call, out)
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return f"{seconds:.2f}", f"{max(usage.ru_maxrss for usage in usages) * 1024 / 1e9:.2f}"


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    print_header("Call, and what grows", "Size", "Seconds", "GB", "Ten times: seconds", "GB")
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        for name, (case, size) in CASES.items():
            small, large = pool.map(measure, (case, case), (size, 10 * size))
            print_row(name, f"{size:,}", *small, *large)


if __name__ == "__main__":
    main()
