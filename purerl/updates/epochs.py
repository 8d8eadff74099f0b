"""Passes over a batch in shuffled minibatches."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array

from purerl.base.devices import mean_over_devices
from purerl.base.metrics import Means, Metrics, fold, when
from purerl.base.pytrees import Scalar, row_reader
from purerl.base.swaps import swappable
from purerl.errors import UsageError
from purerl.experience import Batch
from purerl.updates.context import Context, LearnerState
from purerl.updates.shuffling import permutations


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
        learning: LearnerState,
        batch: Batch,
        context: Context,
        groups: Sequence[str] | None = None,
    ) -> tuple[LearnerState, Metrics]:
        """Steps each of the `groups` of weights: by default, all that are trained."""
        if self.minibatches == 1:
            rows, minibatch_at = jnp.arange(self.epochs), lambda _: batch
        else:
            rows, minibatch_at = self._indices(key, batch), row_reader(batch)

        def step(learning: LearnerState, rows: Array) -> tuple[LearnerState, Metrics]:
            minibatch, metrics = minibatch_at(rows), {}
            for group in groups or context.trained(learning.params):
                learning, group_metrics = context.gradient_step(learning, minibatch, group)
                metrics.update(group_metrics)
            return learning, metrics

        return step_through(step, learning, rows, self.target_kl)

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
        self, key: Array, learning: LearnerState, batch: Batch, context: Context
    ) -> tuple[LearnerState, Metrics]:
        learning, actor_metrics = context.gradient_step(learning, batch, "actor")
        others = ["critic", *context.added_groups]
        learning, critic_metrics = self.critic(key, learning, batch, context, others)
        return learning, {**actor_metrics, **critic_metrics}


@swappable
def step_through(
    step: Callable[..., tuple[LearnerState, Metrics]],
    learning: LearnerState,
    rows: Array,
    target_kl: Scalar | None,
) -> tuple[LearnerState, Metrics]:
    """A step for each minibatch's rows, until one has a KL above the target."""
    if target_kl is None:
        return fold(step, learning, rows)

    def guarded(
        carry: tuple[LearnerState, Array], rows: Array
    ) -> tuple[tuple[LearnerState, Array], Metrics]:
        learning, going = carry
        learning, metrics = when(going, lambda learning: step(learning, rows), learning)
        within = mean_over_devices(Means.of(metrics).parts()["kl"].total) <= target_kl
        return (learning, going & within), {**metrics, "minibatch_fraction": going}

    (learning, _), metrics = fold(guarded, (learning, jnp.array(True)), rows)
    return learning, metrics
