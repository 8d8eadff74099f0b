"""The adapter for Craftax."""

from dataclasses import dataclass
from typing import Any

from craftax.craftax_env import make_craftax_env_from_name
from jax import Array

from purerl.base.pytrees import Tree
from purerl.envs import parameters
from purerl.envs.env import Env
from purerl.envs.functions import from_dynamics
from purerl.envs.suites.suite import old_style
from purerl.spaces import Discrete


@dataclass(frozen=True)
class Craftax:
    name: str
    env: Any

    def reset(self, key: Array, params: Tree) -> tuple[Tree, Tree]:
        return self.env.reset(old_style(key), self._endless(params))

    def step(self, key: Array, state: Tree, action: Array, params: Tree) -> tuple[Any, ...]:
        step = self.env.step(old_style(key), state, action, self._endless(params))
        return *step[:4], self._achievements(step[1])

    def _achievements(self, state: Tree) -> dict[str, Array]:
        """So far. Craftax's own info is zero until the player dies, even at the time limit."""
        if "Classic" in self.name:  # importing a game loads its textures
            from craftax.craftax_classic.envs.common import compute_score

            return compute_score(state, done=True)
        from craftax.craftax.envs.common import log_achievements_to_info

        return log_achievements_to_info(state, done=True)

    def _endless(self, params: Tree) -> Tree:
        """Craftax folds its limit into `done`. Without one, `done` is a termination."""
        return self.env.default_params.replace(**params, max_timesteps=2**31 - 1)


def tasks() -> list[str]:
    games, views = ("Craftax", "Craftax-Classic"), ("Symbolic", "Pixels")
    return [f"{game}-{view}-v1" for game in games for view in views]


def keywords(task: str) -> dict[str, Any]:
    return {}  # all its parameters are traced


def build(env_id: str, task: str, settings: dict[str, Any], limit: int | None) -> Env:
    env = make_craftax_env_from_name(task, auto_reset=False)
    fields = parameters.by_name(env.default_params)
    own_limit = fields.pop("max_timesteps")
    params = {name: x for name, x in fields.items() if isinstance(x, int | float)}
    actions = Discrete(env.num_actions)
    dynamics = Craftax(env_id, env)
    return from_dynamics(dynamics, actions, None, params, limit or own_limit, lambda _: "last")
