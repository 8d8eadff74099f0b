"""Training from several seeds and scoring the result, as the learning benchmarks all do."""

import hashlib

import jax
import numpy as np

import purerl as rl
from purerl.experiments.statistics import estimate

LOG_POINTS = 20


def trial(key, agent, env, steps):
    """The greedy policy's mean return over 128 episodes, and the returns during training."""
    train_key, evaluation_key = jax.random.split(key)
    run = rl.train(train_key, agent, env, steps, LOG_POINTS)
    score = np.mean(rl.evaluate(evaluation_key, run.policy, env).returns)
    return score, np.asarray(run.metrics["episode_return"])


def trials(agent, env, steps, seeds, seed=0):
    """[seeds] scores and [seeds, log points] curves.

    One after another: on a CPU that is as quick as a batch, and compiles sooner.
    """
    keys = jax.random.split(jax.random.key(seed), seeds)
    scores, curves = zip(*(trial(key, agent, env, steps) for key in keys), strict=True)
    return np.array(scores), np.array(curves)


def kept_trials(agent, env, steps, seeds, folder):
    """`trials`, kept in a folder so that a long benchmark can be stopped and run again."""
    name = hashlib.sha256(repr((agent, env, steps, seeds)).encode()).hexdigest()[:16]
    path = folder / f"{name}.npz"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        np.savez(path, *trials(agent, env, steps, seeds))
        jax.clear_caches()
    return tuple(np.load(path).values())


def with_interval(scores, statistic=np.median, digits=".0f"):
    """A statistic over seeds, and its 95% bootstrap interval."""
    value, low, high = estimate(scores, lambda x: statistic(x, axis=-1))
    return f"{value:{digits}} ({low:{digits}} to {high:{digits}})"


def print_header(*cells):
    print_row(*cells)
    print("|---" * len(cells) + "|")


def print_row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)
