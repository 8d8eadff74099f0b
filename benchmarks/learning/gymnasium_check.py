"""Policies trained here, exported, and scored in Gymnasium's own version of each task."""

import argparse
import tempfile
from pathlib import Path

import gymnasium
import jax
import numpy as np

import purerl as rl
from benchmarks.reporting import print_header, print_row

TASKS = {"CartPole-v1": "ppo", "Acrobot-v1": "ppo", "Pendulum-v1": "ddpg"}


def gymnasium_returns(file, env_id, episodes, seed):
    """The first episode of each of many environments. Nothing of purerl takes part."""
    policy = jax.export.deserialize(bytearray(file.read_bytes()))
    envs = gymnasium.make_vec(env_id, episodes, vectorization_mode="sync")
    obs, _ = envs.reset(seed=seed * episodes)
    returns, playing = np.zeros(episodes), np.ones(episodes, bool)
    while playing.any():
        obs, reward, terminated, truncated, _ = envs.step(np.asarray(policy.call(obs)))
        returns += playing * reward
        playing &= ~(terminated | truncated)
    return returns


def with_error(returns):
    """The mean of [policies, episodes], and its standard error for these very policies."""
    error = np.sqrt(np.var(returns, axis=1, ddof=1).mean() / np.size(returns))
    return f"{np.mean(returns):.1f} ± {error:.1f}"


def row(env_id, seeds, episodes, file):
    agent, steps = rl.tuned(TASKS[env_id], env_id)
    runs = rl.sweep(jax.random.key(0), agent, env_id, seeds=seeds, steps=steps)
    here, there = [], []
    for seed in range(seeds):
        policy = runs.run(0, seed).policy
        here.append(rl.evaluate(jax.random.key(seed), policy, env_id, episodes).returns)
        rl.export(policy, file)
        there.append(gymnasium_returns(file, env_id, episodes, seed))
    return env_id, f"`{agent.name}`", f"{steps:,}", with_error(here), with_error(there)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS))
    parser.add_argument("--seeds", type=int, default=4)
    parser.add_argument("--episodes", type=int, default=200)
    options = parser.parse_args()
    print_header("Task", "Agent", "Steps", "`rl.evaluate`", "The file, in Gymnasium")
    with tempfile.TemporaryDirectory() as folder:
        for env_id in options.tasks:
            file = Path(folder) / "policy.jax"
            print_row(*row(env_id, options.seeds, options.episodes, file))


if __name__ == "__main__":
    main()
