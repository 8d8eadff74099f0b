"""A rollout's starts, made many at a time in a pool.

An accelerator makes its pool before the rollout, as it would wait for the host to learn whether it
needs more. If the pool runs out it goes round again. A CPU makes a smaller one each time it must.
"""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from purerl._speed.switch import by_backend
from purerl.base.pytrees import Tree, select, take_rows
from purerl.base.swaps import in_place_of
from purerl.envs.env import Env
from purerl.envs.restarts import restart_if
from purerl.envs.starts import Starts, first_starts, next_starts

_CHEAP = 4  # steps per start, up to which a few starts that are not needed cost little


@dataclass(frozen=True)
class _Resets:
    """`count` starts from the `first` on. It is equal for equal arguments, so it is traced once."""

    simulator: Any
    count: int

    def __call__(self, keys: Array, first: Array, params: Tree) -> tuple[Array, Tree]:
        chosen = keys.at[first + jnp.arange(self.count)].get(mode="clip")
        return first, jax.vmap(self.simulator.reset, (0, None))(chosen, params)


@in_place_of(first_starts)
def _first_starts(plain: Any, env: Env, keys: Array) -> Starts:
    (length, count), starts = keys.shape, plain(env, keys)
    spacing = _spacing(env)
    if spacing > _CHEAP and length < spacing // 2:  # a start for each would outweigh the steps
        return starts
    rounds = math.ceil(length / min(spacing, env.task.max_steps or spacing))
    _, pool = _Resets(env.simulator, rounds * count)(starts.keys, starts.taken, env.params)
    if spacing > _CHEAP:
        return starts.replace(made=(pool, None))
    empty = jax.tree.map(lambda x: jnp.zeros_like(x, shape=(count, *x.shape[1:])), pool)
    return starts.replace(made=(pool, (jnp.int32(-count), empty)))


def _spacing(env: Any) -> int:
    return env.simulator.steps_per_start


@in_place_of(next_starts)
def _next_starts(
    plain: Any, env: Env, ended: Array, reached: Tree, starts: Starts
) -> tuple[Tree, Starts]:
    if not starts.made:
        return plain(env, ended, reached, starts)
    (pool, batch), (numbers, after) = starts.made, starts.take(ended)

    def from_pool(batch: Tree) -> tuple[Tree, Tree]:
        size = len(jax.tree.leaves(pool)[0])
        return select(ended, take_rows(pool, numbers % size), reached), batch

    def from_batch(batch: Tree) -> tuple[Tree, Tree]:
        if batch is None:
            return plain(env, ended, reached, starts)[0], None
        count, needed = len(ended), (starts.keys, starts.taken, env.params)
        runs_out = after.taken > batch[0] + count
        first, made = batch = restart_if(runs_out, _Resets(env.simulator, count), needed, batch)
        return select(
            ended, take_rows(made, jnp.minimum(numbers - first, count - 1)), reached
        ), batch

    going_on, batch = by_backend(batch, cpu=from_batch, accelerator=from_pool)
    return going_on, after.replace(made=(pool, batch))
