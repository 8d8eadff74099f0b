"""Metrics as sums and counts, so that they reduce inside a compiled loop."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from purerl.backends import mean_over_devices
from purerl.pytrees import Tree

T = TypeVar("T")


class Mean(NamedTuple):
    total: Array
    weight: Array


Metrics = Mapping[str, Array | Mean]
"""Scalars by name. A plain scalar is a mean of one."""


def as_means(metrics: Metrics) -> dict[str, Mean]:
    means = {name: m if isinstance(m, Mean) else (m, 1.0) for name, m in metrics.items()}
    return {name: Mean(*(jnp.asarray(x, jnp.float32) for x in m)) for name, m in means.items()}


def sample_mean(x: Array, weight: Array | None = None) -> Array:
    """The mean over the last axis, of the samples that count."""
    if weight is None:
        return x.mean(-1)
    counted = jnp.where(weight > 0, weight * x, 0.0)
    return counted.mean(-1) / jnp.maximum(mean_over_devices(weight.mean(-1)), 1e-12)


def moments(x: Array, weight: Array | None = None) -> tuple[Array, Array]:
    """The mean and variance over the last axis, and over all devices."""
    mean = mean_over_devices(sample_mean(x, weight))
    return mean, mean_over_devices(sample_mean(jnp.square(x - mean[..., None]), weight))


def fold(step: Callable[[T, Any], tuple[T, Metrics]], state: T, xs: Tree) -> tuple[T, Metrics]:
    """`jax.lax.scan` that adds up the metrics of its steps."""
    if len(jax.tree.leaves(xs)[0]) == 1:
        return step(state, jax.tree.map(lambda x: x[0], xs))
    packed_step, unpack = _packed(step)
    state, rows = jax.lax.scan(packed_step, state, xs)
    # After one term has failed, all do. Leaving those steps out keeps the first one apart.
    spoilt = jnp.pad(~jnp.isfinite(rows[:-1].sum(1)), (1, 0))
    return state, unpack(jnp.where(spoilt[:, None], 0.0, rows).sum(0))


def when(
    condition: Array | bool, step: Callable[[T], tuple[T, Metrics]], state: T
) -> tuple[T, Metrics]:
    """Take a step only if `condition` holds. A step not taken adds nothing to the metrics."""
    if condition is True:
        return step(state)
    packed_step, unpack = _packed(step)
    taken = jax.jit(packed_step)  # traced once, for its shapes and for the branch
    nothing = jnp.zeros_like(taken.eval_shape(state)[1])
    state, row = jax.lax.cond(condition, taken, lambda state: (state, nothing), state)
    return state, unpack(row)


def _packed(
    step: Callable[..., tuple[T, Metrics]],
) -> tuple[Callable[..., tuple[T, Array]], Callable[[Array], Metrics]]:
    """The step with its metrics as one vector, which moves in one kernel, and the way back."""
    names: list[str] = []

    def packed_step(*args: Any) -> tuple[T, Array]:
        state, metrics = step(*args)
        # In the log's order, so that neighbours move together.
        names[:], means = zip(*sorted(as_means(metrics).items()), strict=True)
        totals, weights = zip(*means, strict=True)
        return state, jnp.stack(totals + weights)

    return packed_step, lambda row: dict(zip(names, map(Mean, *row.reshape(2, -1)), strict=True))
