"""Digests of the arrays that code reads."""

import hashlib
import time
import weakref
from typing import Any, NamedTuple

import jax
import numpy as np

_LARGE_BYTES = 2**18
_SAMPLED = 1024
_SHARE_SPENT_READING = 0.02


class _Known(NamedTuple):
    digest: str
    sample: bytes
    until: float


_known: dict[int, _Known] = {}


def array_text(array: np.ndarray | jax.Array, hurried: bool) -> str:
    """Text that changes with the contents.

    A JAX array cannot change, so it is read once. A call in a loop is `hurried`: it looks at a
    sample of a large NumPy array, and reads it all as often as a small share of the time allows.
    """
    mutable = isinstance(array, np.ndarray)
    if isinstance(array, np.ndarray) and array.nbytes < _LARGE_BYTES:
        return _digest(array)
    sample = array.flat[:: array.size // _SAMPLED + 1].tobytes() if mutable else b""  # type: ignore[union-attr]
    known, now = _known.get(id(array)), time.monotonic()
    if known and (not mutable or (hurried and sample == known.sample and now < known.until)):
        return known.digest
    if known is None:
        weakref.finalize(array, _known.pop, id(array), None)
    digest = _digest(array if mutable else _on_host(array))
    until = now + (time.monotonic() - now) / _SHARE_SPENT_READING
    _known[id(array)] = _Known(digest, sample, until)
    return digest


def _on_host(array: Any) -> np.ndarray:
    if array.is_deleted():
        return np.zeros(0)
    with jax.core.eval_context():
        is_key = jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)
        array = jax.random.key_data(array) if is_key else array
        return np.asarray(array if array.is_fully_addressable else array.addressable_data(0))


def _digest(array: Any) -> str:
    contents = hashlib.sha256(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return f"{array.dtype}{array.shape} {contents.hexdigest()[:16]}"
