"""The episodes under way, and the metrics of those that end."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from purerl.agents import Algorithm
from purerl.agents.exploration import Noise
from purerl.base.metrics import Mean
from purerl.base.pytrees import Replaceable, Tree, pytree, repeat, select
from purerl.envs.info import Report, Tally
from purerl.envs.parallel import Parallel
from purerl.experience import Batch


@pytree
class LiveEpisodes(Replaceable):
    """The episode under way in each environment. Every array has one row per env."""

    obs: Tree
    state: Tree
    memory: Tree
    noise: Tree
    total_reward: Array
    discounted_reward: Array
    length: Array
    tally: Tally | None = None  # of the info that the environment reports


def start_episodes(keys: Array, parts: Algorithm, envs: Parallel, memory: Tree) -> LiveEpisodes:
    task, report, count = envs.env.task, envs.env.report, len(keys)
    obs, state = envs.reset(keys)
    noise = Noise(task.actions, parts.shared.noise_correlation).start()
    memory, noise, tally = repeat((memory, noise, Tally.empty(report) if report else None), count)
    zeros, length = jnp.zeros(count, jnp.float32), jnp.zeros(count, jnp.int32)
    obs = task.observations.narrow(obs)
    return LiveEpisodes(obs, state, memory, noise, zeros, zeros, length, tally)


def score_episodes(episodes: LiveEpisodes, steps: Batch) -> tuple[LiveEpisodes, dict[str, Mean]]:
    """Add up the episodes that ended in these steps, and carry on the tally of the others."""
    ended = _counted_endings(steps)
    time = jnp.arange(1, len(ended) + 1, dtype=jnp.int32)[:, None]
    # All steps up to an env's last ending belong to finished episodes.
    finished_steps = jnp.where(ended, time, 0).max(0)
    finished_reward = jnp.where(time <= finished_steps, steps.reward, 0.0).sum(0)
    open_reward = jnp.where(time > finished_steps, steps.reward, 0.0).sum(0)
    some = finished_steps > 0
    per_env = [
        jnp.where(some, episodes.total_reward + finished_reward, 0.0),
        jnp.where(some, episodes.length + finished_steps, 0),
        ended.sum(0),
    ]
    total_reward, total_length, count = jnp.stack(per_env, dtype=jnp.float32).sum(1)
    episodes = episodes.replace(
        total_reward=jnp.where(some, 0.0, episodes.total_reward) + open_reward,
        length=jnp.where(some, 0, episodes.length) + len(ended) - finished_steps,
    )
    return episodes, {
        "episode_return": Mean(total_reward, count),
        "episode_length": Mean(total_length, count),
    }


def report_episodes(
    episodes: LiveEpisodes, steps: Batch, tallies: Tally | None, report: Report
) -> tuple[LiveEpisodes, dict[str, Mean]]:
    """As `score_episodes`, for the reported entries of each step's info."""
    episodes = with_report(episodes, report)
    if not report:
        return episodes, {}
    empty = repeat(Tally.empty(report), len(episodes.length))

    def add(so_far: Any, step: tuple[Any, Array]) -> tuple[Any, Tally]:
        longer = so_far.then(step[0])
        return select(step[1], empty, longer), longer

    tally, running = jax.lax.scan(add, episodes.tally, (tallies, steps.ended))
    whole = _counted_endings(steps) & ~jnp.isnan(running.steps)
    return episodes.replace(tally=tally), {
        f"episode/{name}": Mean(jnp.where(whole, values, 0.0).sum(), whole.sum())
        for name, values in running.reported(report).items()
    }


def with_report(episodes: LiveEpisodes, report: Report) -> LiveEpisodes:
    """For another report than the run had so far, which misses the start of these episodes."""
    empty = repeat(Tally.empty(report), len(episodes.length)) if report else None
    if jax.tree.structure(empty) == jax.tree.structure(episodes.tally):  # type: ignore[operator]
        return episodes
    steps = jnp.where(episodes.length > 0, jnp.nan, jnp.float32(0))
    return episodes.replace(tally=empty and dataclasses.replace(empty, steps=steps))


def _counted_endings(steps: Batch) -> Array:
    return steps.ended if steps.weight is None else steps.ended & (steps.weight > 0)
