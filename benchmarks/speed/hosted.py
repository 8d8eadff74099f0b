"""Steps per second of `fit` on Gymnasium's environments, beside those of stepping them alone."""

import argparse

import gymnasium
import jax
import numpy as np

import purerl as rl
from benchmarks.reporting import print_header, print_row, rounded, timed

_PPO = rl.ppo(num_envs=8, rollout_length=128, epochs=4, minibatches=4)
CASES = [
    (_PPO, "CartPole-v1", 102_400),
    (_PPO, "HalfCheetah-v5", 51_200),
    (rl.sac(num_envs=1, batch_size=256, warmup_steps=100), "Pendulum-v1", 5_000),
]


def stepping_alone(task, count, steps):
    envs = gymnasium.make_vec(task, count, vectorization_mode="sync")
    envs.reset(seed=0)
    actions = [envs.action_space.sample() for _ in range(steps // count)]
    return timed(lambda: [envs.step(action)[1] for action in actions][-1])[1]


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    print_header("Agent", "Task", "Stepping alone, steps/s", "`fit`, steps/s")
    for agent, task, steps in CASES:
        arguments = (jax.random.key(0), agent, f"gymnasium/{task}", steps)
        seconds = [
            (stepping_alone(task, agent.shared.num_envs, steps), timed(rl.fit, *arguments)[1])
            for _ in range(4)
        ]
        print_row(f"`{agent.name}`", task, *map(rounded, steps / np.median(seconds[1:], 0)))


if __name__ == "__main__":
    main()
