"""Digests of the arrays that code reads."""

import hashlib
import time
import weakref
from typing import Any, NamedTuple

import jax
import numpy as np

_LARGE_BYTES = 2**21
_SAMPLED = 1024
SHARE_SPENT_READING = 0.02
LARGE = "large "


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
    known, now = _known.get(id(array)), time.monotonic()
    if known is None:
        weakref.finalize(array, _known.pop, id(array), None)
    if not isinstance(array, np.ndarray):
        _known[id(array)] = known or _Known(_digest(_on_host(array)), b"", 0)
        return _known[id(array)].digest
    large = array.nbytes > _LARGE_BYTES
    sample = (array.flat[:: array.size // _SAMPLED + 1] if large else array).tobytes()
    sample += f"{array.dtype.str}{array.shape}".encode()
    if known and sample == known.sample and (not large or (hurried and now < known.until)):
        return known.digest
    digest = LARGE * large + _digest(array)
    _known[id(array)] = _Known(digest, sample, now + (time.monotonic() - now) / SHARE_SPENT_READING)
    if known is None or digest != known.digest:
        _renew_narrow_copy(array)
    return digest


def _renew_narrow_copy(array: np.ndarray) -> None:
    """JAX keeps one 32-bit copy of a 64-bit array for all its traces, and misses edits in place."""
    wide = array.dtype in (np.int64, np.uint64, np.float64, np.complex128)
    if (
        wide
        and type(array) is np.ndarray
        and array.dtype != jax.dtypes.canonicalize_dtype(array.dtype)
    ):
        traced: Any = jax.make_jaxpr(lambda: jax.lax.add(array, array))()
        copy = (traced.consts or [traced.eqns[0].invars[0].val])[0]
        if isinstance(copy, np.ndarray) and copy.flags.writeable:
            np.copyto(copy, array, casting="unsafe")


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
