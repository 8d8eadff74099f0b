"""For a loop on the host, whose compiled calls are so short that making them is a large cost."""

import functools
import os
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
from jax import Array
from jaxlib import xla_client

from purerl._speed.switch import is_on
from purerl.base.pytrees import Tree, pack, pytree, static

_MANY_CALLS, _FEW_PRODUCTS = 8, 2**22
_SMALL = 1024  # entries of an array


def device_for(device: Any, calls: int, products: float) -> Any:
    """For an iteration of so many tiny `calls`, and an update of about so many multiplications.

    JAX's CPU hands each call to another thread, which takes longer than a small network does, and
    then spreads even a small update over all cores, of which the host's loop needs one. JAX's own
    options for these hold for the whole process, so such a loop gets a CPU device of its own.
    """
    if device.platform != "cpu" or not is_on():
        return device
    if calls >= _MANY_CALLS:
        return _cpu_in_this_thread()
    return _cpu_with_one_thread() if products <= _FEW_PRODUCTS else device


@functools.cache
def _cpu_in_this_thread() -> Any:
    return _new_cpu(asynchronous=False)


@functools.cache
def _cpu_with_one_thread() -> Any:
    with mock.patch.dict(os.environ, PJRT_NPROC="1"):
        return _new_cpu(asynchronous=True)


def _new_cpu(asynchronous: bool) -> Any:
    client: Any = xla_client.make_cpu_client(asynchronous)
    return client.devices()[0]


@pytree
class Bundle:
    """A tree on its way from one call to the next, as few arrays."""

    joined: list[Array]  # the small arrays, as a vector for each dtype
    large: list[Array]
    form: Any = static()

    @staticmethod
    def of(tree: Tree) -> "Bundle":
        leaves, structure = jax.tree.flatten(tree)
        types = tuple((x.shape, x.dtype) if x.size <= _SMALL else None for x in leaves)
        # Without the barrier, one slow kernel would compute them all.
        small = jax.lax.optimization_barrier([x for x in leaves if x.size <= _SMALL])
        large = [x for x in leaves if x.size > _SMALL]
        return Bundle(pack(small, 0, _SMALL)[0], large, _first_equal((structure, types)))

    def open(self) -> Tree:
        structure, types = self.form
        unpack = pack([jnp.zeros(*x) for x in types if x], 0, _SMALL)[1]
        small, large = iter(unpack(self.joined)), iter(self.large)
        return jax.tree.unflatten(structure, [next(small if x else large) for x in types])


@functools.lru_cache(64)
def _first_equal(form: Any) -> Any:
    """Each call compares its arguments' forms, which is quick if they are the same object."""
    return form
