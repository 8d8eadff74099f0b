"""Successive halving beside the full grid, on a random search of PPO's settings."""

import argparse

import jax

import purerl as rl
from benchmarks.reporting import print_header, print_row

SPACE = {
    "learning_rate": rl.log_uniform(3e-5, 3e-2),
    "gae_lambda": rl.uniform(0.5, 1.0),
    "clip": rl.uniform(0.05, 0.4),
    "entropy_weight": rl.log_uniform(1e-4, 0.3),
}
TASKS = {"Acrobot-v1": 65_536, "Pendulum-v1": 131_072}


def score(runs):
    row = runs.statistics()[0]
    return f"{row['iqm']:.0f} ({row['iqm_low']:.0f} to {row['iqm_high']:.0f})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seeds", type=int, default=2, help="for each point")
    options = parser.parse_args()
    key, points_key, fresh_key = jax.random.split(jax.random.key(options.seed), 3)
    points = rl.random_search(points_key, SPACE, 64)
    print_header("Task", "The full grid's best", "Halving's best", "Its share of the steps")
    for env, steps in TASKS.items():
        full = rl.sweep(key, rl.ppo, env, points, options.seeds, steps, eval_episodes=32)
        again = rl.sweep(fresh_key, rl.ppo, env, [full.best()], 8, steps)
        found = rl.successive_halving(key, rl.ppo, env, points, options.seeds, steps)
        share = found.steps / full.steps_by_run.sum()
        print_row(env, score(again), score(found.fresh), f"{share:.0%}")


if __name__ == "__main__":
    main()
