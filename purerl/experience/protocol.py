"""What the loop asks of an agent's experience."""

from typing import Any

from jax import Array

from purerl.base.pytrees import Tree
from purerl.experience.batch import Batch
from purerl.experience.clock import Budget, Clock
from purerl.spaces import Task


class Experience:
    """Decides which steps each update learns from. As it is, that is the latest rollout.

    What it keeps between iterations is its `store`, a tree of arrays in the run's state.
    """

    keep: tuple[str, ...] = ()  # outputs of the acting networks, to record as fields of the batch
    restarts: bool = False  # whether each rollout starts new episodes
    updates_per_iteration: int = 1

    def rollout_length(self, task: Task) -> int:
        raise NotImplementedError

    def check(self, num_envs: int, recurrent: bool) -> None:
        """Raise if the agent's other settings do not fit."""

    def counted(self, rollout: Batch) -> Batch:
        """The rollout, with a `weight` of 0 for any step that does not count."""
        return rollout

    def init(self, step: Batch, budget: Budget) -> Tree:
        """The first store, for steps like `step`, which has no leading axes."""
        return ()

    def add(self, store: Tree, rollout: Batch, clock: Clock) -> Tree:
        return store

    def sample(self, key: Array, store: Tree, rollout: Batch, clock: Clock) -> Batch:
        """[time, env] steps for one update, once this iteration's `rollout` has been added."""
        return rollout

    def feedback(self, store: Tree, out: Any, batch: Batch, clock: Clock) -> Tree:
        """The store after an update. `out` and `batch` are a loss term's, with the new weights."""
        return store

    def warming_up(self, clock: Clock) -> Array | bool:
        """Whether an agent that warms up with random actions takes them in this iteration."""
        return False

    def ready(self, clock: Clock) -> Array | bool:
        """Whether this iteration has updates."""
        return True

    def warm_from(self, budget: Budget) -> int:
        """The first iteration for which a loop may set `clock.is_warm`."""
        return 0

    def iterations_per_batch(self, num_envs: int) -> int:
        """How many it takes to hold as many steps as a batch has."""
        return 1
