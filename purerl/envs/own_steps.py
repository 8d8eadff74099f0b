"""The step of a gymnax wrapper or subclass, with the right observation at an episode's end.

Many wrappers change `obs` and forget `info["final_observation"]`. So the step is also traced as
if the episode went on, where the wrapper shows as `obs` what it should have put there. The
compiler computes only once what the two steps share.
"""

import contextlib
import dataclasses
import functools
import threading
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from purerl.base.jaxprs import depends
from purerl.base.pytrees import Tree, select
from purerl.envs.declared import action_space
from purerl.envs.env import Outcome
from purerl.envs.gymnax_import import Environment
from purerl.envs.info import as_info
from purerl.errors import UsageError
from purerl.own_code import cached
from purerl.spaces import ActionSpace

_TRIAL_STEPS = 256
_ADDED_BY_GYMNAX = ("final_observation", "terminated", "truncated")
_ENDLESS, _SCRAMBLED = "endless", "endless, with noise for observations"

# It keeps the two steps apart in the caches of gymnax's and the wrappers' `jit`s.
_pretence = jax.make_user_context()
_patching = threading.RLock()


def step(env: Any, key: Array, state: Tree, action: Tree, params: Tree) -> Outcome:
    result = env.step(key, state, action, params)
    if len(result) != 6 or "final_observation" not in result[5]:
        raise UsageError(
            "the environment's step must return (obs, state, reward, terminated, truncated, info) "
            'with info["final_observation"], as in gymnax 1.1'
        )
    obs, state, reward, terminated, truncated, info = result
    own = as_info({name: x for name, x in info.items() if name not in _ADDED_BY_GYMNAX})
    return Outcome(obs, state, reward, terminated, truncated, info["final_observation"], own)


def corrected_step(env: Any, key: Array, state: Tree, action: Tree, params: Tree) -> Outcome:
    real = step(env, key, state, action, params)
    with _as_if(env, _ENDLESS):
        going_on = step(env, key, state, action, params)
    led = going_on.obs
    if _alike(real.obs, real.final_obs):
        # A wrapper that keeps the two the same knows best, as when it repeats actions.
        trusted = _ended(going_on) | _equal(going_on.obs, going_on.final_obs)
        led = select(trusted, real.final_obs, led)
    return dataclasses.replace(real, final_obs=select(_ended(real), led, real.obs))


@cached
def needs_correction(env: Any) -> bool:
    """Whether to take `corrected_step`. It refuses a step that needs that, and cannot have it."""
    if all(
        type(x).__module__.startswith("gymnax.") and "step" not in vars(x) for x in _layers(env)
    ):
        return False
    with jax.core.eval_context():  # also inside a user's jit
        params, key = env.default_params, jax.random.key(0)
        actions = action_space(env.action_space(params))
        args = (key, jax.eval_shape(env.reset, key, params)[1], jax.eval_shape(actions.example))

        def endless_step(key: Array, state: Tree, action: Array) -> Outcome:
            with _as_if(env, _ENDLESS):
                return step(env, key, state, actions.to_env(action), params)

        has_effects = bool(jax.make_jaxpr(endless_step)(*args).effects)  # which must not be doubled
        blind = has_effects or depends(lambda *args: endless_step(*args).truncated, *args)
        if blind and jax.jit(lambda: _forgets_final_obs(env, actions, params))():
            raise UsageError(
                f"the step of {type(env).__name__} changes the observation, and must make the "
                'same change to info["final_observation"]; purerl cannot do that for a step '
                "that sets its own time limit or calls the host"
            )
    return not has_effects


def _forgets_final_obs(env: Any, actions: ActionSpace, params: Tree) -> Array:
    """Whether the two differ in a step that ends no episode, on observations of every size."""
    action = actions.to_env(actions.example())

    def trial(key: Array) -> Array:
        state = env.reset(key, params)[1]
        with _as_if(env, _SCRAMBLED):
            outcome = step(env, key, state, action, params)
        if not _alike(outcome.obs, outcome.final_obs):
            return jnp.array(True)
        return ~_ended(outcome) & ~_equal(outcome.obs, outcome.final_obs)

    return jax.lax.map(trial, jax.random.split(jax.random.key(0), _TRIAL_STEPS)).any()


@contextlib.contextmanager
def _as_if(env: Any, pretence: str) -> Iterator[None]:
    """Inside the block, and for this thread, the environments in the wrappers never end."""
    with _patching, _pretence(pretence), contextlib.ExitStack() as stack:
        for inner in (x for x in _layers(env) if isinstance(x, Environment)):
            patches, own = _endless(inner.step_env, inner.is_truncated), vars(inner)
            stack.callback(own.update, {name: own[name] for name in patches if name in own})
            for name in patches:
                stack.callback(own.pop, name)
            own.update(patches)
        yield


def _endless(real_step: Any, real_is_truncated: Any) -> dict[str, Any]:
    def step_env(key: Array, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        obs, state, reward, terminated, info = real_step(key, *args, **kwargs)
        if _pretence.value == _SCRAMBLED:
            obs = jax.tree.map(functools.partial(_noise, key), obs)
        return (
            obs,
            state,
            reward,
            jnp.zeros_like(terminated) if _pretence.value else terminated,
            info,
        )

    def is_truncated(*args: Any, **kwargs: Any) -> Array:
        return jnp.array(False) if _pretence.value else real_is_truncated(*args, **kwargs)

    return {"step_env": step_env, "is_truncated": is_truncated}


def _noise(key: Array, like: Array) -> Array:
    size_key, key = jax.random.split(key)
    size = 10 ** jax.random.uniform(size_key, minval=-2, maxval=4)
    return (size * jax.random.normal(key, jnp.shape(like))).astype(jnp.result_type(like))


def _layers(env: Any) -> list[Any]:
    """The environment, and those that it holds, as they are or by their methods."""
    layers = [env]
    for layer in layers:
        for x in vars(layer).values():
            x = getattr(getattr(x, "__wrapped__", x), "__self__", x) if callable(x) else x
            if _steps(x) and not any(x is known for known in layers):
                layers.append(x)
    return layers


def _steps(x: Any) -> bool:
    return not isinstance(x, type) and hasattr(x, "step") and hasattr(x, "default_params")


def _ended(outcome: Outcome) -> Array:
    return jnp.logical_or(outcome.terminated, outcome.truncated).reshape(())


def _alike(a: Tree, b: Tree) -> bool:
    def layout(tree: Tree) -> Any:
        return jax.tree.flatten(jax.tree.map(lambda x: f"{jnp.result_type(x)}{jnp.shape(x)}", tree))

    return layout(a) == layout(b)


def _equal(a: Tree, b: Tree) -> Array:
    same = jax.tree.map(functools.partial(jnp.array_equal, equal_nan=True), a, b)
    return jnp.array(jax.tree.leaves(same)).all()
