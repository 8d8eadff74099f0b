"""Agents whose actor climbs an action-value critic that learns from replay."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import jax.numpy as jnp
from jax import Array

from purerl.agents import terms
from purerl.agents.agent import Algorithm
from purerl.agents.exploration import Exploration
from purerl.agents.factory import algorithm
from purerl.agents.settings import Shared
from purerl.experience import Batch, Replay
from purerl.metrics import Metrics, when
from purerl.networks.model import Outputs
from purerl.networks.models import deterministic_actor, soft_actor
from purerl.pytrees import Scalar, Tree
from purerl.spaces import Box, draw_noise
from purerl.updates import Context, Learning, TargetNetworks, term
from purerl.updates.targets import n_step_target

_VALUE = {"value": term(terms.action_value, on="critic")}
_Q = {"q": term(terms.q, on="critic")}


@algorithm(num_envs=1, activation="relu")
def ddpg(
    shared: Shared,
    *,
    buffer_size: int = 100_000,
    batch_size: int = 128,
    warmup_steps: int | None = None,
    rollout_length: int = 1,
    updates_per_iteration: int = 1,
    n_step: int = 1,
    actor_ramp_updates: int = 500,
    target_rate: Scalar = 0.02,
    exploration_noise: Scalar = 0.2,
) -> Algorithm:
    """Deep deterministic policy gradient (Lillicrap et al., 2016).

    `noise_correlation` makes the exploration noise an Ornstein-Uhlenbeck process. For plain DPG
    (Silver et al., 2014), turn off the target networks with `target_rate=1`, and replay with
    `buffer_size` and `batch_size` equal to `num_envs` and `warmup_steps=0`.
    """
    return Algorithm(
        model=partial(deterministic_actor, noise=exploration_noise),
        exploration=Exploration(random_warmup=True),
        experience=Replay(
            buffer_size, batch_size, n_step, warmup_steps, updates_per_iteration, rollout_length
        ),
        losses={"policy": term(terms.deterministic_policy), **_VALUE},
        learner=ActionValueGradient(
            lambda after, noise: after.value, TargetNetworks(target_rate), actor_ramp_updates
        ),
        diagnostics=_Q,
    )


@algorithm(num_envs=1, activation="relu")
def td3(
    shared: Shared,
    *,
    buffer_size: int = 100_000,
    batch_size: int = 128,
    warmup_steps: int | None = None,
    rollout_length: int = 1,
    updates_per_iteration: int = 1,
    n_step: int = 1,
    actor_ramp_updates: int = 500,
    target_rate: Scalar = 0.04,
    exploration_noise: Scalar = 0.2,
    target_noise: Scalar = 0.2,
    target_noise_clip: Scalar = 0.5,
    actor_period_updates: int = 2,
) -> Algorithm:
    """Twin delayed DDPG (Fujimoto et al., 2018): three guards against overestimated values.

    Targets take the smaller of two critics, at a noisy action, and the actor moves less often.
    """

    def smoothed_value(after: Outputs, noise: Array) -> Array:
        jitter = jnp.clip(target_noise * noise, -target_noise_clip, target_noise_clip)
        return after.q(jnp.clip(after.action + jitter, -1.0, 1.0))

    return Algorithm(
        model=partial(deterministic_actor, noise=exploration_noise, critics=2),
        exploration=Exploration(random_warmup=True),
        experience=Replay(
            buffer_size, batch_size, n_step, warmup_steps, updates_per_iteration, rollout_length
        ),
        losses={"policy": term(terms.deterministic_policy), **_VALUE},
        learner=ActionValueGradient(
            smoothed_value, TargetNetworks(target_rate), actor_ramp_updates, actor_period_updates
        ),
        diagnostics=_Q,
    )


@algorithm(learning_rate=2e-3, num_envs=1, activation="relu")
def sac(
    shared: Shared,
    *,
    buffer_size: int = 100_000,
    batch_size: int = 128,
    warmup_steps: int | None = None,
    rollout_length: int = 1,
    updates_per_iteration: int = 1,
    n_step: int = 1,
    actor_ramp_updates: int = 500,
    target_rate: Scalar = 0.02,
    initial_temperature: Scalar = 0.01,
    target_entropy: Scalar | None = None,
) -> Algorithm:
    """Soft actor-critic (Haarnoja et al., 2018): maximises reward plus weighted entropy.

    The weight, or temperature, is learned so that the entropy meets `target_entropy`. Discrete
    actions follow Christodoulou (2019). With `n_step` above 1, only the bootstrap has entropy.
    """

    def soft_value(after: Outputs, noise: Array) -> Array:
        return after.value + after.temperature * after.entropy

    return Algorithm(
        model=soft_actor,
        exploration=Exploration(random_warmup=True),
        experience=Replay(
            buffer_size, batch_size, n_step, warmup_steps, updates_per_iteration, rollout_length
        ),
        losses={
            "policy": term(terms.soft_policy),
            "entropy": term(terms.soft_entropy_bonus),
            "temperature": term(
                terms.temperature_loss, target_entropy=target_entropy, on="temperature"
            ),
            **_VALUE,
        },
        learner=ActionValueGradient(
            soft_value,
            TargetNetworks(target_rate),
            actor_ramp_updates,
            initial_temperature=initial_temperature,
        ),
        diagnostics={**_Q, "entropy": term(terms.entropy), "temperature": term(terms.temperature)},
    )


@dataclass(frozen=True)
class ActionValueGradient:
    """Steps the critics, the temperature, the actor and the target networks, in that order.

    With a temperature the actor is stochastic: it samples its actions and has no slow copy.
    """

    next_value: Callable[[Outputs, Array], Array]  # of the target networks' outputs, and noise
    target_networks: TargetNetworks
    actor_ramp_updates: int = 0
    actor_period_updates: int = 1
    initial_temperature: Scalar | None = None

    def init(self, params: dict[str, Tree], context: Context) -> Learning:
        if self.initial_temperature is None:
            return context.start(params, self.target_networks.init(params))
        slow = self.target_networks.init({"critic": params["critic"]})
        return context.start({**params, "temperature": jnp.log(self.initial_temperature)}, slow)

    def prepare(self, key: Array, learning: Learning, steps: Batch, context: Context) -> Batch:
        space, batch = context.model.task.actions, steps.first
        noise, next_noise = draw_noise(key, space, (2, len(batch.reward)))
        samples = self.initial_temperature is not None

        def bootstrap(last: Batch) -> Array:
            slow = {**learning.params, **learning.extra.params}
            after = context.next_outputs(slow, last.replace(noise=next_noise if samples else None))
            return self.next_value(after, next_noise)

        # The critic learns the value of what the environment was given.
        action = jnp.clip(batch.action, -1.0, 1.0) if isinstance(space, Box) else batch.action
        target = n_step_target(steps, bootstrap, context.gamma)
        return batch.replace(action=action, target=target, noise=noise if samples else None)

    def update(
        self, key: Array, learning: Learning, batch: Batch, context: Context
    ) -> tuple[Learning, Metrics]:
        def improve_actor(learning: Learning) -> tuple[Learning, Metrics]:
            metrics: Metrics = {}
            if "temperature" in learning.params:
                learning, metrics = context.gradient_step(learning, batch, "temperature")
            ramp = self._ramp(learning.extra.updates)
            learning, actor_metrics = context.gradient_step(learning, batch, "actor", ramp)
            slow = self.target_networks.update(learning.extra, learning.params, context.clock)
            return learning.replace(extra=slow), {**metrics, **actor_metrics}

        learning, critic_metrics = context.gradient_step(learning, batch, "critic")
        due = context.clock.every(self.actor_period_updates)
        learning, actor_metrics = when(due, improve_actor, learning)
        return learning, {**critic_metrics, **actor_metrics}

    def _ramp(self, updates: Array) -> Scalar:
        """The actor's share of its rate, which grows from 2%.

        At first the critic knows only immediate rewards. An actor that followed it at full
        speed would run to a bound of its actions, and from there it seldom comes back.
        """
        if not self.actor_ramp_updates:
            return 1.0
        return 0.02 ** jnp.maximum(1 - updates / self.actor_ramp_updates, 0)
