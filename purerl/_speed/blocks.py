"""A loop that draws its random bits for a block of turns at once."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from purerl._speed.draws import Draws
from purerl._speed.switch import is_on
from purerl.base.pytrees import is_traced, size_in_bytes

T = TypeVar("T")

_BLOCK_BYTES = 2**16
# A turn that draws too much for the shortest block would gain little.
_SHORTEST, _LONGEST = 8, 128


def loop_drawing_ahead(
    body: Callable[[Array, T], T], start: int | Array, count: int | Array, carry: T
) -> T:
    """`jax.lax.fori_loop(start, start + count, body, carry)`, with the same result.

    What is drawn ahead is the bits of keys that `body` closes over, or derives from its turn.
    """
    if not is_on():
        return jax.lax.fori_loop(0, count, lambda i, x: body(jnp.int32(start + i), x), carry)
    draws = Draws(body, jnp.zeros((), jnp.int32), carry)
    room = min(_BLOCK_BYTES, size_in_bytes(carry) // 2)  # or tiny runs would grow many times over
    size = _block_size(count, min(room // max(size_in_bytes(draws.at_most), 1), _LONGEST))

    def block(number: Array, carry: T) -> T:
        first = jnp.asarray(start + number * size, jnp.int32)
        if size == 1:
            return draws.finish({}, first, carry)
        bits = jax.vmap(draws.draw)(first + jnp.arange(size, dtype=jnp.int32))
        turns = jnp.minimum(size, count - number * size) if is_traced(count) else size
        return jax.lax.fori_loop(
            0, turns, lambda i, carry: draws.finish(bits, first + jnp.int32(i), carry, i), carry
        )

    return jax.lax.fori_loop(0, -(-count // size), block, carry)


def _block_size(count: int | Array, most: int) -> int:
    if most < _SHORTEST:
        return 1
    if is_traced(count):
        return most
    # Only equal blocks keep the length of each loop known, so a large prime count gets none.
    return max(size for size in range(1, most + 1) if count % size == 0)
