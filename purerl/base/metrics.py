"""Metrics as sums and counts, so that they reduce inside a compiled loop."""

from collections.abc import Callable, ItemsView, Iterator, Mapping
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from purerl.base.devices import mean_over_devices
from purerl.base.pytrees import Tree, pytree, static
from purerl.base.swaps import swappable


class Mean(NamedTuple):
    total: Array
    weight: Array


Metrics = Mapping[str, Array | Mean]
"""Scalars by name. A plain scalar is a mean of one."""


@pytree
class Means(Mapping[str, Array]):
    """Each metric's mean by name, which is NaN where there was nothing to average."""

    sums: Array  # [..., (total, weight), metrics]
    names: tuple[str, ...] = static()

    @classmethod
    def of(cls, *groups: Metrics) -> Self:
        pairs = {
            name: x if isinstance(x, Mean) else (x, 1.0)
            for group in groups
            for name, x in (group.parts() if isinstance(group, Means) else group).items()
        }
        names = tuple(sorted(pairs))
        columns = [jnp.asarray(pairs[name][i], jnp.float32) for i in (0, 1) for name in names]
        return cls(jnp.array(columns, jnp.float32).reshape(2, -1), names)

    def parts(self) -> dict[str, Mean]:
        sums = self.sums
        return {x: Mean(sums[..., 0, i], sums[..., 1, i]) for i, x in enumerate(self.names)}

    def __getitem__(self, name: str) -> Array:
        return _divide(self)[name]

    def items(self) -> ItemsView[str, Array]:
        return _divide(self).items()

    def __contains__(self, name: object) -> bool:
        return name in self.names

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)

    def __repr__(self) -> str:
        return repr(_divide(self))


@jax.jit
def _divide(means: Means) -> dict[str, Array]:
    total, weight = jnp.unstack(means.sums, axis=-2)
    ratios = jnp.where(weight > 0, total / jnp.where(weight > 0, weight, 1.0), jnp.nan)
    return dict(zip(means.names, jnp.unstack(ratios, axis=-1), strict=True))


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


def fold[T](
    step: Callable[[T, Any], tuple[T, Metrics]], state: T, xs: Tree, unroll: bool = False
) -> tuple[T, Metrics]:
    """`jax.lax.scan` that adds up the metrics of its steps."""
    if len(jax.tree.leaves(xs)[0]) == 1:
        return step(state, jax.tree.map(lambda x: x[0], xs))
    state, each = jax.lax.scan(_with_means(step), state, xs, unroll=unroll)
    # Once one loss term is not finite, all are in later steps. Without those, it can be named.
    trained = np.array([name.startswith(("loss/", "grad_norm/")) for name in each], bool)
    failed = (trained & ~jnp.isfinite(each.sums[:-1, 0])).any(-1)
    counted = jnp.where(jnp.pad(failed, (1, 0))[:, None, None], 0.0, each.sums)
    return state, Means(counted.sum(0), each.names).parts()


@swappable
def fold_in_periods[T](
    step: Callable[[T, Any], tuple[T, Metrics]], xs: Tree, period: int, state: T
) -> tuple[T, Metrics]:
    """`fold`, where a step gets (its number, that number modulo `period`, its row of `xs`)."""
    numbers = jnp.arange(len(jax.tree.leaves(xs)[0]), dtype=jnp.int32)
    return fold(step, state, (numbers, numbers % period, xs))


def when[T](
    condition: Array | bool, step: Callable[[T], tuple[T, Metrics]], state: T
) -> tuple[T, Metrics]:
    """Take a step only if `condition` holds. A step not taken adds nothing to the metrics."""
    if condition is True:
        return step(state)
    taken = jax.jit(_with_means(step), inline=True)  # traced once, for its shapes and its branch
    nothing = jax.tree.map(jnp.zeros_like, taken.eval_shape(state)[1])
    state, means = jax.lax.cond(condition, taken, lambda state: (state, nothing), state)
    return state, means.parts()


def _with_means[T](step: Callable[..., tuple[T, Metrics]]) -> Callable[..., tuple[T, Means]]:
    def wrapped(*args: Any) -> tuple[T, Means]:
        state, metrics = step(*args)
        return state, Means.of(metrics)

    return wrapped
