"""Tiny gymnax environments whose values are known."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from purerl.base.pytrees import Tree, pytree
from purerl.envs.gymnax_import import environment, spaces

# Far from zero and different by dimension, so that a forgotten bound shows.
_LOW, _HIGH = np.float32([10.0, -3.0]), np.float32([14.0, -2.0])


@pytree
class CueState(environment.EnvState):
    cue: Array


@pytree
class CueParams(environment.EnvParams):
    max_steps_in_episode: int = 5
    reward: float = 1.0
    offset: float = 100.0


class Cue(environment.Environment):
    """Each step shows a fair coin, as `offset` + 0 or 1, and the best action earns `reward`.

    Discrete actions are 0, 1 and 2, and only the coin's own value pays. Continuous ones lie in
    [10, 14] x [-3, -2]; the best is (11, -2.75) for a 0 and (13, -2.25) for a 1, and the pay
    falls with the squared distance from it. Episodes end only at the time limit, 5 by default.
    """

    def __init__(self, continuous: bool = False) -> None:
        self.continuous = continuous

    @property
    def default_params(self) -> CueParams:
        return CueParams()

    def reset_env(self, key: Array, params: CueParams) -> tuple[Tree, CueState]:
        state = CueState(jnp.zeros((), jnp.int32), self.toss(key))
        return self.observe(key, state, None, params), state

    def step_env(
        self, key: Array, state: CueState, action: Tree, params: CueParams
    ) -> tuple[Tree, CueState, Array, Array, dict[str, Any]]:
        reward = params.reward * self.score(state, action)
        state = CueState(state.time + 1, self.toss(key))
        ended = self.is_terminated(state, params)
        return self.observe(key, state, action, params), state, reward, ended, {}

    def toss(self, key: Array) -> Array:
        return jax.random.bernoulli(key).astype(jnp.int32)

    def score(self, state: CueState, action: Tree) -> Array:
        """How good an action is: 1 for the best."""
        if not self.continuous:
            return action == state.cue
        unit = 2 * (action - _LOW) / (_HIGH - _LOW) - 1
        return 1 - jnp.square(unit - (state.cue - 0.5)).mean()

    def observe(self, key: Array, state: CueState, action: Tree, params: CueParams) -> Tree:
        return jnp.float32(params.offset + state.cue)[None]

    def is_terminated(self, state: CueState, params: CueParams) -> Array:
        return jnp.array(False)

    def action_space(self, params: CueParams | None = None) -> spaces.Space:
        return spaces.Box(_LOW, _HIGH, (2,)) if self.continuous else spaces.Discrete(3)

    def observation_space(self, params: CueParams) -> spaces.Space:
        return spaces.Box(params.offset, params.offset + 1, (1,))


class Steady(Cue):
    """One state, in which every action pays `reward`: it is worth `reward` / (1 - gamma)."""

    def toss(self, key: Array) -> Array:
        return jnp.zeros((), jnp.int32)

    def score(self, state: CueState, action: Tree) -> Array:
        return jnp.ones(())
