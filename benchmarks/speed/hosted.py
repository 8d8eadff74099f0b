"""Steps per second of `fit` on Gymnasium's environments, beside Stable-Baselines3 and SBX.

Needs `pip install stable-baselines3 sbx-rl`. All sides have two layers of 64, and compile first.
"""

import argparse

import gymnasium
import jax
import numpy as np
import sbx
import stable_baselines3
from stable_baselines3.common.env_util import make_vec_env

import purerl as rl
from benchmarks.reporting import print_header, print_row, rounded, timed, with_range

_PPO = (
    rl.ppo(num_envs=8, rollout_length=128, epochs=4, minibatches=4, hidden_sizes=(64, 64)),
    {"n_steps": 128, "n_epochs": 4, "batch_size": 256},
)
_SAC = (
    rl.sac(num_envs=1, batch_size=256, warmup_steps=100, hidden_sizes=(64, 64)),
    {"batch_size": 256, "learning_starts": 100},
)
CASES = [
    (*_PPO, "CartPole-v1", 102_400),
    (*_PPO, "HalfCheetah-v5", 51_200),
    (*_SAC, "Pendulum-v1", 3_000),
]


def stepping_alone(task, count, steps):
    envs = gymnasium.make_vec(task, count, vectorization_mode="sync")
    envs.reset(seed=0)
    actions = [envs.action_space.sample() for _ in range(steps // count)]
    return lambda: [envs.step(action)[1] for action in actions][-1]


def peer(library, agent, settings, task, steps):
    envs = make_vec_env(task, agent.shared.num_envs, seed=0)
    make = getattr(library, agent.name.upper())
    model = make("MlpPolicy", envs, policy_kwargs={"net_arch": [64, 64]}, seed=0, **settings)
    return lambda: model.learn(steps).num_timesteps


def measure(agent, settings, task, steps, repeats):
    """Steps per second, as [repeat, side]."""
    sides = [
        stepping_alone(task, agent.shared.num_envs, steps),
        *(peer(library, agent, settings, task, steps) for library in (stable_baselines3, sbx)),
        lambda: rl.fit(jax.random.key(0), agent, f"gymnasium/{task}", steps).params,
    ]
    return steps / np.array([[timed(side)[1] for side in sides] for _ in range(1 + repeats)][1:])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats
    sides = "Stepping alone", "Stable-Baselines3", "SBX", "purerl"
    print_header("Agent", "Task", *sides, "Ratio to the faster peer")
    for agent, settings, task, steps in CASES:
        speeds = measure(agent, settings, task, steps, repeats)
        ratios = with_range(speeds[:, 3] / speeds[:, 1:3].max(1), "{:.1f}".format)
        print_row(f"`{agent.name}`", task, *map(rounded, np.median(speeds, 0)), ratios)


if __name__ == "__main__":
    main()
