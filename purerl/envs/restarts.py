"""Resetting only the environments whose episodes have ended, also under `vmap`.

There a `cond` becomes a `select`, which would pay for a reset in every environment at every step.
"""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from purerl.base.pytrees import Tree, merge_axes, repeat, select, split_axis

_GROUPS = 16  # a step in which all episodes end takes this many rounds


@functools.partial(jax.jit, static_argnums=1)
def restart_if(ended: Array, reset: Callable[..., Tree], args: Tree, current: Tree) -> Tree:
    """`reset(*args) if ended else current`. All that `vmap` may batch must come in `args`."""
    restart = jax.custom_jvp(functools.partial(_restart_few, reset))

    @restart.defjvp
    def as_a_select(primals: tuple[Tree, ...], tangents: tuple[Tree, ...]) -> tuple[Tree, Tree]:
        # A loop of unknown length has no gradient.
        def plain(args: Tree, current: Tree) -> Tree:
            return select(primals[0], reset(*args), current)

        return jax.jvp(plain, primals[1:], tangents[1:])

    return restart(ended, args, current)


def _restart_few(reset: Callable[..., Tree], ended: Array, args: Tree, current: Tree) -> Tree:
    @jax.custom_batching.custom_vmap
    def restart_rows(ended: Array, args: Tree, current: Tree) -> Tree:
        count = len(ended)

        def restart_group(carry: tuple[Array, Tree]) -> tuple[Array, Tree]:
            (rows,) = jnp.nonzero(carry[0], size=math.ceil(count / _GROUPS), fill_value=count)
            fresh = jax.vmap(reset)(*jax.tree.map(lambda x: x.at[rows].get(mode="clip"), args))
            return jax.tree.map(
                lambda old, new: old.at[rows].set(new, mode="drop"), carry, (False, fresh)
            )

        return jax.lax.while_loop(lambda carry: carry[0].any(), restart_group, (ended, current))[1]

    @restart_rows.def_vmap
    def as_more_rows(size: int, batched: list[Tree], *operands: Tree) -> tuple[Tree, Tree]:
        full = jax.tree.map(lambda has, x: x if has else repeat(x, size), tuple(batched), operands)
        result = split_axis(restart_rows(*merge_axes(full)), full[0].shape)
        return result, jax.tree.map(lambda _: True, result)

    return jax.tree.map(lambda x: x[0], restart_rows(*repeat((ended, args, current), 1)))
