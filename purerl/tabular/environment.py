"""A finite MDP as a gymnax environment."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from purerl.base.pytrees import pytree
from purerl.base.rules import Count
from purerl.envs.gymnax_import import environment, spaces
from purerl.tabular.mdp import MDP


@pytree
class TabularState(environment.EnvState):
    time: Array
    index: Array


@pytree
class TabularParams(environment.EnvParams):
    transitions: Array = dataclasses.field(kw_only=True)
    rewards: Array = dataclasses.field(kw_only=True)
    start: Array = dataclasses.field(kw_only=True)


class TabularEnv(environment.Environment):
    """Observations and actions are integers. The MDP's gamma plays no part: agents bring theirs."""

    def __init__(self, mdp: MDP, max_steps_in_episode: int) -> None:
        self.mdp = mdp
        self._max_steps_in_episode = Count()("max_steps_in_episode", max_steps_in_episode)

    @property
    def default_params(self) -> TabularParams:
        params = TabularParams(
            transitions=self.mdp.transitions, rewards=self.mdp.rewards, start=self.mdp.start
        )
        return params.replace(max_steps_in_episode=self._max_steps_in_episode)

    @property
    def num_actions(self) -> int:
        return self.mdp.num_actions

    def reset_env(self, key: Array, params: TabularParams) -> tuple[Array, TabularState]:
        state = TabularState(time=jnp.zeros((), jnp.int32), index=_draw(key, params.start))
        return self.observe(key, state, None, params), state

    def step_env(
        self, key: Array, state: TabularState, action: Array, params: TabularParams
    ) -> tuple[Array, TabularState, Array, Array, dict[str, Any]]:
        index = _draw(key, jnp.asarray(params.transitions)[state.index, action])
        reward = jnp.asarray(params.rewards)[state.index, action, index]
        state = TabularState(time=state.time + 1, index=index)
        observation = self.observe(key, state, action, params)
        return observation, state, reward, self.is_terminated(state, params), {}

    def observe(
        self, key: Array, state: TabularState, action: Array | None, params: TabularParams
    ) -> Array:
        return self.mdp.observations[state.index]

    def is_terminated(self, state: TabularState, params: TabularParams) -> Array:
        return self.mdp.terminal[state.index]

    def action_space(self, params: TabularParams | None = None) -> spaces.Discrete:
        return spaces.Discrete(self.num_actions)

    def observation_space(self, params: TabularParams | None = None) -> spaces.Discrete:
        return spaces.Discrete(self.mdp.num_observations)

    def state_space(self, params: TabularParams) -> spaces.Dict:
        return spaces.Dict(
            {
                "time": spaces.Discrete(params.max_steps_in_episode + 1),
                "index": spaces.Discrete(self.mdp.num_states),
            }
        )


def _draw(key: Array, probabilities: Array) -> Array:
    return jax.random.categorical(key, jnp.log(probabilities)).astype(jnp.int32)
