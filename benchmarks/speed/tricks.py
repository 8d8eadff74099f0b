"""What each piece of purerl's speed machinery buys: the time without it, over the time with all."""

import argparse
import contextlib
from unittest import mock

import jax
import numpy as np

import purerl as rl
from benchmarks.reporting import print_header, print_row, timed
from purerl._speed import blocks, programs
from purerl.base import swaps
from purerl.training import loop
from purerl.training.state import plan

# None of these is a workload of `equal_work`.
WORKLOADS = {
    "ppo": (rl.ppo(hidden_sizes=(48, 48), num_envs=12, rollout_length=40), "Acrobot-v1", 40_000),
    "ppo-grid": (rl.ppo(hidden_sizes=(128, 128), activation="relu"), "Asterix-MinAtar", 5_000),
    "a2c": (rl.a2c(hidden_sizes=(32, 32), num_envs=6), "Catch-bsuite", 60_000),
    "dqn": (rl.dqn(hidden_sizes=(48, 48), batch_size=48), "MountainCar-v0", 20_000),
}


def without(*names):
    kept = {plain: x for plain, x in swaps._quicker.items() if plain.__name__ not in names}
    assert len(kept) + len(names) == len(swaps._quicker)
    return mock.patch.object(swaps, "_quicker", kept)


VARIANTS = {
    "nothing": contextlib.nullcontext,
    "everything": rl.plain_programs,
    "the compiler's options": lambda: mock.patch.object(programs, "compiler_options", dict),
    "bits drawn for blocks of iterations": lambda: mock.patch.object(blocks, "is_on", bool),
    "bits drawn before a rollout": lambda: without("side_by_side"),
    "packed arrays": lambda: without("row_reader", "scan_over_time"),
    "short sums written out": lambda: without("total", "maximum", "argmax"),
    "weights as one vector": lambda: without("step_through"),
}


def compiled(variant, key, agent, env, steps):
    jax.clear_caches()
    loop._train._by_signature.clear()
    with VARIANTS[variant]():
        return loop._train.trace(key, agent, env, plan(agent, env, steps), 100).lower().compile()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    names, key, ratios = parser.parse_args().workloads, jax.random.key(0), []
    for agent, env, steps in map(WORKLOADS.get, names):
        arguments = (key, agent, rl.make_env(env))
        runs = [compiled(variant, *arguments, steps) for variant in VARIANTS]
        seconds = np.array([[timed(run, *arguments)[1] for run in runs] for _ in range(12)])[1:]
        ratios.append(np.median(seconds / seconds[:, :1], 0))
    print_header("Without", *names)
    for variant, row in list(zip(VARIANTS, np.transpose(ratios), strict=True))[1:]:
        print_row(variant, *(f"{ratio:.2f}" for ratio in row))


if __name__ == "__main__":
    main()
