"""Reductions over the last axis, which is mostly that of the actions."""

import jax
import jax.numpy as jnp
from jax import Array

from purerl.base.swaps import swappable


@swappable
def total(x: Array) -> Array:
    return x.sum(-1)


@swappable
def maximum(x: Array) -> Array:
    return x.max(-1)


@swappable
def argmax(x: Array) -> Array:
    return jnp.argmax(x, -1).astype(jnp.int32)


def log_softmax(x: Array) -> Array:
    shifted = x - maximum(jax.lax.stop_gradient(x))[..., None]
    return shifted - jnp.log(total(jnp.exp(shifted)))[..., None]
