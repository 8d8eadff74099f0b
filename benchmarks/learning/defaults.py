"""Whether each agent learns with its default settings: a classic task, and the tiny ones.

Each cell is the greedy policy's mean return, as the median over seeds with its range.
"""

import argparse
import sys

import numpy as np

from benchmarks.learning.tiny_tasks import CashOut, FarOptimum, Invest
from benchmarks.reporting import print_header, print_row, rounded, with_range
from benchmarks.trials import trials
from purerl.agents import AGENTS

DISCRETE_ONLY = {"dqn", "pqn"}
CONTINUOUS_ONLY = {"ddpg", "td3"}
REPLAY = {"dqn", "ddpg", "td3", "sac"}


def tasks(name):
    """(column, environment, steps, seeds, whether a run's score shows learning)."""
    tiny_steps = 10_000 if name in REPLAY else 400_000
    if name in CONTINUOUS_ONLY | {"sac"}:
        yield "Pendulum-v1", "Pendulum-v1", 10_000, 8, lambda score: score > -400
    else:
        steps = {"dqn": 50_000, "ppo": 100_000, "ppo_kl": 100_000, "trpo": 100_000}
        yield "CartPole-v1", "CartPole-v1", steps.get(name, 250_000), 8, lambda score: score > 200
    if name != "reinforce":
        continuous = name in CONTINUOUS_ONLY | {"sac", "qac"}
        yield "cash out", CashOut(continuous), tiny_steps, 4, lambda score: score == 5
        yield "invest", Invest(continuous), tiny_steps, 4, lambda score: score < 0.1
    if name not in DISCRETE_ONLY:
        yield "far optimum", FarOptimum(), tiny_steps, 4, lambda score: score > -0.02


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("agents", nargs="*", default=list(AGENTS))
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print_header("Agent", "Task", "Steps", "Median (range)", "Seeds that learned")
    failed = False
    for name in options.agents:
        for task, env, steps, seeds, learned in tasks(name):
            found, _ = trials(AGENTS[name](), env, steps, seeds, options.seed)
            count = f"{learned(found).sum()} of {seeds}"
            print_row(f"`{name}`", task, f"{steps:,}", with_range(found, rounded), count)
            failed |= not learned(np.median(found))
    sys.exit(int(failed))


if __name__ == "__main__":
    main()
