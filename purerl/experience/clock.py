"""Time in a run, counted in iterations so that 32 bits are enough."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import jax.numpy as jnp
from jax import Array

from purerl.base.metrics import Metrics, fold
from purerl.base.pytrees import Replaceable, pytree, static
from purerl.base.swaps import swappable

T = TypeVar("T")


@dataclass(frozen=True)
class Budget:
    """The iterations of a run. `first` is above 0 where it continues an earlier run's state."""

    iterations: int
    steps_per_iteration: int
    first: int = 0

    @property
    def steps(self) -> int:
        return self.iterations * self.steps_per_iteration


@pytree
class Clock(Replaceable):
    """Where a run stands. It is kept outside the run's state so that `vmap` does not batch it:
    a branch on a batched clock would run both its sides."""

    iteration: Array
    budget: Budget = static()
    update: Array | int = 0  # within the iteration
    updates_per_iteration: int = static(default=1)
    # A loop may give these as constants, and the branches that follow from them then vanish.
    is_warm: Array | bool = False  # known to be past the experience's warm-up
    place: Array | int = 0  # the updates before this iteration, modulo `period`
    turn: Array | None = None  # the same before this update
    period: int = static(default=1)

    @property
    def progress(self) -> Array:
        """The share of the budget that was spent before this iteration."""
        return jnp.minimum((self.iteration - self.budget.first) / self.budget.iterations, 1.0)

    def every(self, updates: int) -> Array | bool:
        """True once in so many updates."""
        if updates == 1:
            return True
        if self.turn is not None and self.period % updates == 0:
            return self.turn % updates == 0
        before = self.iteration % updates * self.updates_per_iteration
        return (before + self.update) % updates == 0

    def at_update(self, number: Array, updates: int) -> "Clock":
        turn = (self.place + number) % self.period
        return self.replace(update=number, updates_per_iteration=updates, turn=turn)


@swappable
def each_update(
    step: Callable[[T, Clock, Array], tuple[T, Metrics]], clock: Clock, keys: Array, state: T
) -> tuple[T, Metrics]:
    """An iteration's updates: a `step` for each row of `keys`, with that update's clock."""

    def numbered(state: T, row: tuple[Array, Array]) -> tuple[T, Metrics]:
        return step(state, clock.at_update(row[0], len(keys)), row[1])

    return fold(numbered, state, (jnp.arange(len(keys)), keys))
