"""Functions that return their arrays as they are, and steer how XLA runs a program on a CPU.

XLA wakes a second thread when more than 9 kernels are ready to run, or when one seems to read much
memory. That costs a small update more than it saves: up to a third of its time.
"""

from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from purerl._speed.switch import by_backend
from purerl.base.pytrees import Tree

T = TypeVar("T")


def unfused(tree: T) -> T:
    """The arrays are stored, and their making is not folded into their uses."""
    return by_backend(tree, cpu=jax.lax.optimization_barrier, accelerator=lambda tree: tree)


def after(earlier: Tree, tree: T) -> T:
    """Kernels that use the arrays are not ready until `earlier`'s first array is."""

    def waiting(signal: Array, tree: T) -> T:
        first = signal.ravel()[0]
        never = (first < 0) & (first > 0)  # XLA sees through simpler ways to say so
        return jax.tree.map(lambda x: jnp.where(never, jnp.zeros_like(x), x), tree)

    signal = jax.tree.leaves(earlier)[0]
    return by_backend(signal, tree, cpu=waiting, accelerator=lambda _, tree: tree)


def on_one_thread(tree: T) -> T:
    """The kernel that makes each array is not split among threads, as no write in place is."""

    def written(x: Array) -> Array:
        room, start = jnp.zeros((len(x) + 1, *x.shape[1:]), x.dtype), jnp.int32(0)
        room = jax.lax.dynamic_update_slice_in_dim(room, x, jax.lax.optimization_barrier(start), 0)
        return jax.lax.optimization_barrier(room)[:-1]

    return by_backend(tree, cpu=lambda tree: jax.tree.map(written, tree), accelerator=lambda x: x)
