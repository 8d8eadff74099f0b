"""Sums and recurrences in forms that take fewer kernels."""

import functools
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from purerl import returns
from purerl._speed.switch import by_backend
from purerl.base import last_axis
from purerl.base.swaps import in_place_of

# Written out entry by entry, a reduction over an axis this short fuses with its neighbours.
SHORT = 8

Reduction = Callable[[Array], Array]


def _entry_by_entry(pair: Callable[..., Array], plain: Reduction, x: Array) -> Array:
    return plain(x) if x.shape[-1] > SHORT else functools.reduce(pair, jnp.unstack(x, axis=-1))


in_place_of(last_axis.total)(functools.partial(_entry_by_entry, jnp.add))
in_place_of(last_axis.maximum)(functools.partial(_entry_by_entry, jnp.maximum))


@in_place_of(last_axis.argmax)
def _argmax(plain: Reduction, x: Array) -> Array:
    if x.shape[-1] > SHORT:
        return plain(x)
    best, *others = jnp.unstack(x, axis=-1)
    index = jnp.zeros(best.shape, jnp.int32)
    for i, other in enumerate(others, 1):
        index, best = jnp.where(other > best, i, index), jnp.maximum(best, other)
    return index


@in_place_of(returns._step_backwards)
def _step_backwards(plain: Callable[..., Array], *arrays: Array) -> Array:
    return by_backend(*arrays, cpu=plain, accelerator=by_doubling)


def by_doubling(term: Array, factor: Array, stops: Array) -> Array:
    """Each pass doubles the steps that an entry covers: log(time) kernels in place of time."""

    def ahead(x: Array, steps: int) -> Array:
        return jnp.pad(x[steps:], [(0, steps)] + [(0, 0)] * (x.ndim - 1))

    for span in (2**i for i in range((len(term) - 1).bit_length())):
        # Masking before the product keeps a later episode's NaN out of the gradient too.
        term = term + factor * jnp.where(stops, 0.0, ahead(term, span))
        factor = factor * jnp.where(stops, 0.0, ahead(factor, span))
        stops = stops | ahead(stops, span)
    return term
