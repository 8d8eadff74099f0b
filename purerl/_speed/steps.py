"""Many gradient steps in a row, with each network's weights carried as one vector."""

from collections.abc import Callable
from typing import Any

from jax import Array

from purerl.base.metrics import Metrics
from purerl.base.swaps import in_place_of
from purerl.networks.constants import as_vector
from purerl.updates import LearnerState
from purerl.updates.epochs import step_through

Step = Callable[..., tuple[LearnerState, Metrics]]


@in_place_of(step_through)
def with_flat_weights(
    plain: Step, step: Step, learning: LearnerState, *others: Any
) -> tuple[LearnerState, Metrics]:
    """Adam works on one vector, so weights that stay one need no kernels to be cut up again."""
    unravel = {group: as_vector(x)[1] for group, x in learning.params.items()}

    def as_vectors(learning: LearnerState) -> LearnerState:
        return learning.replace(params={k: as_vector(x)[0] for k, x in learning.params.items()})

    def as_trees(learning: LearnerState) -> LearnerState:
        return learning.replace(params={k: unravel[k](x) for k, x in learning.params.items()})

    def flat_step(learning: LearnerState, rows: Array) -> tuple[LearnerState, Metrics]:
        learning, metrics = step(as_trees(learning), rows)
        return as_vectors(learning), metrics

    learning, metrics = plain(flat_step, as_vectors(learning), *others)
    return as_trees(learning), metrics
