"""Moving the many narrow arrays of a batch as a few wide ones, as each move is a kernel."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
from jax import Array

from purerl._speed.switch import by_backend
from purerl.base.pytrees import Tree, pack, repeat, row_reader, scan_over_time, take_rows
from purerl.base.swaps import in_place_of

_UNROLLED_ON_ACCELERATORS = 8


@in_place_of(row_reader)
def _row_reader[T](plain: Any, tree: T) -> Callable[[Array], T]:
    packed, unpack = _pack_but_info(tree)
    return lambda rows: unpack(take_rows(packed, rows))


@in_place_of(scan_over_time)
def _scan[T](plain: Any, step: Callable[..., tuple[T, Tree]], start: T, xs: Tree) -> tuple[T, Tree]:
    if len(jax.tree.leaves(xs)[0]) == 1:
        end, outputs = step(start, jax.tree.map(lambda x: x[0], xs))
        return end, repeat(outputs, 1)
    unpacks = []

    @jax.jit  # traced once for both backends
    def packed_step(carry: T, x: Tree) -> tuple[T, Tree]:
        carry, outputs = step(carry, x)
        rows, unpack = _pack_but_info(outputs)
        unpacks.append(unpack)
        return carry, rows

    scan = partial(jax.lax.scan, packed_step)
    unrolled = partial(scan, unroll=_UNROLLED_ON_ACCELERATORS)
    end, rows = by_backend(start, xs, cpu=scan, accelerator=unrolled)
    return end, unpacks[-1](rows)


def _pack_but_info[T](tree: T) -> tuple[Tree, Callable[[Tree], T]]:
    """An environment's info stays apart, so that the compiler can drop what nothing reads."""
    leaves, structure = jax.tree.flatten_with_path(tree)
    apart = [jax.tree_util.GetAttrKey("info") in path for path, _ in leaves]
    kept = [x for (_, x), alone in zip(leaves, apart, strict=True) if alone]
    rows, unpack = pack([x for (_, x), alone in zip(leaves, apart, strict=True) if not alone], 1)

    def whole(parts: Tree) -> T:
        packed, kept = iter(unpack(parts[0])), iter(parts[1])
        return jax.tree.unflatten(structure, [next(kept if alone else packed) for alone in apart])

    return (rows, kept), whole
