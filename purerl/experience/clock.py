"""Time in a run, counted in iterations so that 32 bits are enough."""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array

from purerl.base.pytrees import Replaceable, pytree, static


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

    def at_update(self, number: Array, in_period: Array, updates: int) -> "Clock":
        """For one of an iteration's `updates`. `in_period` is its `number` modulo the period."""
        turn = (self.place + in_period) % self.period
        return self.replace(update=number, updates_per_iteration=updates, turn=turn)
