"""A trained policy, whole: raw observations in, the environment's own actions out."""

from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from purerl.agents import Agent
from purerl.distributions import Distribution
from purerl.envs import Env
from purerl.errors import UsageError
from purerl.loop.normalizers import ObservationNormalizer, unchanged
from purerl.loop.state import State, as_key
from purerl.networks.model import Model, Outputs
from purerl.pytrees import Tree, is_traced, pytree, repeat, split_axis
from purerl.spaces import Box, Task


@pytree
class Policy:
    """Weights with their normaliser and action bounds.

    Each method takes one observation, or a batch of them with any leading axes.
    """

    params: dict[str, Tree]
    normalizer: ObservationNormalizer | None
    reward_scale: Array
    agent: Agent
    task: Task

    @classmethod
    def of(cls, state: State, agent: Agent, env: Env) -> Self:
        rewards = state.reward_normalizer
        scale = jnp.ones(state.fault.shape[:-1]) if rewards is None else rewards.scale
        return cls(state.params, state.observation_normalizer, scale, agent, env.task)

    def initial_memory(self) -> Tree:
        """The memory at the start of an episode: `()` for a feed-forward policy."""
        return self._model.initial_memory()

    def act(self, key: Array, obs: Tree, greedy: bool = True) -> Tree:
        """The most likely action or, without `greedy`, a sample."""
        return self.step(key, self._no_memory("act"), obs, greedy)[0]

    def step(self, key: Array, memory: Tree, obs: Tree, greedy: bool = True) -> tuple[Tree, Tree]:
        """An action and the next memory, for any policy."""
        obs, leading = self.task.observations.as_batch(obs)
        key, greedy = as_key(key), greedy if is_traced(greedy) else bool(greedy)
        return _step(self, None if greedy is True else key, memory, obs, leading, greedy)

    def distribution(self, obs: Tree, memory: Tree = None) -> Distribution:
        """The action distribution in the environment's units, before actions are clipped."""
        out, leading = self._outputs("distribution", obs, memory)
        policy, space = out.policy, self.task.actions
        if isinstance(space, Box):
            policy = policy.rescaled(*(repeat(x, len(out.action)) for x in space.center_and_scale))  # type: ignore[union-attr]
        return split_axis(policy, leading)

    def value(self, obs: Tree, memory: Tree = None) -> Array:
        """The critic's value of a state, in raw reward units."""
        out, leading = self._outputs("value", obs, memory)
        return split_axis(out.value, leading) * self.reward_scale

    def q_values(self, obs: Tree, memory: Tree = None) -> Array:
        """The critic's value of each discrete action, in raw reward units."""
        out, leading = self._outputs("q_values", obs, memory)
        return split_axis(out.q_values, leading) * self.reward_scale

    def q(self, obs: Tree, action: Tree, memory: Tree = None) -> Array:
        """The critic's value of an action as the environment takes it, in raw reward units.

        The leading axes of `obs` and `action` broadcast against each other.
        """
        space, observations = self.task.actions, self.task.observations
        action, shape = space.from_env(action), space.example().shape
        obs, seen = observations.as_batch(obs)
        leading = jnp.broadcast_shapes(seen, action.shape[: action.ndim - len(shape)])
        obs = observations.map(
            lambda field, x: jnp.broadcast_to(x, leading + field.shape), split_axis(obs, seen)
        )
        out, _ = self._outputs("q", obs, memory)
        action = jnp.broadcast_to(action, leading + shape).reshape(-1, *shape)
        return split_axis(out.q(action), leading) * self.reward_scale

    @property
    def _model(self) -> Model:
        if jnp.ndim(self.reward_scale):
            raise UsageError(
                f"this is a batch of policies, of shape {self.reward_scale.shape}; use jax.vmap, "
                "or take one with jax.tree.map(lambda x: x[i], policy)"
            )
        return self.agent.model(self.task, self.normalizer or unchanged)

    def _no_memory(self, method: str) -> Tree:
        if self._model.remembering:
            raise UsageError(
                f"this policy is recurrent, so `{method}` needs its memory: start from "
                "policy.initial_memory() and use policy.step(key, memory, obs)"
            )
        return ()

    def _outputs(self, method: str, obs: Tree, memory: Tree) -> tuple[Outputs, tuple[int, ...]]:
        obs, leading = self.task.observations.as_batch(obs)
        memory = self._no_memory(method) if memory is None else memory
        return _batch_outputs(self, obs, leading, memory), leading

    def __repr__(self) -> str:
        return f"Policy({self.agent.name})"


def _batch_outputs(policy: Policy, obs: Tree, leading: tuple[int, ...], memory: Tree) -> Outputs:
    def as_batch(start: Array, x: Array) -> Array:
        return jnp.broadcast_to(x, leading + start.shape).reshape(-1, *start.shape)

    initial = policy.initial_memory()
    if len({jax.tree.structure(x) for x in (memory, initial)}) > 1:
        raise UsageError("memory must come from policy.initial_memory() or from policy.step")
    memory = jax.tree.map(as_batch, initial, memory)
    return Outputs(policy._model, policy.params, obs, memory)


@partial(jax.jit, static_argnames="leading")
def _step(
    policy: Policy,
    key: Array | None,
    memory: Tree,
    obs: Tree,
    leading: tuple[int, ...],
    greedy: Any,
) -> tuple[Tree, Tree]:
    out = _batch_outputs(policy, obs, leading, memory)
    action = out.policy.mode()
    if key is not None:
        action = jnp.where(greedy, action, out.policy.sample(key))
    return split_axis((jax.vmap(policy.task.actions.to_env)(action), out.next_memory), leading)
