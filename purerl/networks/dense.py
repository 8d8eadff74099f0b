"""The dense layer of the built-in networks."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jax import Array

from purerl.base.swaps import swappable

Function = Callable[[Array], Array]


class Dense(nn.Module):
    """activation(x W + b), with weights of variance `gain`^2 / inputs at the start.

    The biases of a `hidden` layer start spread out. At zero they would leave every unit without
    a gradient on an input of zeros, which is what the normaliser makes of a constant one.
    """

    features: int
    gain: float = 1.0
    hidden: bool = False

    @nn.compact
    def __call__(self, x: Array, activation: Function | None = None) -> Array:
        # Not orthogonal: a QR decomposition for each seed would dominate short sweeps.
        start = nn.initializers.variance_scaling(self.gain**2, "fan_in", "uniform")
        kernel = self.param("kernel", start, (x.shape[-1], self.features), jnp.float32)
        spread = np.linspace(0.5, -0.5, self.features) * self.hidden / np.sqrt(x.shape[-1])
        bias = self.param("bias", lambda key: jnp.asarray(spread, jnp.float32))
        return dense_layer(kernel, bias, x, activation)


@swappable
def dense_layer(kernel: Array, bias: Array, x: Array, activation: Function | None) -> Array:
    total = x @ kernel + bias
    return total if activation is None else activation(total)
