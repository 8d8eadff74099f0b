"""What each piece of purerl's speed machinery buys: the time without it, over the time with all."""

import argparse
import contextlib
from unittest import mock

import jax
import numpy as np

import purerl as rl
from benchmarks.reporting import print_header, print_row, timed
from benchmarks.speed.h100 import estimate
from purerl._speed import adam, blocks, programs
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


@contextlib.contextmanager
def without_pieces():
    with without("step_through"), mock.patch.object(adam, "is_on", bool):
        yield


VARIANTS = {
    "nothing": contextlib.nullcontext,
    "everything": rl.plain_programs,
    "the compiler's options": lambda: mock.patch.object(programs, "compiler_options", dict),
    "bits drawn for blocks of iterations": lambda: mock.patch.object(blocks, "LONGEST", 1),
    "bits drawn before a rollout": lambda: without("side_by_side"),
    "packed arrays": lambda: without("row_reader", "scan_over_time"),
    "short sums written out": lambda: without("total", "maximum", "argmax"),
    "the dense layer's forms": lambda: without("dense_layer"),
    "weights and moments in pieces": without_pieces,
}


@contextlib.contextmanager
def afresh(variant):
    jax.clear_caches()
    loop._train._by_signature.clear()
    with VARIANTS[variant]():
        yield


def seconds(variants, agent, env, steps):
    """[rounds, variants], with the variants in turn."""
    arguments, runs = (jax.random.key(0), agent, rl.make_env(env)), []
    for variant in variants:
        with afresh(variant):
            traced = loop._train.trace(*arguments, plan(*arguments[1:], steps), 100)
            runs.append(traced.lower().compile())
    return np.array([[timed(run, *arguments)[1] for run in runs] for _ in range(12)])[1:]


def estimates(variants, agent, env, steps):
    def train(key, agent):
        run = rl.train(key, agent, env, steps)
        return run.params, run.means

    def cost(variant):
        with afresh(variant):
            return estimate(train, (jax.random.key(0), agent)).seconds

    return np.array([[cost(variant) for variant in variants]])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--h100", action="store_true", help="estimate an H100's times instead")
    parser.add_argument("--without", nargs="*", default=list(VARIANTS)[1:], choices=VARIANTS)
    options = parser.parse_args()
    measure, variants = estimates if options.h100 else seconds, ["nothing", *options.without]
    costs = [measure(variants, *WORKLOADS[name]) for name in options.workloads]
    ratios = [np.median(cost[:, 1:] / cost[:, :1], 0) for cost in costs]
    print_header("Without", *options.workloads)
    for variant, row in zip(options.without, np.transpose(ratios), strict=True):
        print_row(variant, *(f"{ratio:.2f}" for ratio in row))


if __name__ == "__main__":
    main()
