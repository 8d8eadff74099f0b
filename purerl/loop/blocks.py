"""A loop that draws its random bits for a block of turns at once."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from purerl.pytrees import size_in_bytes
from purerl.rewriting import Draws

T = TypeVar("T")

_BLOCK_BYTES = 2**17
_FEWEST_TURNS = 16  # a turn that draws more than such a block allows is slow for other reasons


def loop_drawing_ahead(
    body: Callable[[Array, T], T], start: int | Array, count: int | Array, carry: T
) -> T:
    """`jax.lax.fori_loop(start, start + count, body, carry)`, with the same result."""
    draws = Draws(body, jnp.zeros((), jnp.int32), carry)
    size = _block_size(count, _BLOCK_BYTES // max(size_in_bytes(draws.at_most), 1))

    def block(number: Array, carry: T) -> T:
        first = jnp.asarray(start + number * size, jnp.int32)
        if size == 1:
            return draws.finish({}, first, carry)
        bits = jax.vmap(draws.draw)(first + jnp.arange(size, dtype=jnp.int32))
        turns = size if isinstance(count, int) else jnp.minimum(size, count - number * size)
        return jax.lax.fori_loop(
            0, turns, lambda i, carry: draws.finish(bits, first + jnp.int32(i), carry, i), carry
        )

    return jax.lax.fori_loop(0, -(-count // size), block, carry)


def _block_size(count: int | Array, most: int) -> int:
    if most < _FEWEST_TURNS:
        return 1
    if not isinstance(count, int):
        return most
    # Only equal blocks keep the length of each loop known.
    return max(size for size in range(1, most + 1) if count % size == 0)
