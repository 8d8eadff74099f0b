"""Scoring a policy on fresh episodes."""

import warnings
from dataclasses import field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from purerl._speed import Program
from purerl.base.pytrees import (
    Tree,
    Unpacks,
    all_finite,
    at_most,
    is_traced,
    pytree,
    repeat,
    select,
    size_in_bytes,
)
from purerl.base.rules import MAX_INT32, Count
from purerl.envs import Env, EnvLike, Outcome, make_env
from purerl.envs.hosted import Played, is_hosted, outcomes, stand_in
from purerl.envs.info import Tally
from purerl.envs.parallel import side_by_side, variants
from purerl.envs.starts import without_resets
from purerl.errors import UsageError, brief
from purerl.own_code import edition
from purerl.training.memory import check_free
from purerl.training.policy import Policy, RandomPolicy
from purerl.training.state import as_key

EPISODES = 128
_MAX_STEPS = 100_000
_MOST_COPIES = 16  # of an environment on the host
_BYTES_PER_SCORE = 17  # with its key


@pytree
class Evaluation(Unpacks):
    """One entry for each episode. It unpacks as its first three fields."""

    returns: Array
    lengths: Array
    finished: Array  # false where the episode was still running at `max_steps`
    info: dict[str, Array] = field(default_factory=dict)  # the entries of the env's `report`
    _fields = ("returns", "lengths", "finished")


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
    its return so far. The returns of a policy that has diverged are NaN. A parameter of the
    environment that follows a schedule has its final value.
    """
    env = make_env(env)
    check_policy_fits(policy, env)
    by_default = max_steps is None
    if max_steps is None:
        max_steps = max(env.task.max_steps or 0, _MAX_STEPS)
    episodes, max_steps = Count()("episodes", episodes), Count(1, MAX_INT32)("max_steps", max_steps)
    # A program that is known to be greedy draws no actions.
    choice = greedy if is_traced(greedy) else None if greedy else False
    result = _play(as_key(key), policy, env, episodes, choice, max_steps)
    if by_default and not is_traced(result.finished) and not result.finished.all():
        warnings.warn(
            f"{(~result.finished).sum()} of {episodes} episodes never ended, and were stopped at "
            f"{max_steps:,} steps; give the environment a time limit, or pass max_steps",
            stacklevel=2,
        )
    return result


def random_return(env: Env) -> float:
    """The mean return of actions that are drawn evenly."""
    max_steps = max(env.task.max_steps or 0, _MAX_STEPS)
    played = _play(jax.random.key(0), RandomPolicy(env.task), env, EPISODES, False, max_steps)
    return float(np.mean(played.returns))


def _play(key: Array, policy: Any, env: Env, *limits: Any) -> Evaluation:
    return (_evaluate_on_the_host if is_hosted(env) else _evaluate)(key, policy, env, *limits)


@partial(Program, static_argnames="episodes")
def _evaluate(
    key: Array, policy: Policy, env: Env, episodes: int, choice: Any, max_steps: int
) -> Evaluation:
    def playing(carry: Tree) -> Array:
        return ~carry[1].finished.all()

    def play(carry: Tree) -> Tree:
        time, score, tally, obs, state, memory = carry
        keys = jax.random.split(jax.random.fold_in(key, time), episodes + 1)
        action, memory = policy.step(keys[0], memory, obs, True if choice is None else choice)
        outcome = envs.each(Env.step, keys[1:], state, action)
        score, tally = _counted(score, tally, diverged, obs, outcome)
        return time + 1, score, tally, outcome.obs, outcome.state, memory

    check_episodes_fit(env, episodes)
    diverged = policy.diverged
    key, reset_key = jax.random.split(key)
    # With fewer episodes than a parameter has values, they are spread evenly over those.
    most = max(variants(env).values(), default=1)
    numbers = jnp.arange(episodes) * most // episodes if most > episodes else jnp.arange(episodes)
    envs = without_resets(side_by_side(env, numbers, jnp.float32(1)))  # at the end of any schedule
    obs, state = envs.reset(jax.random.split(reset_key, episodes))
    score, tally, memory = _before_playing(policy, env, episodes)
    start = (jnp.int32(0), score, tally, obs, state, memory)
    _, score, tally, *_ = at_most(max_steps, playing, play, start)
    return _with_info(score, tally, env)


def _evaluate_on_the_host(
    key: Array, policy: Policy, env: Env, episodes: int, choice: Any, max_steps: int
) -> Evaluation:
    """A few episodes at a time, each from a seed of its own."""
    from purerl.envs.hosted.copies import Copies

    if any(map(is_traced, jax.tree.leaves((key, policy, env, choice)))):
        env.reset(key)  # which refuses
    check_episodes_fit(env, episodes)
    rounds = -(-episodes // _MOST_COPIES)
    count, diverged, scores = -(-episodes // rounds), policy.diverged, []
    with Copies(env, count, dict(env.report)) as copies, edition((policy, env)):
        for round_key in jax.random.split(key, rounds):
            score, tally, memory = _before_playing(policy, env, count)
            obs = copies.reset(jax.random.key_data(round_key))
            for time in range(max_steps):
                action, memory = _act(round_key, time, policy, memory, obs, choice is None)
                played, next_obs = copies.step(action)
                score, tally = _count(score, tally, diverged, obs, env, played)
                if np.asarray(score.finished).all():
                    break
                obs = next_obs
            scores.append(_with_info(score, tally, env))
    return jax.tree.map(lambda *parts: jnp.concatenate(parts)[:episodes], *scores)


@partial(jax.jit, static_argnames="greedy")
def _act(key: Array, time: int, policy: Policy, memory: Tree, obs: Tree, greedy: bool) -> Tree:
    return policy.step(jax.random.fold_in(key, time), memory, obs, greedy)


@jax.jit
def _count(score: Any, tally: Tally, diverged: Array, obs: Tree, env: Env, played: Played) -> Tree:
    return _counted(score, tally, diverged, obs, outcomes(env, played, axes=1))


def _before_playing(policy: Policy, env: Env, episodes: int) -> tuple[Evaluation, Tally, Tree]:
    zeros = partial(jnp.zeros, episodes)
    score = Evaluation(zeros(jnp.float32), zeros(jnp.int32), zeros(bool))
    return score, *repeat((Tally.empty(env.report), policy.initial_memory()), episodes)


def _counted(
    score: Evaluation, tally: Tally, diverged: Array, obs: Tree, outcome: Outcome
) -> tuple[Evaluation, Tally]:
    """With one more step, from `obs`, of each episode that is still running."""
    # An argmax of NaNs is an action too, and would earn a plausible score.
    reward = jnp.where(jax.vmap(all_finite)(obs) & ~diverged, outcome.reward, jnp.nan)
    if outcome.tally is not None:
        tally = select(score.finished, tally, tally.then(outcome.tally))
    return Evaluation(
        score.returns + jnp.where(score.finished, 0.0, reward),
        score.lengths + ~score.finished,
        score.finished | outcome.terminated | outcome.truncated | jnp.isnan(reward),
    ), tally


def _with_info(score: Evaluation, tally: Tally, env: Env) -> Evaluation:
    failed, reported = jnp.isnan(score.returns), tally.reported(env.report)
    return score._replace(info={k: jnp.where(failed, jnp.nan, x) for k, x in reported.items()})


def check_policy_fits(policy: Policy, env: Env) -> None:
    if not isinstance(policy, Policy):
        raise UsageError(f"expected a policy, such as run.policy, got {brief(policy)}")
    trained, given = policy.task.shapes, env.task.shapes
    if trained != given:
        raise UsageError(f"the policy has {trained}, but {env.name} has {given}")


def check_episodes_fit(env: Env, episodes: int) -> None:
    start = jax.eval_shape(lambda: stand_in(env).reset(jax.random.key(0)))
    each = size_in_bytes(start) + _BYTES_PER_SCORE
    check_free(2 * each * episodes, f"episodes={episodes}")  # before a step, and after it
    Count(1, MAX_INT32 - 1)("episodes", episodes)
