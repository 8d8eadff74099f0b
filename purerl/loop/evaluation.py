"""Scoring a policy on fresh episodes."""

import warnings
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from purerl.agents.rules import Count
from purerl.compiling import Program
from purerl.envs import Env, EnvLike, make_env
from purerl.errors import UsageError
from purerl.loop.policy import Policy
from purerl.loop.state import as_key
from purerl.pytrees import Tree, is_traced, repeat

EPISODES = 128
_MAX_STEPS = 100_000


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
    environment's limit if that is later, and then with a warning.
    """
    env = make_env(env)
    if not isinstance(policy, Policy):
        raise UsageError(f"expected a policy, such as run.policy, got {policy!r}")
    trained, given = policy.task.shapes, env.task.shapes
    if trained != given:
        raise UsageError(f"the policy has {trained}, but {env.name} has {given}")
    by_default = max_steps is None
    if max_steps is None:
        max_steps = max(env.task.max_steps or 0, _MAX_STEPS)
    episodes, max_steps = Count()("episodes", episodes), Count()("max_steps", max_steps)
    result = _evaluate(as_key(key), policy, env, episodes, bool(greedy), max_steps)
    if by_default and not is_traced(result.finished) and not result.finished.all():
        warnings.warn(
            f"{(~result.finished).sum()} of {episodes} episodes never ended, and were stopped at "
            f"{max_steps:,} steps; give the environment a time limit, or pass max_steps",
            stacklevel=2,
        )
    return result


@partial(Program, static_argnames=("episodes", "greedy"))
def _evaluate(
    key: Array, policy: Policy, env: Env, episodes: int, greedy: bool, max_steps: int
) -> Evaluation:
    def playing(carry: Tree) -> Array:
        time, score, *_ = carry
        return ~score.finished.all() & (time < max_steps)

    def play(carry: Tree) -> Tree:
        time, score, obs, state, memory = carry
        keys = jax.random.split(jax.random.fold_in(key, time), episodes + 1)
        action, memory = policy.step(keys[0], memory, obs, greedy)
        outcome = jax.vmap(env.step)(keys[1:], state, action)
        score = Evaluation(
            score.returns + jnp.where(score.finished, 0.0, outcome.reward),
            score.lengths + ~score.finished,
            score.finished | outcome.terminated | outcome.truncated,
        )
        return time + 1, score, outcome.obs, outcome.state, memory

    key, reset_key = jax.random.split(key)
    obs, state = jax.vmap(env.reset)(jax.random.split(reset_key, episodes))
    score = Evaluation(*(jnp.zeros(episodes, dtype) for dtype in (jnp.float32, jnp.int32, bool)))
    start = (0, score, obs, state, repeat(policy.initial_memory(), episodes))
    return jax.lax.while_loop(playing, play, start)[1]
