"""Action distributions, as pytrees of arrays. Leading axes are independent samples.

Each has `sample(key)`, `mode()`, `log_prob(action)`, `entropy()` and an exact `kl(other)`.
`sample_with(noise)` is `sample` with its randomness drawn beforehand: standard Gumbel noise in
the shape of the logits, or standard normal noise in the shape of the action.
"""

import math
from typing import Self

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from purerl.base.last_axis import argmax, log_softmax, total
from purerl.base.pytrees import pytree

# Finite, so that 0 x log(0) and its gradient are 0 and not NaN.
_IMPOSSIBLE = -1e30
_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


def mask_logits(logits: Array, mask: Array | None) -> Array:
    """Rule out the actions where `mask` is false. Works on action values too."""
    if mask is None:
        return logits
    chex.assert_shape(jnp.asarray(mask), (..., logits.shape[-1]))
    return jnp.where(mask, logits, _IMPOSSIBLE)


def pick(per_action: Array, action: Array) -> Array:
    """The entry of the last axis that belongs to `action`."""
    chex.assert_shape(per_action, (*jnp.shape(action), None))
    taken = jnp.asarray(action)[..., None] == jnp.arange(per_action.shape[-1])
    return total(jnp.where(taken, per_action, 0))


@pytree
class Categorical:
    """p(a) = softmax(logits)_a. A logit of -inf, or `mask_logits`, rules an action out."""

    logits: Array

    @property
    def log_probs(self) -> Array:
        return log_softmax(jnp.where(self.logits < _IMPOSSIBLE, _IMPOSSIBLE, self.logits))

    @property
    def probs(self) -> Array:
        return jnp.exp(self.log_probs)

    def sample(self, key: Array) -> Array:
        return self.sample_with(jax.random.gumbel(key, self.logits.shape))

    def sample_with(self, noise: Array) -> Array:
        chex.assert_equal_shape([self.logits, noise])
        return argmax(self.logits + noise)

    def mode(self) -> Array:
        return argmax(self.logits)

    def log_prob(self, action: Array) -> Array:
        return pick(self.log_probs, action)

    def entropy(self) -> Array:
        """H = -sum_a p(a) log p(a)."""
        return -total(self.probs * self.log_probs)

    def kl(self, other: Self) -> Array:
        """KL(p, q) = sum_a p(a) log(p(a) / q(a))."""
        chex.assert_equal_shape([self.logits, other.logits])
        return total(self.probs * (self.log_probs - other.log_probs))


def epsilon_greedy(q_values: Array, epsilon: ArrayLike, mask: Array | None = None) -> Categorical:
    """The best action, or with probability `epsilon` (one, or one per sample) any allowed one."""
    if jnp.ndim(epsilon):
        chex.assert_shape(epsilon, q_values.shape[:-1])
        epsilon = jnp.expand_dims(epsilon, -1)
    allowed = q_values.shape[-1] if mask is None else (mask != 0).sum(-1, keepdims=True).clip(1)
    best = argmax(mask_logits(q_values, mask))[..., None]
    is_best = best == jnp.arange(q_values.shape[-1])
    # The best action keeps an edge at epsilon 1, so that it stays the mode.
    probs = epsilon / allowed + is_best * (1.0 - epsilon + 1e-6)
    return Categorical(mask_logits(jnp.log(probs), mask))


@pytree
class MultiCategorical:
    """Independent choices, with logits [..., choices, options] and actions [..., choices]."""

    logits: Array

    def sample(self, key: Array) -> Array:
        return Categorical(self.logits).sample(key)

    def sample_with(self, noise: Array) -> Array:
        return Categorical(self.logits).sample_with(noise)

    def mode(self) -> Array:
        return Categorical(self.logits).mode()

    def log_prob(self, action: Array) -> Array:
        return Categorical(self.logits).log_prob(action).sum(-1)

    def entropy(self) -> Array:
        return Categorical(self.logits).entropy().sum(-1)

    def kl(self, other: Self) -> Array:
        return Categorical(self.logits).kl(Categorical(other.logits)).sum(-1)


@pytree
class Gaussian:
    """a = mean + std x noise, independent along the last axis. Both have the action's shape."""

    mean: Array
    std: Array

    def sample(self, key: Array) -> Array:
        return self.sample_with(jax.random.normal(key, self.mean.shape))

    def sample_with(self, noise: Array) -> Array:
        chex.assert_equal_shape([self.mean, self.std, noise])
        return self.mean + self.std * noise

    def mode(self) -> Array:
        return self.mean

    def log_prob(self, action: Array) -> Array:
        chex.assert_equal_shape([self.mean, self.std, action])
        z = (action - self.mean) / self.std
        return total(-0.5 * z**2 - jnp.log(self.std) - _LOG_SQRT_2PI)

    def entropy(self) -> Array:
        """H = sum_i log(std_i sqrt(2 pi e))."""
        chex.assert_equal_shape([self.mean, self.std])
        return total(jnp.log(self.std) + _LOG_SQRT_2PI + 0.5)

    def kl(self, other: Self) -> Array:
        """KL(p, q) = sum_i log(s_q / s_p) + (s_p^2 + (m_p - m_q)^2) / (2 s_q^2) - 1/2."""
        chex.assert_equal_shape([self.mean, self.std, other.mean, other.std])
        spread, shift = self.std / other.std, (self.mean - other.mean) / other.std
        return total(0.5 * (spread**2 + shift**2 - 1.0) - jnp.log(spread))

    def rescaled(self, shift: Array, scale: Array) -> "Gaussian":
        """The distribution of shift + scale x a, for a positive scale."""
        return Gaussian(shift + scale * self.mean, scale * self.std)


@pytree
class SquashedGaussian:
    """a = shift + scale x tanh(u), with u ~ Gaussian(mean, std).

    Haarnoja et al. (2018), Soft Actor-Critic, appendix C.
    """

    mean: Array
    std: Array
    shift: ArrayLike = 0.0
    scale: ArrayLike = 1.0

    @property
    def unsquashed(self) -> Gaussian:
        return Gaussian(self.mean, self.std)

    def sample(self, key: Array) -> Array:
        return self._squash(self.unsquashed.sample(key))

    def sample_with(self, noise: Array) -> Array:
        return self._squash(self.unsquashed.sample_with(noise))

    def log_prob_with(self, noise: Array) -> Array:
        """The log-probability of `sample_with(noise)`, right also where tanh rounds to 1."""
        before = total(-0.5 * noise**2 - jnp.log(self.std) - _LOG_SQRT_2PI)
        return before - self._log_slope(self.unsquashed.sample_with(noise))

    def mode(self) -> Array:
        """The squashed mean, which is the median: the usual greedy action."""
        return self._squash(self.mean)

    def log_prob(self, action: Array) -> Array:
        """log N(u) - log |da/du|. An action at its bound counts as just inside."""
        chex.assert_equal_shape([self.mean, action])
        edge = 1.0 - jnp.finfo(self.mean.dtype).eps
        u = jnp.arctanh(jnp.clip((action - self.shift) / self.scale, -edge, edge))
        return self.unsquashed.log_prob(u) - self._log_slope(u)

    def entropy(self) -> Array:
        """H(u) + E[log |da/du|], by quadrature: there is no closed form."""
        # Even spacing follows tanh's bend under a wide Gaussian, where Gauss-Hermite's is coarse.
        nodes = np.linspace(-5.0, 5.0, 32)
        weights = np.exp(-0.5 * nodes**2)
        slopes = jax.vmap(lambda z: self._log_slope(self.mean + self.std * z))(nodes)
        return self.unsquashed.entropy() + jnp.average(slopes, 0, weights)

    def kl(self, other: Self) -> Array:
        """That of the two Gaussians, for equal bounds: a shared bijection leaves KL as it is."""
        return self.unsquashed.kl(other.unsquashed)

    def rescaled(self, shift: Array, scale: Array) -> "SquashedGaussian":
        """The distribution of shift + scale x a, for a positive scale."""
        return SquashedGaussian(self.mean, self.std, shift + scale * self.shift, scale * self.scale)

    def _squash(self, u: Array) -> Array:
        return jnp.tanh(u) * self.scale + self.shift

    def _log_slope(self, u: Array) -> Array:
        log_tanh_slope = 2.0 * (math.log(2.0) - u - jax.nn.softplus(-2.0 * u))
        return total(log_tanh_slope + jnp.log(self.scale))


Distribution = Categorical | MultiCategorical | Gaussian | SquashedGaussian
