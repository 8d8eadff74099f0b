"""Time in a run, counted in iterations so that 32 bits are enough."""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array

from purerl.base.pytrees import pytree, static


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
class Clock:
    """Where a run stands. It is kept outside the run's state so that `vmap` does not batch it:
    a branch on a batched clock would run both its sides."""

    iteration: Array
    budget: Budget = static()
    update: Array | int = 0  # within the iteration
    updates_per_iteration: int = static(default=1)

    @property
    def progress(self) -> Array:
        """The share of the budget that was spent before this iteration."""
        return jnp.minimum((self.iteration - self.budget.first) / self.budget.iterations, 1.0)

    def every(self, updates: int) -> Array | bool:
        """True once in so many updates."""
        if updates == 1:
            return True
        before = self.iteration % updates * self.updates_per_iteration
        return (before + self.update) % updates == 0
