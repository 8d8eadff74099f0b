"""Metrics reduced into a fixed number of windows, whatever the budget."""

from collections.abc import Iterable
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from purerl.base.metrics import Means
from purerl.base.pytrees import pytree, static
from purerl.experience import Budget

BYTES_PER_WINDOW = 200  # a dozen metrics, with their running sums


def window_ends(budget: Budget, log_points: int) -> np.ndarray:
    """How many of the budget's iterations are done at the end of each window."""
    return np.arange(1, log_points + 1, dtype=np.int64) * budget.iterations // log_points


@pytree
class Log:
    sums: Array  # [windows, (sum, its rounding error), metrics, (total, count)]
    names: tuple[str, ...] = static()

    @classmethod
    def empty(cls, names: Iterable[str], windows: int) -> Self:
        ordered = tuple(sorted(names))
        return cls(jnp.zeros((windows, 2, len(ordered), 2), jnp.float32), ordered)

    def add(self, window: Array, metrics: Means) -> Self:
        # Kahan's sum: a window can hold more iterations than a float32 can count.
        before, error = jax.lax.dynamic_index_in_dim(self.sums, window, keepdims=False)
        new = metrics.sums.T - error
        after = before + new
        row = jnp.stack([after, (after - before) - new])
        return type(self)(
            jax.lax.dynamic_update_index_in_dim(self.sums, row, window, 0), self.names
        )

    def means(self) -> dict[str, Array]:
        """[..., windows] for each metric, with NaN where a window has nothing to average."""
        return dict(Means(self.sums[..., 0, :, :].mT, self.names).items())
