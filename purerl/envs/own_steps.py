"""The step of a gymnax wrapper or subclass, with the right observation at an episode's end.

Many wrappers change `obs` and forget `info["final_observation"]`. So the step is also traced as
if the episode went on, where the wrapper shows as `obs` what it should have put there. The
compiler computes only once what the two steps share.
"""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from purerl.base.jaxprs import depends
from purerl.base.pytrees import Tree, select
from purerl.envs.declared import action_space
from purerl.envs.env import Outcome
from purerl.envs.info import as_info
from purerl.envs.pretences import ENDLESS, SCRAMBLED, as_if, layers
from purerl.errors import UsageError
from purerl.own_code import cached
from purerl.spaces import ActionSpace

_TRIAL_STEPS = 256
_ADDED_BY_GYMNAX = ("final_observation", "terminated", "truncated")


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
    with as_if(env, ENDLESS):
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
    if all(type(x).__module__.startswith("gymnax.") and "step" not in vars(x) for x in layers(env)):
        return False
    with jax.core.eval_context():  # also inside a user's jit
        params, key = env.default_params, jax.random.key(0)
        actions = action_space(env.action_space(params))
        args = (key, jax.eval_shape(env.reset, key, params)[1], jax.eval_shape(actions.example))

        def endless_step(key: Array, state: Tree, action: Array) -> Outcome:
            with as_if(env, ENDLESS):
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
        with as_if(env, SCRAMBLED):
            outcome = step(env, key, state, action, params)
        if not _alike(outcome.obs, outcome.final_obs):
            return jnp.array(True)
        return ~_ended(outcome) & ~_equal(outcome.obs, outcome.final_obs)

    return jax.lax.map(trial, jax.random.split(jax.random.key(0), _TRIAL_STEPS)).any()


def _ended(outcome: Outcome) -> Array:
    return jnp.logical_or(outcome.terminated, outcome.truncated).reshape(())


def _alike(a: Tree, b: Tree) -> bool:
    def layout(tree: Tree) -> Any:
        return jax.tree.flatten(jax.tree.map(lambda x: f"{jnp.result_type(x)}{jnp.shape(x)}", tree))

    return layout(a) == layout(b)


def _equal(a: Tree, b: Tree) -> Array:
    same = jax.tree.map(functools.partial(jnp.array_equal, equal_nan=True), a, b)
    return jnp.array(jax.tree.leaves(same)).all()
