"""Reductions over a last axis that is often short, such as that of the actions.

Written out entry by entry they fuse with the arithmetic around them. A true reduction is a
kernel of its own, and on a CPU a slow one.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

SHORT = 8


def total(x: Array) -> Array:
    return _reduce(jnp.add, jnp.sum, x)


def maximum(x: Array) -> Array:
    return _reduce(jnp.maximum, jnp.max, x)


def argmax(x: Array) -> Array:
    if x.shape[-1] > SHORT:
        return jnp.argmax(x, -1).astype(jnp.int32)
    best, *others = jnp.unstack(x, axis=-1)
    index = jnp.zeros(best.shape, jnp.int32)
    for i, other in enumerate(others, 1):
        index, best = jnp.where(other > best, i, index), jnp.maximum(best, other)
    return index


def log_softmax(x: Array) -> Array:
    shifted = x - maximum(jax.lax.stop_gradient(x))[..., None]
    return shifted - jnp.log(total(jnp.exp(shifted)))[..., None]


def _reduce(pair: Callable[..., Array], whole: Callable[..., Array], x: Array) -> Array:
    if x.shape[-1] > SHORT:
        return whole(x, -1)
    return functools.reduce(pair, jnp.unstack(x, axis=-1))
