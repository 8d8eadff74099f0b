"""Scoring a policy on fresh episodes."""

import warnings
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from purerl.agents.rules import MAX_INT32, Count
from purerl.compiling import Program
from purerl.envs import Env, EnvLike, make_env
from purerl.errors import UsageError, brief
from purerl.loop.memory import check_free
from purerl.loop.policy import Policy
from purerl.loop.state import as_key
from purerl.pytrees import Tree, all_finite, is_traced, repeat, size_in_bytes

EPISODES = 128
_MAX_STEPS = 100_000
_BYTES_PER_SCORE = 17  # with its key


class Evaluation(NamedTuple):
    """One entry for each episode."""

    returns: Array
    lengths: Array
    finished: Array  # false where the episode was still running at `max_steps`


def evaluate(
    key: Array,
    policy: Policy,
    env: EnvLike,
    episodes: int = EPISODES,
    greedy: bool = True,
    max_steps: int | None = None,
) -> Evaluation:
    """Play each of `episodes` episodes to its end, so that short ones get no extra weight.

    `max_steps` stops an episode that does not end: by default at 100,000 steps, or at the
    environment's limit if that is later, and then with a warning. Such an episode counts with
    its return so far. The returns of a policy that has diverged are NaN.
    """
    env = make_env(env)
    if not isinstance(policy, Policy):
        raise UsageError(f"expected a policy, such as run.policy, got {brief(policy)}")
    trained, given = policy.task.shapes, env.task.shapes
    if trained != given:
        raise UsageError(f"the policy has {trained}, but {env.name} has {given}")
    by_default = max_steps is None
    if max_steps is None:
        max_steps = max(env.task.max_steps or 0, _MAX_STEPS)
    episodes, max_steps = Count()("episodes", episodes), Count(1, MAX_INT32)("max_steps", max_steps)
    # A program that is known to be greedy draws no actions.
    choice = greedy if is_traced(greedy) else None if greedy else False
    result = _evaluate(as_key(key), policy, env, episodes, choice, max_steps)
    if by_default and not is_traced(result.finished) and not result.finished.all():
        warnings.warn(
            f"{(~result.finished).sum()} of {episodes} episodes never ended, and were stopped at "
            f"{max_steps:,} steps; give the environment a time limit, or pass max_steps",
            stacklevel=2,
        )
    return result


@partial(Program, static_argnames="episodes")
def _evaluate(
    key: Array, policy: Policy, env: Env, episodes: int, choice: Any, max_steps: int
) -> Evaluation:
    def playing(carry: Tree) -> Array:
        time, score, *_ = carry
        return ~score.finished.all() & (time < max_steps)

    def play(carry: Tree) -> Tree:
        time, score, obs, state, memory = carry
        keys = jax.random.split(jax.random.fold_in(key, time), episodes + 1)
        action, memory = policy.step(keys[0], memory, obs, True if choice is None else choice)
        outcome = jax.vmap(env.step)(keys[1:], state, action)
        # An argmax of NaNs is an action too, and would earn a plausible score.
        reward = jnp.where(jax.vmap(all_finite)(obs) & ~diverged, outcome.reward, jnp.nan)
        score = Evaluation(
            score.returns + jnp.where(score.finished, 0.0, reward),
            score.lengths + ~score.finished,
            score.finished | outcome.terminated | outcome.truncated | jnp.isnan(reward),
        )
        return time + 1, score, outcome.obs, outcome.state, memory

    check_episodes_fit(env, episodes)
    diverged = policy.diverged
    key, reset_key = jax.random.split(key)
    obs, state = jax.vmap(env.reset)(jax.random.split(reset_key, episodes))
    score = Evaluation(*(jnp.zeros(episodes, dtype) for dtype in (jnp.float32, jnp.int32, bool)))
    start = (0, score, obs, state, repeat(policy.initial_memory(), episodes))
    return jax.lax.while_loop(playing, play, start)[1]


def check_episodes_fit(env: Env, episodes: int) -> None:
    each = size_in_bytes(jax.eval_shape(lambda: env.reset(jax.random.key(0)))) + _BYTES_PER_SCORE
    check_free(2 * each * episodes, f"episodes={episodes}")  # before a step, and after it
    Count(1, MAX_INT32 - 1)("episodes", episodes)
