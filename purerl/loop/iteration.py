"""One iteration of any agent: collect steps, hand them to its experience, update."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from purerl.agents import Agent
from purerl.backends import key_for_device, mean_over_devices
from purerl.cpu_hints import after
from purerl.envs import Env
from purerl.experience import Batch, Clock
from purerl.loop.rollout import collect, score_episodes
from purerl.loop.state import State
from purerl.metrics import Mean, Metrics, as_means, fold, when
from purerl.pytrees import strongly_typed
from purerl.updates import Context, Learning


@jax.jit
def iterate(
    state: State, agent: Agent, env: Env, iteration: Array
) -> tuple[State, dict[str, Mean]]:
    # The observation normaliser stands still until the end, so the update sees what the actor saw.
    context = agent.context(env.task, state.normalize, Clock(iteration, state.budget))
    key = key_for_device(jax.random.fold_in(state.key, iteration))
    # One split for all: on a CPU, each call of the generator compiles to a loop of its own.
    keys = jax.random.split(key, 1 + 3 * agent.algorithm.experience.updates_per_iteration)

    state, steps = gather(keys[0], state, agent, env, context)
    learning, update_metrics = _update(keys[1:].reshape(-1, 3), state, steps, agent, context)

    normalizer = state.observation_normalizer
    if len(steps.reward) == 1:  # a lone step's kernels would be ready together with those below
        steps, normalizer = after(learning.params, (steps, normalizer))
    episodes, episode_metrics = score_episodes(state.episodes, steps)
    if normalizer is not None:
        normalizer = normalizer.updated(env.task.observations.features(steps.obs))
    metrics = mean_over_devices(as_means({**episode_metrics, **update_metrics}))
    state = state.replace(learning=learning, episodes=episodes, observation_normalizer=normalizer)
    return strongly_typed(state.watched(iteration, steps, metrics)), metrics


def gather(
    key: Array, state: State, agent: Agent, env: Env, context: Context
) -> tuple[State, Batch]:
    """Take one rollout, and hand it to the experience and the reward normaliser."""
    episodes, steps = collect(key, state.episodes, state.params, agent, env, context)
    normalizer = state.reward_normalizer
    if normalizer is not None:
        normalizer, running = normalizer.updated(steps, episodes.discounted_reward, context.gamma)
        episodes = episodes.replace(discounted_reward=running)
    experience = agent.algorithm.experience.add(state.experience, steps, context.clock)
    state = state.replace(episodes=episodes, experience=experience, reward_normalizer=normalizer)
    return state, steps


def next_batch(keys: Array, state: State, steps: Batch, agent: Agent, context: Context) -> Batch:
    """What the loss terms get in one update, after the rollout `steps`. It takes two keys."""
    sample_key, target_key = keys
    parts = agent.algorithm
    window = parts.experience.sample(sample_key, state.experience, steps, context.clock)
    if state.reward_normalizer is not None:
        window = window.replace(reward=window.reward / state.reward_normalizer.scale)
    return parts.learner.prepare(target_key, state.learning, window, context)


def _update(
    keys: Array, state: State, steps: Batch, agent: Agent, context: Context
) -> tuple[Learning, Metrics]:
    parts = agent.algorithm
    updates = parts.experience.updates_per_iteration

    def update_once(learning: Learning, turn: tuple[Array, Array]) -> tuple[Learning, Metrics]:
        number, keys = turn
        clock = dataclasses.replace(context.clock, update=number, updates_per_iteration=updates)
        now = dataclasses.replace(context, clock=clock)
        batch = next_batch(keys[:2], state.replace(learning=learning), steps, agent, now)
        return parts.learner.update(keys[2], learning, batch, now)

    turns = (jnp.arange(updates), keys)
    ready = parts.experience.ready(context.clock)
    return when(ready, lambda learning: fold(update_once, learning, turns), state.learning)
