"""The learner of agents that act greedily on action values."""

from collections.abc import Callable
from dataclasses import dataclass

from jax import Array

from purerl.base.metrics import Metrics
from purerl.base.pytrees import Tree
from purerl.experience import Batch
from purerl.updates import (
    Context,
    Epochs,
    LearnerState,
    TargetNetworks,
)


@dataclass(frozen=True)
class QLearning:
    """Regresses the value of each action taken on its target."""

    targets: Callable[[LearnerState, Batch, Context], Batch]
    rule: Epochs = Epochs()
    target_networks: TargetNetworks | None = None

    def init(self, params: dict[str, Tree], context: Context) -> LearnerState:
        if self.target_networks is None:
            return context.start(params)
        return context.start(params, self.target_networks.init(context.model.without_added(params)))

    def prepare(self, key: Array, learning: LearnerState, steps: Batch, context: Context) -> Batch:
        return self.targets(learning, steps, context)

    def update(
        self, key: Array, learning: LearnerState, batch: Batch, context: Context
    ) -> tuple[LearnerState, Metrics]:
        learning, metrics = self.rule(key, learning, batch, context)
        if self.target_networks is not None:
            target = self.target_networks.update(learning.extra, learning.params, context.clock)
            learning = learning.replace(extra=target)
        return learning, metrics
