"""Workloads drawn from a seed, so that nobody chooses what is timed."""

import math
import random

from benchmarks.speed.workloads import Workload

# Each environment, with the numbers in its observation.
CLASSIC = {"CartPole-v1": 4, "Acrobot-v1": 6, "MountainCar-v0": 2}
MINATAR = {"Breakout-MinAtar": 400, "Asterix-MinAtar": 400, "SpaceInvaders-MinAtar": 600}
CONTINUOUS = {"Pendulum-v1": 3, "MountainCarContinuous-v0": 2, "Reacher-misc": 8}
OBSERVATIONS = CLASSIC | MINATAR | CONTINUOUS
FAMILIES = {
    "ppo": [CLASSIC, MINATAR, CONTINUOUS],
    "dqn": [CLASSIC, MINATAR],
    "td3": [CONTINUOUS],
    "sac": [CONTINUOUS],
}
WIDTHS = [32, 48, 64, 96, 128, 192, 256]
ACTIVATIONS = ["tanh", "relu", "swish"]

_MOST_PRODUCTS = 1e10  # multiplications in one iteration of a small workload
_PRODUCTS_TO_TIME = 1e10  # about half a second of a CPU
_LARGE_BYTES = 2e10  # of observations and activations, so that both sides fit an H100


def drawn(agent, seed, count, large=False):
    """`count` workloads, in which the families of environments take turns."""
    chance, families, workloads = random.Random(f"{agent} {seed} {large}"), FAMILIES[agent], []
    while len(workloads) < count:
        env = chance.choice(list(families[len(workloads) % len(families)]))
        work = Workload(agent, env, 1, 1).but(
            width=chance.choice(WIDTHS), activation=chance.choice(ACTIVATIONS)
        )
        work = _on_policy(work, chance) if agent == "ppo" else _replay(work, chance)
        if large and _bytes(work := _enlarged(work, chance)) <= _LARGE_BYTES:
            workloads.append(work.but(iterations=10))
        elif not large and _products(work) <= _MOST_PRODUCTS:
            workloads.append(work.but(iterations=_iterations(work)))
    return workloads


def _on_policy(work, chance):
    return work.but(
        num_envs=chance.choice([4, 8, 12, 16, 32, 64, 100, 256]),
        rollout_length=chance.choice([16, 32, 40, 64, 128]),
        epochs=chance.choice([2, 3, 4, 5, 8]),
        minibatches=chance.choice([1, 2, 4, 4, 8, 16]),
        seeds=chance.choice([None, None, None, 3, 8]),
    )


def _replay(work, chance):
    return work.but(
        num_envs=chance.choice([1, 2, 4, 10]),
        batch_size=chance.choice([32, 64, 100, 128, 256]),
        seeds=chance.choice([None, None, None, 4]),
    )


def _enlarged(work, chance):
    """Thousands of environments, in one run or over many seeds."""
    if chance.random() < 0.5:
        return work.but(num_envs=chance.choice([4096, 8192, 16_384, 65_536]), seeds=None)
    return work.but(seeds=chance.choice([256, 1024, 2048]))


def _products(work):
    """Roughly, the multiplications of one iteration, with a floor for all that is not a product."""
    network = work.width * (OBSERVATIONS[work.env] + work.width) + 2_000
    steps = work.num_envs * work.rollout_length
    passes = {"ppo": 6 * work.epochs * steps, "dqn": 5 * work.batch_size}.get(
        work.agent, 14 * work.batch_size
    )
    return (work.seeds or 1) * (network * (passes + 2 * steps) + 2e5 * work.rollout_length)


def _iterations(work):
    # Replay's warm-up is inside the timing, and is kept to a fifth of it at most.
    least = 2 if work.agent == "ppo" else math.ceil(1_300 / work.num_envs)
    return max(least, round(_PRODUCTS_TO_TIME / _products(work)))


def _bytes(work):
    steps = (work.seeds or 1) * work.num_envs * work.rollout_length
    return 4 * steps * (3 * OBSERVATIONS[work.env] + 8 * work.width / work.minibatches)
