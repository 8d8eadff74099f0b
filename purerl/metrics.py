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
    names: list[str] = []

    def packed_step(state: T, x: Any) -> tuple[T, Array]:
        state, metrics = step(state, x)
        names[:] = metrics
        totals, weights = zip(*as_means(metrics).values(), strict=True)
        return state, jnp.stack(totals + weights)

    state, rows = jax.lax.scan(packed_step, state, xs)
    # After one term has failed, all do. Leaving those steps out keeps the first one apart.
    spoilt = jnp.pad(~jnp.isfinite(rows[:-1].sum(1)), (1, 0))
    totals, weights = jnp.where(spoilt[:, None], 0.0, rows).sum(0).reshape(2, -1)
    return state, dict(zip(names, map(Mean, totals, weights), strict=True))


def when(
    condition: Array | bool, step: Callable[[T], tuple[T, Metrics]], state: T
) -> tuple[T, Metrics]:
    """Take a step only if `condition` holds. A step not taken adds nothing to the metrics."""
    if condition is True:
        return step(state)

    @jax.jit  # traced once, for its shapes and for the branch
    def taken(state: T) -> tuple[T, dict[str, Mean]]:
        state, metrics = step(state)
        return state, as_means(metrics)

    nothing = jax.tree.map(jnp.zeros_like, taken.eval_shape(state)[1])
    return jax.lax.cond(condition, taken, lambda state: (state, nothing), state)
