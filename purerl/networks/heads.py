"""Heads turn features into an action distribution or into values."""

import math

import jax.numpy as jnp
from flax import linen as nn
from jax import Array

from purerl.networks.dense import Dense

# A policy starts out nearly uniform, or nearly centred.
_POLICY_GAIN = 0.01
# Actions can differ in value by a thousandth of a normalised return: noise at the start hides that.
_VALUE_GAIN = 0.1


class Logits(nn.Module):
    shape: tuple[int, ...]

    @nn.compact
    def __call__(self, features: Array) -> Array:
        return Dense(math.prod(self.shape), _POLICY_GAIN)(features).reshape(-1, *self.shape)


class MeanAndSharedStd(nn.Module):
    """A mean for each state, and one learned log standard deviation for all of them."""

    size: int

    @nn.compact
    def __call__(self, features: Array) -> tuple[Array, Array]:
        mean = Dense(self.size, _POLICY_GAIN)(features)
        log_std = self.param("log_std", nn.initializers.zeros, (self.size,), jnp.float32)
        return mean, jnp.broadcast_to(jnp.exp(log_std), mean.shape)


class MeanAndStd(nn.Module):
    """A mean and a standard deviation for each state, the latter between e^-5 and e^2."""

    size: int

    @nn.compact
    def __call__(self, features: Array) -> tuple[Array, Array]:
        mean, spread = jnp.split(Dense(2 * self.size, _POLICY_GAIN)(features), 2, -1)
        return mean, jnp.exp(-1.5 + 3.5 * jnp.tanh(spread + 0.4))


class Value(nn.Module):
    @nn.compact
    def __call__(self, features: Array) -> Array:
        return Dense(1, _VALUE_GAIN)(features)[:, 0]


class ActionValues(nn.Module):
    """A value for each discrete action. Dueling: Q = V + A - mean(A) (Wang et al., 2016)."""

    actions: int
    dueling: bool = False

    @nn.compact
    def __call__(self, features: Array) -> Array:
        output = Dense(self.actions + self.dueling, _VALUE_GAIN)(features)
        if not self.dueling:
            return output
        value, advantage = output[:, :1], output[:, 1:]
        return value + advantage - advantage.mean(-1, keepdims=True)
