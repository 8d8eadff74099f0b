"""NAVIX's gymnax adapter merges the two endings, and spends a step on each reset."""

from typing import Any

from jax import Array

from purerl.base.pytrees import Tree
from purerl.envs.gymnax_import import Environment

_TERMINATION = 2  # of NAVIX's `StepType`


def is_its_adapter(env: Any) -> bool:
    step = getattr(type(env), "step", None)
    return getattr(step, "__module__", None) == "navix.environments.wrappers"


class Mended(Environment):  # type: ignore[misc]
    """The same task and state, with gymnax's own `step`."""

    def __init__(self, adapter: Any) -> None:
        self.adapter = type(adapter)(adapter.env.replace(disable_autoreset=True))

    def reset_env(self, key: Array, params: Tree) -> tuple[Tree, Tree]:
        return self.adapter.reset(key, params)

    def step_env(self, key: Array, state: Tree, action: Array, params: Tree) -> tuple[Any, ...]:
        obs, state, reward, _, info = self.adapter.step(key, state, action, params)
        return obs, state, reward, state.timestep.step_type == _TERMINATION, info
