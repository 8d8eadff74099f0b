"""The dense layer of the built-in networks."""

import jax.numpy as jnp
from flax import linen as nn
from jax import Array


class Dense(nn.Module):
    """x W + b, with weights of variance `gain`^2 / inputs at the start."""

    features: int
    gain: float = 1.0

    @nn.compact
    def __call__(self, x: Array) -> Array:
        # Not orthogonal: a QR decomposition for each seed would dominate short sweeps.
        start = nn.initializers.variance_scaling(self.gain**2, "fan_in", "uniform")
        kernel = self.param("kernel", start, (x.shape[-1], self.features), jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, (self.features,), jnp.float32)
        return x @ kernel + bias
