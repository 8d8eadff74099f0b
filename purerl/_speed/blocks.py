"""Loops that draw their random bits for a block of turns at once."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from purerl._speed.draws import Draws
from purerl.base.pytrees import Tree, is_traced, size_in_bytes

_BLOCK_BYTES = 2**16
# A turn that draws too much for the shortest block would gain little.
_SHORTEST, LONGEST = 8, 128


class Blocks:
    """Loops of `body(turn, known(turn), carry)`, for carries like this one.

    What is drawn ahead is the bits of keys that `body` closes over, or derives from its turn.
    """

    def __init__(self, body: Callable[..., Tree], known: Callable[..., Tree], carry: Tree) -> None:
        turn, self._known = jnp.zeros((), jnp.int32), known
        self._draws = Draws(lambda turn, late: body(turn, *late), turn, (known(turn), carry))
        self._finish = jax.jit(self._draws.finish, inline=True)  # traced once for all the loops
        self.has_effects = self._draws.has_effects
        room = min(_BLOCK_BYTES, size_in_bytes(carry) // 2)  # or tiny runs would grow many times
        most = min(room // max(size_in_bytes(self._draws.at_most), 1), LONGEST)
        self.most = 1 if most < _SHORTEST else most
        self.power_of_two = 2 ** (self.most.bit_length() - 1)  # a size that divides `LONGEST`

    def size_for(self, count: int, unit: int = 1) -> int:
        """The turns in a block, for `count` units. Only equal blocks keep a loop's length known."""
        return unit * max(n for n in range(1, max(self.most // unit, 1) + 1) if count % n == 0)

    def run[T](self, start: Any, count: Any, carry: T) -> T:
        size = self.most if is_traced(count) else self.size_for(count)
        if size == 1:
            return self.one_by_one(start, count, carry)

        def block(number: Array, carry: T) -> T:
            take = self._drawn(start + number * size, size)
            turns = jnp.minimum(size, count - number * size) if is_traced(count) else size
            return jax.lax.fori_loop(0, turns, take, carry)

        return jax.lax.fori_loop(0, -(-count // size), block, carry)

    def one_by_one[T](self, start: Any, count: Any, carry: T) -> T:
        return jax.lax.fori_loop(0, count, self._drawn(start, 1), carry)

    def steadily[T](self, start: Any, blocks: Any, size: int, places: Sequence[int], carry: T) -> T:
        """Whole blocks, whose turns get `known(turn, place)` for these places, over and over."""

        def block(number: Array, carry: T) -> T:
            take = self._drawn(start + number * size, size)

            def cycle(number: Array, carry: T) -> T:
                for i, place in enumerate(places):
                    carry = take(number * len(places) + i, carry, place)
                return carry

            return jax.lax.fori_loop(0, size // len(places), cycle, carry)

        return jax.lax.fori_loop(0, blocks, block, carry)

    def _drawn(self, first: Any, size: int) -> Callable[..., Any]:
        """The function that takes a block's i-th turn."""
        turns = jnp.int32(first) + jnp.arange(size, dtype=jnp.int32)
        bits = jax.vmap(self._draws.draw)(turns) if min(size, self.most) > 1 else {}

        def take[T](i: Array, carry: T, *place: int) -> T:
            turn = jnp.int32(first + i)
            return self._finish(bits, turn, (self._known(turn, *place), carry), jnp.int32(i))

        return take
