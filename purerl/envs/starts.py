"""The starts of a rollout's new episodes, for environments whose resets are too dear to waste.

The episodes take them in turn, whichever environment they are in. So it is known ahead which
starts will be needed first, and those can be made together.
"""

import copy
import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from purerl.base.pytrees import Replaceable, Tree, pytree
from purerl.base.swaps import swappable
from purerl.envs.env import Env, Outcome
from purerl.envs.parallel import Parallel
from purerl.envs.restarts import restart_if


@pytree
class Starts(Replaceable):
    keys: Array  # one for each step, in case every one ends an episode
    taken: Array
    made: Tree = ()  # ahead of need

    def take(self, ended: Array) -> tuple[Array, "Starts"]:
        """The number of the start that each environment gets, if its episode has ended."""
        before = jnp.cumsum(ended, dtype=jnp.int32) - ended
        return self.taken + before, self.replace(taken=self.taken + ended.sum(dtype=jnp.int32))


def without_resets(envs: Parallel) -> Parallel:
    """If their resets are dear, environments that leave those to `restart`."""
    simulator: Any = envs.env.simulator
    if not getattr(simulator, "steps_per_start", 0) or envs.params is not None:
        return envs
    envs = copy.copy(envs)
    envs.env = envs.env.replace(simulator=dataclasses.replace(simulator, restarts=False))
    return envs


def starts_for(env: Env, keys: Array) -> Starts | None:
    """From a rollout's [time, env] keys. An environment that resets itself needs none."""
    if getattr(env.simulator, "restarts", True):
        return None
    return first_starts(env, jax.vmap(jax.vmap(lambda key: jax.random.split(key)[1]))(keys))


def restart(env: Env, outcome: Outcome, starts: Starts | None) -> tuple[Outcome, Starts | None]:
    if starts is None:
        return outcome, None
    (obs, state), starts = next_starts(env, outcome.ended, (outcome.obs, outcome.state), starts)
    return outcome.replace(obs=obs, state=state), starts


@swappable
def first_starts(env: Env, keys: Array) -> Starts:
    return Starts(keys.reshape(-1), jnp.zeros((), jnp.int32))


@swappable
def next_starts(env: Env, ended: Array, reached: Tree, starts: Starts) -> tuple[Tree, Starts]:
    """Each environment's observation and state: a new start, or where it has `reached`."""

    def one(ended: Array, key: Array, reached: Tree) -> Tree:
        return restart_if(ended, env.simulator.reset, (key, env.params), reached)

    numbers, starts = starts.take(ended)
    return jax.vmap(one)(ended, starts.keys[numbers], reached), starts
