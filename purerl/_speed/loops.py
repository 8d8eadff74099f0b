"""The loop over iterations, in a shape where an accelerator seldom asks the host what is next.

It asks at each branch, and at each turn of a loop whose length is not a constant. So the warm-up
is a loop of its own, and the rest runs in blocks of a fixed length, in which an update that is only
due now and then has its fixed places.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from purerl._speed.blocks import LONGEST, Blocks
from purerl._speed.switch import by_backend, is_on
from purerl.base.metrics import Metrics, fold, fold_in_periods
from purerl.base.pytrees import at_most, is_traced, select, split_axis
from purerl.base.swaps import in_place_of
from purerl.experience import Budget, Clock

_MOST_UNROLLED = 4
_BLOCK = 32


@dataclass(frozen=True)
class Rhythm:
    """When an agent's iterations differ from each other."""

    budget: Budget
    warm_from: int
    updates: int  # in an iteration
    period: int  # in updates, of those that are only due now and then

    @property
    def cycle(self) -> int:
        """The iterations after which the same updates are due again."""
        return self.period // math.gcd(self.period, self.updates)

    def clock(self, done: Any, is_warm: Any = False, place: Any = None) -> Clock:
        """After so many of the budget's iterations. `place` is the iteration's in its cycle."""
        iteration = jnp.int32(self.budget.first + done)
        place = iteration % self.cycle if place is None else place
        before = jnp.int32(place * (self.updates % self.period) % self.period)
        warm = jnp.asarray(is_warm)
        return Clock(iteration, self.budget, is_warm=warm, place=before, period=self.period)


def each_iteration[T](
    body: Callable[[Clock, T], T], rhythm: Rhythm, start: Any, count: Any, carry: T
) -> T:
    """`body` for the budget's iterations from `start` to `start + count`."""
    if not is_on():
        return jax.lax.fori_loop(0, count, lambda i, x: body(rhythm.clock(start + i), x), carry)

    def known(done: Array, place: int | None = None) -> tuple[Array, Array]:
        at = (rhythm.budget.first + done) % rhythm.cycle if place is None else place
        return jnp.asarray(place is not None), jnp.int32(at)

    blocks = Blocks(lambda done, facts, x: body(rhythm.clock(done, *facts), x), known, carry)
    has_branches = rhythm.warm_from > rhythm.budget.first or rhythm.cycle > 1
    # A traced start with a constant count must stay differentiable. Under `vmap`, JAX refuses
    # some effects inside a choice of backend.
    gains = is_traced(count) or (has_branches and not is_traced(start))
    if not gains or blocks.has_effects or rhythm.cycle > _MOST_UNROLLED:
        return blocks.run(start, count, carry)
    steady = partial(_traced if is_traced(count) else _constant, blocks, rhythm, start, count)
    return by_backend(carry, cpu=partial(blocks.run, start, count), accelerator=steady)


def _constant[T](blocks: Blocks, rhythm: Rhythm, start: int, count: int, carry: T) -> T:
    first, cycle = rhythm.budget.first + start, rhythm.cycle
    cycles = max(count - max(rhythm.warm_from - first, 0), 0) // cycle
    # A few more iterations beside the warm-up can leave a count that has larger equal parts.
    options = ((blocks.size_for(n, cycle), n) for n in range(cycles, max(cycles - 4, -1), -1))
    size, cycles = max(options, key=lambda x: (min(x[0], 16), x[1]))
    head = count - cycles * cycle
    carry = blocks.one_by_one(start, head, carry)
    places = [(first + head + i) % cycle for i in range(cycle)]
    return blocks.steadily(start + head, cycles * cycle // size, size, places, carry)


def _traced[T](blocks: Blocks, rhythm: Rhythm, start: Array, count: Array, carry: T) -> T:
    first, cycle = rhythm.budget.first + start, rhythm.cycle
    size = (blocks.power_of_two if blocks.most > 1 else _BLOCK) // cycle * cycle
    head = jnp.maximum(rhythm.warm_from - first, 0)
    head = jnp.minimum(head + -(first + head) % cycle, count)
    whole = (count - head) // size
    tail = head + whole * size

    # Two rounds, so that what comes before the blocks and what is left after them share their code.
    def round_(number: Array, carry: T) -> T:
        at, singly, many = jnp.where(
            number == 0, jnp.array([0, head, whole]), jnp.array([tail, count - tail, 0])
        )
        carry = blocks.one_by_one(start + at, singly, carry)
        return blocks.steadily(start + head, many, size, range(cycle), carry)

    return jax.lax.fori_loop(0, 2, round_, carry)


def in_whole_blocks(count: int) -> int:
    """A little less than `count`, so that no iterations are left over after the blocks."""
    return count if count < LONGEST else count - count % LONGEST


@in_place_of(fold_in_periods)
def _fold_in_periods[T](
    plain: Any, step: Any, xs: Array, period: int, state: T
) -> tuple[T, Metrics]:
    """An accelerator takes a period's steps in one turn, so that each one's place is a constant."""
    size = period if len(xs) % period == 0 else len(xs)
    if period == 1 or not 1 < size <= 2 * _MOST_UNROLLED:
        return plain(step, xs, period, state)
    step = jax.jit(step, inline=True)  # traced once for both backends

    def group(state: T, rows: tuple[Array, Array]) -> tuple[T, Metrics]:
        places = np.arange(size, dtype=np.int32) % period
        return fold(step, state, (rows[0], places, rows[1]), unroll=True)

    rows = split_axis((jnp.arange(len(xs), dtype=jnp.int32), xs), (len(xs) // size, size))
    grouped = partial(fold, group, xs=rows)
    return by_backend(state, cpu=partial(plain, step, xs, period), accelerator=grouped)


@in_place_of(at_most)
def _at_most[T](plain: Any, times: Any, going: Any, step: Any, start: T) -> T:
    """An accelerator takes a block of turns before it asks, and drops those that were too many."""
    step = jax.jit(step, inline=True)
    if step.trace(start).jaxpr.effects:
        return plain(times, going, step, start)

    def turn(_: Any, carry: tuple[Array, T]) -> tuple[Array, T]:
        return select(goes_on(carry), (carry[0] + 1, step(carry[1])), carry)

    def goes_on(carry: tuple[Array, T]) -> Array:
        return (carry[0] < times) & going(carry[1])

    def in_blocks(start: T) -> T:
        if not is_traced(times) and times <= _BLOCK:
            return jax.lax.fori_loop(0, times, turn, (jnp.int32(0), start))[1]
        block = partial(jax.lax.fori_loop, 0, _BLOCK, turn)
        return jax.lax.while_loop(goes_on, block, (jnp.int32(0), start))[1]

    return by_backend(start, cpu=partial(plain, times, going, step), accelerator=in_blocks)
