"""Passes over a batch in shuffled minibatches."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from purerl.backends import mean_over_devices
from purerl.errors import UsageError
from purerl.experience import Batch
from purerl.metrics import Metrics, as_means, fold, when
from purerl.networks.constants import as_vector
from purerl.pytrees import Scalar, Tree, pack, take_rows
from purerl.updates.context import Context, Learning


@dataclass(frozen=True)
class Epochs:
    """Gradient steps on `epochs` x `minibatches` parts of a batch.

    With a `target_kl`, no step follows a minibatch whose "kl" diagnostic was above it.
    """

    epochs: int = 1
    minibatches: int = 1
    target_kl: Scalar | None = None

    def check(self, num_envs: int, length: int, recurrent: bool) -> None:
        """Refuse a rollout that does not split evenly. With memory, it splits by env."""
        if recurrent and length > 1:
            self._check(num_envs, "envs")
        else:
            self._check(num_envs * length, "samples")

    def _check(self, units: int, what: str) -> None:
        parts = self.minibatches
        if units % parts == 0:
            return
        divisors = [n for n in range(1, min(units, 4 * parts) + 1) if units % n == 0]
        nearest = [n for n in divisors if n < parts][-1:] + [n for n in divisors if n > parts][:1]
        sizes = [n for n in (units - units % parts, units - units % parts + parts) if n]
        raise UsageError(
            f"{units} {what} do not divide into minibatches={parts}; use "
            f"{' or '.join(map(str, nearest))} minibatches, "
            f"or {' or '.join(map(str, sizes))} {what}"
        )

    def __call__(
        self,
        key: Array,
        learning: Learning,
        batch: Batch,
        context: Context,
        groups: Sequence[str] | None = None,
    ) -> tuple[Learning, Metrics]:
        # Carried as vectors, the weights need no kernels to be cut up after each step.
        vectors, unravels = _raveled(learning.params)
        packed, unpack = pack(batch, axes=1)

        def as_trees(learning: Learning) -> Learning:
            return learning.replace(params={k: unravels[k](x) for k, x in learning.params.items()})

        def step(learning: Learning, rows: Array) -> tuple[Learning, Metrics]:
            minibatch = batch if self.minibatches == 1 else unpack(take_rows(packed, rows))
            learning, metrics = as_trees(learning), {}
            for group in groups or sorted(learning.params):
                learning, group_metrics = context.gradient_step(learning, minibatch, group)
                metrics.update(group_metrics)
            return learning.replace(params=_raveled(learning.params)[0]), metrics

        rows = jnp.arange(self.epochs) if self.minibatches == 1 else self._indices(key, batch)
        learning, metrics = self._fold(step, learning.replace(params=vectors), rows)
        return as_trees(learning), metrics

    def _fold(
        self, step: Callable[..., tuple[Learning, Metrics]], learning: Learning, rows: Array
    ) -> tuple[Learning, Metrics]:
        target_kl = self.target_kl
        if target_kl is None:
            return fold(step, learning, rows)

        def guarded(
            carry: tuple[Learning, Array], rows: Array
        ) -> tuple[tuple[Learning, Array], Metrics]:
            learning, going = carry
            learning, metrics = when(going, lambda learning: step(learning, rows), learning)
            within = mean_over_devices(as_means(metrics)["kl"].total) <= target_kl
            return (learning, going & within), {**metrics, "minibatch_fraction": going}

        (learning, _), metrics = fold(guarded, (learning, jnp.array(True)), rows)
        return learning, metrics

    def _indices(self, key: Array, batch: Batch) -> Array:
        """[epochs x minibatches, samples]. Sequences stay whole."""
        length = batch.sequence_length
        units = len(batch.reward) // length
        self._check(units, "samples" if length == 1 else "envs")
        chosen = permutations(key, self.epochs, units).reshape(
            self.epochs * self.minibatches, 1, -1
        )
        return (chosen + units * jnp.arange(length)[:, None]).reshape(len(chosen), -1)


@dataclass(frozen=True)
class FastCritic:
    """One step of the actor, and `critic` epochs, so that the critic keeps up with the policy."""

    critic: Epochs

    def __call__(
        self, key: Array, learning: Learning, batch: Batch, context: Context
    ) -> tuple[Learning, Metrics]:
        learning, actor_metrics = context.gradient_step(learning, batch, "actor")
        learning, critic_metrics = self.critic(key, learning, batch, context, ["critic"])
        return learning, {**actor_metrics, **critic_metrics}


def _raveled(params: dict[str, Tree]) -> tuple[dict[str, Array], dict[str, Callable[..., Tree]]]:
    pairs = {group: as_vector(weights) for group, weights in params.items()}
    return {k: pair[0] for k, pair in pairs.items()}, {k: pair[1] for k, pair in pairs.items()}


def permutations(key: Array, count: int, size: int) -> Array:
    """`count` random orders of range(size), without the cost of sorting.

    A Feistel network on a grid of rows x columns = size: each round shifts every row, or every
    column, by a keyed amount. That is a bijection at any size, with no loop of unknown length.
    A prime size is only rotated, but that splits into no minibatches of more than one sample.
    """
    rows = next(n for n in range(math.isqrt(size), 0, -1) if size % n == 0)
    columns = size // rows
    rounds = 3 if rows**2 >= columns else 12  # a thin grid mixes slowly
    keys = jax.random.bits(key, (2 * rounds, count, 1), jnp.uint32)
    row, column = jnp.divmod(jnp.arange(size, dtype=jnp.uint32), columns)
    for row_key, column_key in zip(keys[::2], keys[1::2], strict=True):
        column = (column + _hash(row ^ column_key) % columns) % columns
        row = (row + _hash(column ^ row_key) % rows) % rows
    return (row * columns + column).astype(jnp.int32)


def _hash(x: Array) -> Array:
    """MurmurHash3's 32-bit finaliser."""
    x = (x ^ (x >> 16)) * jnp.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * jnp.uint32(0xC2B2AE35)
    return x ^ (x >> 16)
