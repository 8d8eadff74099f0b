"""Table 1 of the PPO paper (Schulman et al., 2017) on gymnax's continuous tasks.

As there, a run's score is its training return at the end, scaled so that a random policy has 0
and the best run on that task has 1, and a variant's score is the mean over tasks and seeds.
"""

import argparse
import math

import jax
import numpy as np

import purerl as rl
from benchmarks.reporting import print_header, print_row
from benchmarks.trials import random_return, with_interval

ENVS = ["Pendulum-v1", "Reacher-misc", "Swimmer-misc", "PointRobot-misc"]

# The paper's table 3, with its rollout of 2,048 steps spread over 8 environments.
SETTINGS = {
    "num_envs": 8,
    "rollout_length": 256,
    "epochs": 10,
    "minibatches": 32,
    "learning_rate": 3e-4,
    "learning_rate_decay": 0.0,
    "max_grad_norm": None,
    "entropy_weight": 0.0,
    "initial_std": 1.0,
}
VARIANTS = {
    "No clipping or penalty": rl.ppo(**SETTINGS, clip=math.inf),
    **{f"Clipping at {x}": rl.ppo(**SETTINGS, clip=x) for x in (0.1, 0.2, 0.3)},
    **{
        f"Adaptive KL, target {x}": rl.ppo_kl(**SETTINGS, desired_kl=x) for x in (0.003, 0.01, 0.03)
    },
    **{
        f"Fixed KL, weight {x}": rl.ppo_kl(**SETTINGS, desired_kl=None, kl_weight=x)
        for x in (0.3, 1, 3, 10)
    },
}


def scaled_scores(env, seeds, steps):
    """[variants, seeds]"""
    runs = rl.sweep(
        jax.random.key(0),
        lambda variant: VARIANTS[variant],
        env,
        {"variant": list(VARIANTS)},
        seeds=seeds,
        steps=steps,
        log_points=20,
    )
    gains = runs.scores() - random_return(env)
    return gains / gains.max()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=4)
    parser.add_argument("--steps", type=int, default=102_400)
    options = parser.parse_args()
    scores = np.stack([scaled_scores(env, options.seeds, options.steps) for env in ENVS], 1)
    print_header("Variant", "Score", *ENVS)
    for name, by_task in zip(VARIANTS, scores, strict=True):
        overall = with_interval(by_task.mean(0), np.mean, ".2f")
        print_row(name, overall, *(f"{mean:.2f}" for mean in by_task.mean(1)))


if __name__ == "__main__":
    main()
