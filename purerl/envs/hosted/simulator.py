"""What compiled code knows of an environment that runs on the host."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from purerl.base.pytrees import Tree
from purerl.envs.env import Env, Outcome, Transition
from purerl.errors import UsageError


class Played(NamedTuple):
    """A step that the host has taken. `obs` is where it led, before any reset."""

    obs: Tree
    reward: Any
    terminated: Any
    truncated: Any
    info: dict[str, Any]


@dataclass(frozen=True)
class Hosted:
    """It computes nothing, and only repeats a `Played` that it is given as its parameters."""

    name: str
    make: Callable[[], Any]
    built_with: tuple[tuple[str, Any], ...]
    workers: bool
    info_shapes: tuple[tuple[str, tuple[int, ...]], ...]
    declared: Any = field(compare=False)
    truncates_only_at_limit = False

    @property
    def settings(self) -> Mapping[str, Any]:
        return dict(self.built_with)

    def observation_space(self, params: Tree) -> Any:
        return self.declared

    def with_fields(self, env: Env, fields: Mapping[str, Any]) -> Env:
        from purerl.envs.hosted.adapter import changed

        return changed(env, fields).replace(time_limit_terminates=env.time_limit_terminates)

    def draw(self, key: Array, params: Played | None) -> Played:
        if params is None:
            raise UsageError(
                f"{self.name} runs on the host, so no compiled program can step it; train on it "
                "with purerl.fit, and call evaluate outside jit and vmap"
            )
        return params

    def reset(self, key: Array, params: Played | None) -> tuple[Tree, Tree]:
        return self.draw(key, params).obs, ()

    def step(self, draw: Played, state: Tree, action: Tree, params: Tree) -> Outcome:
        return self.transition(None, state, action, draw).then(draw.obs, ())

    def transition(self, key: Any, state: Tree, action: Tree, params: Tree) -> Transition:
        played = self.draw(key, params)
        return Transition.of(played.obs, (), *played[1:])


def is_hosted(env: Env) -> bool:
    return isinstance(env.simulator, Hosted)


def stand_in(env: Env) -> Env:
    """An environment that can be traced for this one's shapes. A hosted one gives only zeros."""
    if not isinstance(env.simulator, Hosted):
        return env
    obs = env.task.observations.map(lambda x: np.zeros(x.shape, x.dtype))
    info = {name: np.zeros(shape, np.float32) for name, shape in env.simulator.info_shapes}
    return env.replace(params=Played(obs, np.float32(0), np.False_, np.False_, info))


def outcomes(env: Env, played: Played, axes: int) -> Outcome:
    """Of steps with so many leading axes, in which the info may lack what nothing reads."""

    def one(played: Played) -> Outcome:
        info = stand_in(env).params.info | played.info
        return env.step_with(played._replace(info=info), (), None)

    for _ in range(axes):
        one = jax.vmap(one)
    return one(played)
