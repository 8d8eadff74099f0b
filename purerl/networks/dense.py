"""The dense layer of the built-in networks."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jax import Array

from purerl.cpu_hints import unfused
from purerl.short_axis import SHORT


class Dense(nn.Module):
    """x W + b, with weights of variance `gain`^2 / inputs at the start.

    The biases of a `hidden` layer start spread out. At zero they would leave every unit without
    a gradient on an input of zeros, which is what the normaliser makes of a constant one.
    """

    features: int
    gain: float = 1.0
    hidden: bool = False

    @nn.compact
    def __call__(self, x: Array) -> Array:
        # Not orthogonal: a QR decomposition for each seed would dominate short sweeps.
        start = nn.initializers.variance_scaling(self.gain**2, "fan_in", "uniform")
        kernel = self.param("kernel", start, (x.shape[-1], self.features), jnp.float32)
        spread = np.linspace(0.5, -0.5, self.features) * self.hidden / np.sqrt(x.shape[-1])
        bias = self.param("bias", lambda key: jnp.asarray(spread, jnp.float32))
        return _product(x, kernel) + bias


@jax.custom_jvp
def _product(x: Array, kernel: Array) -> Array:
    """x W, with gradients in the forms that XLA computes quickly."""
    return x @ kernel


@_product.defjvp
def _product_jvp(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    (x, kernel), (dx, dkernel) = primals, tangents
    inputs, outputs = kernel.shape
    # The kernel's gradient sums over the batch. On a CPU that is quick only if the left operand
    # has the batch last, so it pays to transpose the narrower one, unless the other is far wider.
    # Unhindered, the compiler would fold the transposition back into the product.
    if outputs <= SHORT:
        through_kernel = unfused(jnp.einsum("oi,bi->ob", unfused(dkernel.T), x)).T
    elif inputs <= outputs:
        through_kernel = jnp.einsum("ib,io->bo", unfused(x.T), dkernel)
    else:
        through_kernel = x @ dkernel
    if outputs > SHORT:
        return x @ kernel, dx @ kernel + through_kernel
    # Column by column, the gradient of x fuses into that of the activation before it.
    through_x = jnp.stack([(dx * column).sum(-1) for column in kernel.T], -1)
    return x @ kernel, through_x + through_kernel
