"""What Brax and Playground share: a state that holds the observation, the reward and `done`."""

import functools
from dataclasses import dataclass
from typing import Any

import jax
from jax import Array

from purerl.envs.env import Env
from purerl.envs.functions import from_dynamics
from purerl.envs.suites.suite import old_style
from purerl.pytrees import Tree, select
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
        def again(before: Tree, _: None) -> tuple[Tree, None]:
            after = self.env.step(before, action)
            after = after.replace(reward=before.reward + after.reward)
            return select(before.done > 0, before, after), None

        state = self.env.step(state, action)
        if self.repeats > 1:
            state = jax.lax.scan(again, state, length=self.repeats - 1)[0]
        return state.obs, state, state.reward, state.done


def from_physics(env_id: str, env: Any, limit: int, repeats: int = 1) -> Env:
    actions = Box(-1.0, 1.0, (env.action_size,))
    return from_dynamics(Physics(env_id, env, repeats), actions, params={}, max_steps=limit)
