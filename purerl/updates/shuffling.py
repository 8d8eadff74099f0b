"""Random orders for minibatches."""

import math

import jax
import jax.numpy as jnp
from jax import Array


def permutations(key: Array, count: int, size: int) -> Array:
    """`count` random orders of range(size), without the cost of sorting.

    A Feistel network on a grid of rows x columns = size: each round shifts every row, or every
    column, by a keyed amount. That is a bijection at any size, with no loop of unknown length.
    A prime size is only rotated, but that splits into no minibatches of more than one sample.
    """
    rows = next(n for n in range(math.isqrt(size), 0, -1) if size % n == 0)
    columns = size // rows
    rounds = 3 if rows**2 >= columns else 12  # a thin grid mixes slowly
    keys = jax.random.bits(key, (2 * rounds, count, 1), jnp.uint32)
    row, column = jnp.divmod(jnp.arange(size, dtype=jnp.uint32), columns)
    for row_key, column_key in zip(keys[::2], keys[1::2], strict=True):
        column = (column + _hash(row ^ column_key) % columns) % columns
        row = (row + _hash(column ^ row_key) % rows) % rows
    return (row * columns + column).astype(jnp.int32)


def _hash(x: Array) -> Array:
    """MurmurHash3's 32-bit finaliser."""
    x = (x ^ (x >> 16)) * jnp.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * jnp.uint32(0xC2B2AE35)
    return x ^ (x >> 16)
