"""The stages of an update: taking a rollout in, making a batch, and learning from it."""

import jax
import jax.numpy as jnp
from jax import Array

from purerl.agents import Algorithm
from purerl.base.metrics import Metrics
from purerl.experience import Batch
from purerl.training.state import State
from purerl.updates import Context, LearnerState
from purerl.updates.context import WATCHED


def take_in(
    state: State, steps: Batch, parts: Algorithm, context: Context, own_rollout: bool = True
) -> tuple[State, Metrics]:
    """Hand a rollout to the experience and the reward normaliser. Gives the added rewards' means.

    Only the state's `own_rollout` carries on the episodes that it has under way.
    """
    rewarded, metrics = context.with_added_rewards(state.params, steps)
    normalizer, episodes = state.reward_normalizer, state.episodes
    if normalizer is not None:
        running = episodes.discounted_reward if own_rollout else jnp.zeros_like(steps.reward[0])
        normalizer, running = normalizer.updated(rewarded, running, context.gamma)
        episodes = episodes.replace(discounted_reward=running) if own_rollout else episodes
    stored = _as_stored(steps, state) if own_rollout else steps
    store = parts.experience.add(state.experience, stored, context.clock)
    return state.replace(episodes=episodes, experience=store, reward_normalizer=normalizer), metrics


def next_batch(
    keys: Array,
    state: State,
    steps: Batch,
    parts: Algorithm,
    context: Context,
    own_rollout: bool = True,
) -> Batch:
    """What the loss terms get in one update, after the rollout `steps`. It takes two keys."""
    stored = _as_stored(steps, state) if own_rollout else steps
    window = parts.experience.sample(keys[0], state.experience, stored, context.clock)
    # A term may name an entry of the info that it never computes with, and that is not stored.
    unread = {name: x for name, x in steps.info.items() if name not in window.info}
    unread = jax.tree.map(lambda x: jnp.zeros(window.reward.shape + x.shape[2:], x.dtype), unread)
    return with_targets(keys[1], state, window.replace(info=window.info | unread), parts, context)


def with_targets(
    key: Array, state: State, window: Batch, parts: Algorithm, context: Context
) -> Batch:
    window, _ = context.with_added_rewards(state.params, window)
    if state.reward_normalizer is not None:
        window = window.replace(reward=window.reward / state.reward_normalizer.scale)
    return parts.learner.prepare(key, state.learning, window, context)


def learn(
    key: Array, learning: LearnerState, batch: Batch, parts: Algorithm, context: Context
) -> tuple[LearnerState, Metrics]:
    """The learner's update, and then whatever it has left of the user's additions."""
    learning, metrics = parts.learner.update(key, learning, batch, context)
    for group in context.added_groups:
        if f"grad_norm/{group}" not in metrics:
            learning, group_metrics = context.gradient_step(learning, batch, group)
            metrics = {**group_metrics, **metrics}
    if not any(name.startswith(WATCHED) for name in metrics):
        metrics = {**metrics, **context.watch(learning.params, batch)}
    return learning, metrics


def _as_stored(steps: Batch, state: State) -> Batch:
    if state.stored_info is None:
        return steps
    return steps.replace(info={name: steps.info[name] for name in state.stored_info})
