"""The learner of agents whose actor climbs an action-value critic."""

from collections.abc import Callable
from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array

from purerl.base.metrics import Metrics, when
from purerl.base.pytrees import Scalar, Tree
from purerl.experience import Batch
from purerl.networks.outputs import Outputs
from purerl.spaces import Box, draw_noise
from purerl.updates import (
    Context,
    LearnerState,
    TargetNetworks,
)
from purerl.updates.targets import n_step_target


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

    def init(self, params: dict[str, Tree], context: Context) -> LearnerState:
        if self.initial_temperature is None:
            slow = self.target_networks.init(context.model.without_added(params))
            return context.start(params, slow)
        slow = self.target_networks.init({"critic": params["critic"]})
        return context.start({**params, "temperature": jnp.log(self.initial_temperature)}, slow)

    def prepare(self, key: Array, learning: LearnerState, steps: Batch, context: Context) -> Batch:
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
        self, key: Array, learning: LearnerState, batch: Batch, context: Context
    ) -> tuple[LearnerState, Metrics]:
        def improve_actor(learning: LearnerState) -> tuple[LearnerState, Metrics]:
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
