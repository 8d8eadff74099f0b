"""Running statistics that put observations and rewards on a common scale."""

from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from purerl import returns
from purerl.base.devices import mean_over_devices
from purerl.base.pytrees import Scalar, Tree, pytree
from purerl.experience import Batch

_MAX_DEVIATIONS = 10.0


@pytree
class ObservationNormalizer:
    """The mean and variance of each feature, over rollouts that all count the same."""

    mean: Tree
    variance: Tree
    rollouts: Array

    @classmethod
    def start(cls, like: Tree, features: Tree) -> Self:
        """A guess from the first observations, which the first rollout replaces."""
        origin = jax.tree.map(
            lambda zeros, x: zeros if zeros.ndim < x.ndim - 1 else x[0], like, features
        )
        guess = cls(origin, like, jnp.zeros(())).updated(features)
        variance = jax.tree.map(lambda variance: jnp.maximum(variance, 1.0), guess.variance)
        return cls(guess.mean, variance, jnp.zeros(()))

    def __call__(self, features: Tree) -> Tree:
        def standardize(x: Array, mean: Array, variance: Array) -> Array:
            # The floor follows the mean, as rounding errors do.
            scale = jax.lax.rsqrt(variance + jnp.square(1e-6 * mean) + 1e-16)
            return jnp.clip((x - mean) * scale, -_MAX_DEVIATIONS, _MAX_DEVIATIONS)

        return jax.tree.map(standardize, features, self.mean, self.variance)

    def updated(self, features: Tree) -> Self:
        share = 1 / (self.rollouts + 1)

        def merge(x: Array, mean: Array, variance: Array) -> Array:
            axes = tuple(range(x.ndim - mean.ndim))
            shift = mean_over_devices((x - mean).mean(axes))
            spread = mean_over_devices(jnp.square(x - mean - shift).mean(axes))
            variance = (1 - share) * (variance + share * shift**2) + share * spread
            return jnp.stack([mean + share * shift, variance])

        merged = jax.tree.map(merge, features, self.mean, self.variance)
        mean, variance = (jax.tree.map(lambda pair, i=i: pair[i], merged) for i in range(2))
        return type(self)(mean, variance, self.rollouts + 1)


def unchanged(features: Tree) -> Tree:
    return features


@pytree
class RewardNormalizer:
    """The root mean square of the discounted sum of each episode's rewards so far.

    Dividing by it keeps values near 1. Nothing is subtracted, as that would change the task.
    """

    mean_square: Array
    rollouts: Array

    @classmethod
    def start(cls) -> Self:
        return cls(jnp.zeros(()), jnp.zeros(()))

    @property
    def scale(self) -> Array:
        paid = self.mean_square > 0
        return jnp.sqrt(jnp.where(paid, self.mean_square, 1.0))

    def updated(self, steps: Batch, running: Array, gamma: Scalar) -> tuple[Self, Array]:
        """Also takes and returns each env's `running` discounted sum."""
        # A sum of earlier rewards is a return in reversed time.
        reward = steps.reward.at[0].add(gamma * running)
        sums = returns.discounted_returns(reward[::-1], jnp.roll(steps.ended, 1, 0)[::-1], gamma)
        latest = mean_over_devices(jnp.square(sums).mean())
        mean_square = self.mean_square + (latest - self.mean_square) / (self.rollouts + 1)
        # After a long spell of nothing, the first reward would otherwise become hundreds.
        largest = mean_over_devices(jnp.abs(steps.reward).max())
        mean_square = jnp.maximum(mean_square, jnp.square(largest / _MAX_DEVIATIONS))
        return type(self)(mean_square, self.rollouts + 1), jnp.where(steps.ended[-1], 0.0, sums[0])
