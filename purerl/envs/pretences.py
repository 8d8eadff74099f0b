"""Steps of a gymnax wrapper that are traced as if the environment inside it behaved otherwise."""

import contextlib
import functools
import threading
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from purerl.envs.gymnax_import import Environment

UNLIMITED = "without a time limit"
ENDLESS = "endless"
SCRAMBLED = "endless, with noise for observations"

# It keeps such steps apart in the caches of gymnax's and the wrappers' `jit`s.
pretence = jax.make_user_context()
_patching = threading.RLock()


@contextlib.contextmanager
def as_if(env: Any, how: str) -> Iterator[None]:
    """Inside the block, and for this thread, the environments in the wrappers behave so."""
    with _patching, pretence(how), contextlib.ExitStack() as stack:
        for inner in (x for x in layers(env) if isinstance(x, Environment)):
            stack.enter_context(patched(inner, _pretending(inner.step_env, inner.is_truncated)))
        yield


@contextlib.contextmanager
def patched(layer: Any, methods: Mapping[str, Any]) -> Iterator[None]:
    with _patching:
        own = vars(layer)
        before = {name: own[name] for name in methods if name in own}
        own.update(methods)
        try:
            yield
        finally:
            for name in methods:
                del own[name]
            own.update(before)


def _pretending(real_step: Any, real_is_truncated: Any) -> dict[str, Any]:
    def step_env(key: Array, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        obs, state, reward, terminated, info = real_step(key, *args, **kwargs)
        if pretence.value == SCRAMBLED:
            obs = jax.tree.map(functools.partial(_noise, key), obs)
        if pretence.value in (ENDLESS, SCRAMBLED):
            terminated = jnp.zeros_like(terminated)
        return obs, state, reward, terminated, info

    def is_truncated(*args: Any, **kwargs: Any) -> Array:
        return jnp.array(False) if pretence.value else real_is_truncated(*args, **kwargs)

    return {"step_env": step_env, "is_truncated": is_truncated}


def _noise(key: Array, like: Array) -> Array:
    size_key, key = jax.random.split(key)
    size = 10 ** jax.random.uniform(size_key, minval=-2, maxval=4)
    return (size * jax.random.normal(key, jnp.shape(like))).astype(jnp.result_type(like))


def layers(env: Any) -> list[Any]:
    """The environment and all those inside it, the outer ones first."""
    found = [env]
    for layer in found:
        for inner in held_by(layer):
            if not any(inner is known for known in found):
                found.append(inner)
    return found


def held_by(layer: Any) -> list[Any]:
    """The environments that it holds, as they are or by their methods."""
    held = (
        getattr(getattr(x, "__wrapped__", x), "__self__", x) if callable(x) else x
        for x in vars(layer).values()
    )
    return [x for x in held if x is not layer and _steps(x)]


def _steps(x: Any) -> bool:
    return not isinstance(x, type) and hasattr(x, "step") and hasattr(x, "default_params")
