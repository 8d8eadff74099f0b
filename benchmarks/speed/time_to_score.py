"""Seconds until the median of 8 seeds reaches a score, beside Rejax with its authors' settings.

Both sides are scored by the greedy policy's mean return over 128 episodes. With --check, the
command shows that each budget reaches its score, and that no smaller one of Rejax's does.
"""

import argparse
import itertools
import statistics
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from rejax.evaluate import evaluate

import purerl as rl
from benchmarks.reporting import print_header, print_row, timed, with_range
from benchmarks.speed.workloads import rejax_for, rejax_training
from benchmarks.trials import trials

SEEDS = 8


class Race(NamedTuple):
    agent: rl.Agent
    env: str
    score: float
    steps: int
    peer_steps: int
    peer_rung: int  # Rejax's budgets were tried in steps of this size


_QUICK = {"hidden_sizes": (32, 32), "learning_rate_decay": 1.0}
RACES = [
    Race(
        rl.ppo(
            **_QUICK,
            num_envs=16,
            rollout_length=32,
            minibatches=2,
            learning_rate=0.056,
            gamma=0.995,
            gae_lambda=0.9,
            entropy_weight=0.0,
            clip=0.25,
        ),
        "CartPole-v1",
        score=475,
        steps=20_480,
        peer_steps=45_000,
        peer_rung=2_500,
    ),
    Race(
        rl.ppo(
            **_QUICK,
            num_envs=16,
            rollout_length=32,
            minibatches=2,
            learning_rate=0.01,
            gamma=0.99,
            gae_lambda=0.9,
            entropy_weight=0.0,
            clip=0.2,
            noise_correlation=0.8,
        ),
        "Acrobot-v1",
        score=-100,
        steps=20_480,
        peer_steps=60_000,
        peer_rung=2_500,
    ),
    Race(
        rl.sac(
            **_QUICK,
            num_envs=4,
            batch_size=64,
            n_step=3,
            warmup_steps=400,
            actor_ramp_updates=0,
            learning_rate=0.01,
            gamma=0.98,
            target_rate=0.1,
            initial_temperature=0.01,
        ),
        "Pendulum-v1",
        score=-200,
        steps=6_000,
        peer_steps=4_000,
        peer_rung=500,
    ),
    Race(
        rl.dqn(
            **_QUICK,
            num_envs=8,
            batch_size=64,
            buffer_size=16000,
            n_step=5,
            learning_rate=0.0089,
            gamma=0.992,
            target_rate=0.19,
            epsilon_end=0.1,
        ),
        "CartPole-v1",
        score=475,
        steps=16_000,
        peer_steps=75_000,
        peer_rung=5_000,
    ),
]


def peer(race, steps):
    ppo = {
        "num_envs": 5,
        "num_steps": 100,
        "num_epochs": 5,
        "num_minibatches": 5,
        "learning_rate": 7.5e-4,
        "max_grad_norm": 0.5,
        "agent_kwargs": {"activation": "tanh"},
        "normalize_observations": race.env == "Acrobot-v1",
    }
    sac = {
        "num_envs": 1,
        "buffer_size": 10_000,
        "fill_buffer": 256,
        "batch_size": 256,
        "learning_rate": 0.01,
        "polyak": 0.98,
        "agent_kwargs": {"activation": "swish"},
        "normalize_observations": True,
    }
    dqn = {
        "agent": "DuelingQNetwork",
        "num_envs": 10,
        "buffer_size": 50_000,
        "fill_buffer": 5_000,
        "batch_size": 100,
        "num_epochs": 5,
        "learning_rate": 1e-3,
        "max_grad_norm": 10,
        "polyak": 0.98,
        "exploration_fraction": 50_000 / steps,
    }
    name = race.agent.name
    return rejax_for(name, race.env, steps, **{"ppo": ppo, "sac": sac, "dqn": dqn}[name])


def peer_score(key, agent, state):
    def greedy(obs, key):
        if agent.normalize_observations:
            obs = agent.normalize_obs(state.obs_rms_state, obs)
        if hasattr(state, "q_ts"):
            return agent.agent.apply(state.q_ts.params, obs[None])[0].argmax()
        mode = agent.actor.apply(state.actor_ts.params, obs[None], method="_action_dist").mode()[0]
        return mode if agent.discrete else jnp.tanh(mode) * agent.action_space.high

    limit = agent.env_params.max_steps_in_episode
    return evaluate(greedy, key, agent.env, agent.env_params, 128, limit)[1].mean()


def smallest_peer_budget(race):
    """Rejax's schedules do not follow its budget, so one run of each seed tries them all."""
    agent = peer(race, race.peer_rung)

    @jax.jit
    def climb(state):
        state, _ = agent.train(train_state=state)
        return state, peer_score(jax.random.fold_in(state.rng, 1), agent, state)

    states = map(jax.jit(agent.init_state), jax.random.split(jax.random.key(0), SEEDS))
    for rung in itertools.count(1):
        states, scores = zip(*map(climb, states), strict=True)
        if np.median(scores) >= race.score:
            return rung * race.peer_rung, np.median(scores)


def check(races):
    print_header("Task", "purerl's steps", "Median", "Rejax's steps", "Median")
    for race in races:
        ours = np.median(trials(race.agent, race.env, race.steps, SEEDS)[0])
        steps, theirs = smallest_peer_budget(race)
        print_row(title(race), f"{race.steps:,}", f"{ours:.0f}", f"{steps:,}", f"{theirs:.0f}")


def title(race):
    return f"`{race.agent.name}` to {race.score} on {race.env}"


def seconds(race, pairs):
    """[1 + pairs, (purerl, Rejax)]. The first pair includes tracing and compiling."""
    env = rl.make_env(race.env)
    sides = [
        lambda key: rl.train(key, race.agent, env, race.steps),
        jax.jit(rejax_training(peer(race, race.peer_steps))),
    ]
    keys = list(jax.random.split(jax.random.key(0), 1 + pairs))
    return np.array([[timed(side, key)[1] for side in sides] for key in keys])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    parser.add_argument("--pairs", type=int, default=5)
    options = parser.parse_args()
    if options.check:
        return check(RACES)
    print_header("Task", "purerl, s", "Rejax, s", "Ratio (range)", "With compiling, s", "Ratio")
    medians = []
    for race in RACES:
        first, *later = seconds(race, options.pairs)
        ratios = [theirs / ours for ours, theirs in later]
        medians.append(statistics.median(ratios))
        print_row(
            title(race),
            *(f"{side:.3g}" for side in np.median(later, 0)),
            with_range(ratios, "{:.1f}".format),
            f"{first[0]:.1f} and {first[1]:.1f}",
            f"{first[1] / first[0]:.2f}",
        )
    print(f"\nGeometric mean, compiling apart: {statistics.geometric_mean(medians):.1f}")


if __name__ == "__main__":
    main()
