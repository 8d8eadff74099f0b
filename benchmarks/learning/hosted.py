"""Default agents on Gymnasium's classic tasks, beside the same on gymnax's."""

import argparse

import jax

import purerl as rl
from benchmarks.reporting import print_header, print_row, with_range

CASES = [
    (rl.ppo(), "CartPole-v1", 100_000),
    (rl.ppo(), "Acrobot-v1", 100_000),
    (rl.sac(), "Pendulum-v1", 10_000),
]


def scores(agent, env, steps, seeds):
    keys = jax.random.split(jax.random.key(0), seeds)
    runs = (rl.fit(key, agent, env, steps, eval_episodes=32) for key in keys)
    return [run.evaluations["eval_return"][-1] for run in runs]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    seeds = parser.parse_args().seeds
    print_header("Agent", "Task", "Steps", "gymnax", "Gymnasium")
    for agent, task, steps in CASES:
        found = (scores(agent, env, steps, seeds) for env in (task, f"gymnasium/{task}"))
        cells = (with_range(x, "{:.0f}".format) for x in found)
        print_row(f"`{agent.name}`", task, f"{steps:,}", *cells)


if __name__ == "__main__":
    main()
