"""What Brax and Playground share: a state that holds the observation, the reward and `done`."""

import functools
from dataclasses import dataclass
from typing import Any

import jax
from jax import Array

from purerl.base.pytrees import Tree
from purerl.envs.env import Env, Transition, repeated
from purerl.envs.functions import from_dynamics
from purerl.envs.suites.suite import old_style
from purerl.spaces import Box


@dataclass(frozen=True)
class Physics:
    """A bare environment. The suites' wrappers drop the final observation and reuse one start."""

    name: str
    env: Any
    repeats: int  # of each action

    @functools.partial(jax.jit, static_argnums=0)
    def reset(self, key: Array, params: Tree) -> tuple[Tree, Tree]:
        state = self.env.reset(old_style(key))
        return state.obs, state

    @functools.partial(jax.jit, static_argnums=0)
    def step(self, key: Array, state: Tree, action: Array, params: Tree) -> tuple[Any, ...]:
        def once(key: Array, state: Tree) -> Transition:
            state = self.env.step(state, action)
            return Transition.of(state.obs, state, state.reward, state.done, info=state.metrics)

        if self.repeats == 1:
            return once(key, state)
        return repeated(once, jax.random.split(key, self.repeats), state)


def from_physics(env_id: str, env: Any, limit: int, repeats: int = 1) -> Env:
    actions = Box(-1.0, 1.0, (env.action_size,))
    return from_dynamics(Physics(env_id, env, repeats), actions, None, {}, limit, _usual_way)


def _usual_way(name: str) -> str:
    """Most metrics are parts of the reward, which add up."""
    if name.endswith(("_position", "distance_from_origin")):
        return "last"
    return "mean" if name.endswith("_velocity") else "sum"
