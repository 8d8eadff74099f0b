"""A policy's steps as arrays."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from purerl._speed import Program
from purerl.base.pytrees import Tree, is_traced, repeat, select, size_in_bytes
from purerl.base.rules import Count
from purerl.envs import Env, EnvLike, make_env
from purerl.envs.parallel import side_by_side
from purerl.experience import Steps
from purerl.spaces import Box
from purerl.training.evaluation import check_policy_fits
from purerl.training.memory import check_free
from purerl.training.policy import Policy, batch_outputs
from purerl.training.state import as_key


def rollout(
    key: Array, policy: Policy, env: EnvLike, length: int, num_envs: int = 1, greedy: bool = False
) -> Steps:
    """A policy's [time, env] steps, in the form of `as_steps`. It is a pure function.

    Each environment starts a new episode, and another after each ending. A parameter of the
    environment that follows a schedule has its final value.

    Args:
        key: The source of the episodes and the actions.
        policy: Such as `run.policy`. If it has diverged, the rewards are NaN.
        env: As in `train`.
        length: The steps in each environment.
        num_envs: The environments, side by side.
        greedy: Whether to take the most likely action. The steps then have no `log_prob`.
    """
    check_policy_fits(policy, env := make_env(env))
    sizes = Count()("length", length), Count()("num_envs", num_envs)
    choice = greedy if is_traced(greedy) else None if greedy else False
    steps = _rollout(as_key(key), policy, env, choice, *sizes)
    return steps if choice is False else steps.replace(log_prob=None)


@partial(Program, static_argnames=("length", "count"))
def _rollout(key: Array, policy: Policy, env: Env, choice: Any, length: int, count: int) -> Steps:
    def step(carry: Tree, key: Array) -> tuple[Tree, Steps]:
        (obs, state, memory), keys = carry, jax.random.split(key, count + 1)
        out = batch_outputs(policy, *env.task.observations.as_batch(obs), memory)
        chosen = out.policy.mode()
        if choice is not None:
            chosen = jnp.where(choice, chosen, out.policy.sample(keys[0]))
        action = jax.vmap(space.to_env)(chosen)
        to = envs.each(Env.step, keys[1:], state, action)
        reward = jnp.where(diverged, jnp.nan, to.reward)
        log_prob = out.policy.log_prob(space.from_env(action)) - log_unit  # after clipping
        taken = Steps(
            obs, action, reward, to.terminated, to.truncated, to.final_obs, to.info, log_prob
        )
        return (to.obs, to.state, select(to.ended, forgotten, out.next_memory)), taken

    space, diverged = env.task.actions, policy.diverged
    log_unit = jnp.log(space.center_and_unit[1]).sum() if isinstance(space, Box) else 0.0
    what = f"length={length}"
    check_free(2 * length * count * size_in_bytes(jax.eval_shape(env.reset, key)[0]), what)
    key, reset_key = jax.random.split(key)
    envs = side_by_side(env, jnp.arange(count), jnp.float32(1))
    forgotten = repeat(policy.initial_memory(), count)
    start = (*envs.reset(jax.random.split(reset_key, count)), forgotten)
    return jax.lax.scan(step, start, jax.random.split(key, length))[1]
