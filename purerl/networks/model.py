"""An agent's networks together, and what they say about a batch of observations."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from purerl.distributions import Categorical, Distribution, SquashedGaussian, pick
from purerl.errors import UsageError
from purerl.networks.heads import ActionValues
from purerl.networks.network import Network
from purerl.pytrees import Tree, repeat
from purerl.short_axis import total
from purerl.spaces import MultiDiscrete, Task


@dataclass(frozen=True)
class Model:
    """An actor, a critic or both, for one task. It holds no weights.

    The weights are a dict with an entry for each group that has an optimiser of its own. A
    critic that shares the actor's torso keeps its head in the actor's group.
    """

    task: Task
    distribution: Callable[[Any, Array | None], Distribution]  # of the output and the mask
    actor: Network | None = None
    critic: Network | None = None
    critics: int = 1
    shared_torso: bool = False
    normalize: Callable[[Tree], Tree] = lambda features: features

    def init(self, key: Array) -> dict[str, Tree]:
        actor_key, critic_key = jax.random.split(key)
        x = self.task.observations.features(repeat(self.task.observations.example(), 1))
        params = {}
        if self.actor is not None:
            params["actor"], features = self.actor.init(actor_key, x)
        if self.critic is None:
            return params
        critic, action = self.critic, self.encode_action(repeat(self.task.actions.example(), 1))
        if self.shared_torso:
            params["actor"]["critic"] = {"head": critic.head.init(critic_key, features)}
        elif self.critics == 1:
            params["critic"] = critic.init(critic_key, x, action)[0]
        else:
            keys = jax.random.split(critic_key, self.critics)
            params["critic"] = jax.vmap(lambda key: critic.init(key, x, action)[0])(keys)
        return params

    @property
    def remembering(self) -> dict[str, Network]:
        """The networks that have a memory."""
        networks = {"actor": self.actor, "critic": None if self.shared_torso else self.critic}
        return {name: net for name, net in networks.items() if net and net.cell is not None}

    def initial_memory(self) -> Tree:
        seen = self.task.observations
        return {name: net.initial_memory(seen) for name, net in self.remembering.items()} or ()

    def encode_action(self, action: Array) -> Array:
        """An action as a critic's input."""
        space = self.task.actions
        if isinstance(space, MultiDiscrete):
            return jax.nn.one_hot(action, space.noise_shape[-1], dtype=jnp.float32)
        return action


@dataclass(frozen=True)
class Outputs:
    """What the networks say about a flat batch of raw observations: the `out` of a loss term.

    Each attribute has one entry per sample, and is computed when it is first used. Continuous
    actions are unit actions: -1 and 1 are the environment's bounds.
    """

    model: Model
    params: dict[str, Tree]
    obs: Tree
    memory: Tree = ()
    ended: Array | None = None  # see Network.features
    noise: Array | None = None

    @cached_property
    def policy(self) -> Distribution:
        """The action distribution."""
        if self.model.actor is None:
            return self.model.distribution(self.q_values, self.mask)
        output = self.model.actor.output(self.params["actor"], self._actor[0])
        return self.model.distribution(output, self.mask)

    @cached_property
    def action(self) -> Array:
        """The policy's own action, with its gradient: a sample in `sac`, else the greedy one."""
        return self.policy.mode() if self.noise is None else self.policy.sample_with(self.noise)

    @cached_property
    def entropy(self) -> Array:
        """The policy's entropy. A squashed Gaussian's is estimated from `action`."""
        if isinstance(self.policy, SquashedGaussian) and self.noise is not None:
            return -self.policy.log_prob_with(self.noise)
        return self.policy.entropy()

    @cached_property
    def value(self) -> Array:
        """V(s). An action-value critic gives its mean under a discrete actor, else Q(s, action)."""
        if self._critic_network.mixer is not None:
            return self.q(self.action)
        if not isinstance(self._critic_network.head, ActionValues):
            return self._critic_outputs[0]
        if self.model.actor is not None and isinstance(self.policy, Categorical):
            return total(self.policy.probs * self.q_values)
        return self.q(self.action)

    @cached_property
    def q_values(self) -> Array:
        """Q(s, .) of discrete actions, [samples, actions]: the smallest of twin critics."""
        if not isinstance(self._critic_network.head, ActionValues):
            raise UsageError("this agent's critic has no value for each action")
        return reduce(jnp.minimum, self._critic_outputs)

    def q(self, action: Array) -> Array:
        """Q(s, action): the smallest of twin critics."""
        return reduce(jnp.minimum, self.each_q(action))

    def each_q(self, action: Array) -> Array:
        """Q(s, action) of each critic, [critics, samples]."""
        if isinstance(self._critic_network.head, ActionValues):
            return pick(self._critic_outputs, repeat(action, self.model.critics))
        if self._critic_network.mixer is None:
            raise UsageError("this agent's critic values states, not actions: use `value`")
        return self._apply_critics(self.model.encode_action(action))

    @property
    def temperature(self) -> Array:
        """The weight that `sac` gives to entropy."""
        return jnp.exp(self.params["temperature"])

    @property
    def mask(self) -> Array | None:
        """The allowed actions, if the observation says."""
        return self.model.task.observations.mask(self.obs)

    @property
    def next_memory(self) -> Tree:
        return {name: getattr(self, f"_{name}")[1] for name in self.model.remembering} or ()

    @cached_property
    def _inputs(self) -> Tree:
        return self.model.normalize(self.model.task.observations.features(self.obs))

    def _features(self, name: str, network: Network, params: Tree) -> tuple[Array, Tree]:
        memory = self.memory[name] if self.memory else ()
        return network.features(params, self._inputs, memory, self.ended)

    @cached_property
    def _actor(self) -> tuple[Array, Tree]:
        assert self.model.actor is not None
        return self._features("actor", self.model.actor, self.params["actor"])

    @cached_property
    def _critic(self) -> tuple[Array, Tree]:
        return self._features("critic", self._critic_network, self.params["critic"])

    @property
    def _critic_network(self) -> Network:
        if self.model.critic is None:
            raise UsageError("this agent has no critic")
        return self.model.critic

    @cached_property
    def _critic_outputs(self) -> Array:
        return self._apply_critics(None)

    def _apply_critics(self, action: Array | None) -> Array:
        network = self._critic_network
        if self.model.shared_torso:
            return network.output(self.params["actor"]["critic"], self._actor[0], action)[None]
        if self.model.critics == 1:
            return network.output(self.params["critic"], self._critic[0], action)[None]
        inputs = self._inputs

        def one_critic(params: Tree, action: Array | None) -> Array:
            return network.output(params, network.features(params, inputs, (), None)[0], action)

        # With an action each, the critics' first layers need no transposing.
        return jax.vmap(one_critic)(self.params["critic"], repeat(action, self.model.critics))
