"""The adapter for Jumanji."""

import functools
import inspect
import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import jumanji
import numpy as np
from jax import Array
from jumanji import registration, specs

from purerl.base.pytrees import Tree
from purerl.envs.env import Env
from purerl.envs.functions import from_dynamics
from purerl.envs.suites.suite import old_style
from purerl.spaces import MASK_KEY, Box, Discrete, MultiDiscrete

# Its rewards fade to nothing at the limit, so the limit is part of the task.
_LIMIT_IS_THE_END = "SearchAndRescue-v0"


@dataclass(frozen=True)
class Jumanji:
    name: str
    env: Any
    joint: tuple[int, ...] | None  # the sizes of several choices that are made as one

    @functools.partial(jax.jit, static_argnums=0)
    def reset(self, key: Array, params: Tree) -> tuple[Tree, Tree]:
        state, timestep = self.env.reset(old_style(key))
        return self._observe(timestep), state

    @functools.partial(jax.jit, static_argnums=0)
    def step(self, key: Array, state: Tree, action: Array, params: Tree) -> tuple[Any, ...]:
        if self.joint:
            action = jnp.stack(jnp.unravel_index(action, self.joint))
        state, timestep = self.env.step(state, jnp.asarray(action, self.env.action_spec.dtype))
        reward = jnp.sum(timestep.reward)  # several agents play as one team
        return self._observe(timestep), state, reward, timestep.last(), timestep.extras or {}

    def _observe(self, timestep: Any) -> dict[str, Array]:
        leaves = jax.tree.leaves_with_path(timestep.observation)
        obs = {jax.tree_util.keystr(path, simple=True, separator="."): x for path, x in leaves}
        return {**obs, MASK_KEY: obs[MASK_KEY].ravel()} if self.joint else obs


def tasks() -> list[str]:
    return sorted(jumanji.registered_environments())


def keywords(task: str) -> dict[str, Any]:
    return {name: x for name, x in _arguments(task).items() if name != "time_limit"}


def _arguments(task: str) -> dict[str, Any]:
    entry = registration._REGISTRY[task]
    parameters = inspect.signature(registration.load(entry.entry_point)).parameters
    return {name: x.default for name, x in parameters.items()} | entry.kwargs


def build(env_id: str, task: str, settings: dict[str, Any], limit: int | None) -> Env:
    timed = "time_limit" in _arguments(task)
    env = jumanji.make(task, **settings, **({"time_limit": limit} if timed and limit else {}))
    if timed:
        limit = env.time_limit
    if timed and task != _LIMIT_IS_THE_END:
        # Most tasks report their limit as a termination. Out of reach, it leaves only true ones.
        env.time_limit = 2**31 - 1
    actions, joint = _actions(env)
    dynamics = Jumanji(env_id, env, joint)
    return from_dynamics(dynamics, actions, _labels(env), {}, limit, lambda _: "last")


def _actions(env: Any) -> tuple[Any, tuple[int, ...] | None]:
    """The action space, and the sizes of the choices if one mask covers their combinations."""
    spec, mask = env.action_spec, getattr(env.observation_spec, MASK_KEY, None)
    if isinstance(spec, specs.DiscreteArray):
        return Discrete(int(spec.num_values)), None
    if mask is None:
        if jnp.issubdtype(spec.dtype, jnp.floating):
            return Box(spec.minimum, spec.maximum, spec.shape), None
        low, high = (np.broadcast_to(x, spec.shape).ravel() for x in (spec.minimum, spec.maximum))
        return MultiDiscrete(
            tuple((high - low + 1).tolist()), tuple(low.tolist()), spec.shape
        ), None
    if np.array_equal(mask.shape, spec.maximum + 1):
        return Discrete(math.prod(mask.shape)), mask.shape
    choices, options = mask.shape  # MultiCVRP declares one option too many
    return MultiDiscrete((options,) * choices), None


def _labels(env: Any) -> dict[str, Discrete]:
    """Some tasks also declare their step count as discrete, though it is a quantity."""
    return {
        name: Discrete(int(spec.num_values))
        for name, spec in vars(env.observation_spec).items()
        if isinstance(spec, specs.DiscreteArray) and name != "step_count"
    }
