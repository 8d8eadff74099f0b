"""A dense layer's product, with gradients in the forms that XLA computes quickly."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from purerl._speed.arithmetic import SHORT
from purerl._speed.cpu_hints import unfused
from purerl.base.swaps import in_place_of
from purerl.networks import dense


@in_place_of(dense.product)
def _quick_product(plain: Any, x: Array, kernel: Array) -> Array:
    return _product(x, kernel)


@jax.custom_jvp
def _product(x: Array, kernel: Array) -> Array:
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
