"""Random keys that are cheap to compile, for the loop's own draws."""

import jax
from jax import Array

# On a CPU each Threefry call compiles to a loop of its own, and together those were a third of
# the wait before training. Philox is plain arithmetic. JAX has it from 0.11.
_STANDARD = "threefry2x32"
_QUICK = "philox4x32" if jax.__version_info__ >= (0, 11) else _STANDARD


def quick_key(key: Array) -> Array:
    return jax.random.wrap_key_data(jax.random.key_data(key)[..., :2], impl=_QUICK)


def env_keys(key: Array, shape: int | tuple[int, ...]) -> Array:
    """Keys of JAX's usual kind: an environment may store one, or call `jax.random.poisson`."""
    keys = jax.random.split(quick_key(key), shape)
    return jax.random.wrap_key_data(jax.random.key_data(keys), impl=_STANDARD)
