"""The adapter for gymnax: its own environments, subclasses and wrappers."""

import dataclasses
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
from gymnax.environments.environment import Environment
from jax import Array

from purerl.envs.env import Env, Outcome
from purerl.envs.gymnax_spaces import action_space, observations
from purerl.errors import UsageError, unknown
from purerl.pytrees import Tree, as_real, is_traced, select, size_in_bytes, strongly_typed
from purerl.spaces import Observations, Task

_LIMIT = "max_steps_in_episode"

# These observe the time and have no other ending, so the limit is part of the task.
_LIMIT_IS_THE_END = {
    "DiscountingChain-bsuite",
    "MetaMaze-misc",
    "PointRobot-misc",
    "BernoulliBandit-misc",
    "GaussianBandit-misc",
}

# Fresh states larger than this would take too much memory to draw for a whole rollout.
_MAX_BYTES_DRAWN_AHEAD = 2048


@dataclass(frozen=True)
class Gymnax:
    env: Any
    max_steps: float | None
    observations: Observations
    draws_resets: bool
    stale_final_obs: bool = False  # a wrapper changes `obs`, and not the final observation

    @property
    def name(self) -> str:
        return str(getattr(self.env, "name", type(self.env).__name__))

    @property
    def truncates_only_at_limit(self) -> bool:
        return _is_built_in(self.env)

    def with_limit(self, params: Tree) -> Tree:
        """The parameters as gymnax takes them: `Env.params` leaves out the static limit."""
        return _set_limit(params, self.max_steps)

    def reset(self, key: Array, params: Tree) -> tuple[Tree, Tree]:
        return self.env.reset(key, self.with_limit(params))

    def draw(self, key: Array, params: Tree) -> Tree:
        if not self.draws_resets:
            return key
        step_key, reset_key = jax.random.split(key)
        obs, state = strongly_typed(self.env.reset_env(reset_key, self.with_limit(params)))
        return step_key, self.observations.narrow(obs), state

    def step(self, draw: Tree, state: Tree, action: Tree, params: Tree) -> Outcome:
        params = self.with_limit(params)
        if not self.draws_resets:
            return self._own_step(draw, state, action, params)
        key, fresh_obs, fresh_state = draw
        final_obs, state, reward, terminated, _ = self.env.step_env(key, state, action, params)
        truncated = self.env.is_truncated(state, params)
        ended = jnp.logical_or(terminated, truncated).reshape(())
        fresh = (self.observations.widen(fresh_obs), fresh_state)
        obs, state = select(ended, fresh, (final_obs, state))
        return Outcome(obs, state, reward, terminated, truncated, final_obs)

    def _own_step(self, key: Array, state: Tree, action: Tree, params: Tree) -> Outcome:
        outcome = _outcome(self.env.step(key, state, action, params))
        if not self.stale_final_obs:
            return outcome
        # With a later limit, the same step shows where a truncated one led, through the wrapper.
        later = _set_limit(params, self.max_steps and self.max_steps + 1)
        uncut = self.env.step(key, state, action, later)[0]
        cut = jnp.reshape(outcome.truncated, ()).astype(bool)
        return outcome._replace(final_obs=select(cut, uncut, outcome.obs))


def _outcome(result: tuple[Any, ...]) -> Outcome:
    if len(result) != 6 or "final_observation" not in result[5]:
        raise UsageError(
            "the environment's step must return (obs, state, reward, terminated, truncated, info) "
            'with info["final_observation"], as in gymnax 1.1'
        )
    return Outcome._make((*result[:5], result[5]["final_observation"]))


def ids() -> list[str]:
    return list(gymnax.registered_envs)


@functools.cache
def by_id(env_id: str) -> Any:
    """One instance for each id: gymnax environments compare by identity."""
    with jax.ensure_compile_time_eval():
        return gymnax.make(env_id)[0]


def adapt(
    env: Any, params: Tree, fields: Mapping[str, Any], time_limit_terminates: bool | None
) -> Env:
    """An `Env` from a gymnax environment, its parameters or None, and changes to them."""
    with jax.ensure_compile_time_eval():
        default = env.default_params
        params = _with_fields(env, default if params is None else params, fields)
        max_steps = _limit(params)
        # BernoulliBandit declares its limit as a float, and fails on an integer.
        is_float = isinstance(getattr(default, _LIMIT, None), float)
        limit = float(max_steps) if max_steps and is_float else max_steps
        params = _set_limit(params, limit)
        actions = action_space(env.action_space(params))
        declared = _declared_observations(env, params)
        params = jax.tree.map(_typed, _set_limit(params, None))
    obs, state = _start.eval_shape(env, limit, params)
    binary = _is_built_in(env) and ".minatar." in type(env).__module__
    seen = observations(obs, declared, binary)
    draws_resets = _steps_plainly(env) and size_in_bytes(state) <= _MAX_BYTES_DRAWN_AHEAD
    stale = not (_steps_plainly(env) or _is_built_in(env)) and _has_stale_final_obs(env)
    simulator = Gymnax(env, limit, seen, draws_resets, stale)
    if time_limit_terminates is None:
        time_limit_terminates = simulator.name in _LIMIT_IS_THE_END
    task = Task(actions, seen, max_steps)
    task.check()
    return Env(params, task, simulator, bool(time_limit_terminates))


@functools.partial(jax.jit, static_argnums=(0, 1))  # traced once, however often it is adapted
def _start(env: Any, limit: float | None, params: Tree) -> tuple[Tree, Tree]:
    return env.reset(jax.random.key(0), _set_limit(params, limit))


@functools.lru_cache(maxsize=64)
def _has_stale_final_obs(env: Any) -> bool:
    """Whether the final observation differs from `obs` in a step that ends no episode."""

    @jax.jit
    def differs() -> Array:
        key = jax.random.key(0)
        state = env.reset(key, params)[1]
        step = _outcome(env.step(key, state, actions.to_env(actions.example()), params))
        if jax.tree.map(jnp.shape, step.obs) != jax.tree.map(jnp.shape, step.final_obs):
            return jnp.array(True)
        same = jax.tree.map(
            functools.partial(jnp.array_equal, equal_nan=True), step.obs, step.final_obs
        )
        ended = jnp.logical_or(step.terminated, step.truncated).any()
        return ~ended & ~jnp.array(jax.tree.leaves(same)).all()

    with jax.core.eval_context():  # also inside a user's jit
        params = env.default_params
        actions = action_space(env.action_space(params))
        return bool(differs())


def _steps_plainly(env: Any) -> bool:
    """Whether `step` is gymnax's own: `step_env`, then `reset_env` if the episode ended."""
    return getattr(type(env), "step", None) is Environment.step and "step" not in vars(env)


def _declared_observations(env: Any, params: Tree) -> Any:
    try:
        return env.observation_space(params)
    except NotImplementedError:  # it would only say which integers are labels
        return None


def _is_built_in(env: Any) -> bool:
    """Whether this is one of gymnax's environments, not wrapped, subclassed or patched."""
    own_class = type(env).__module__.startswith("gymnax.environments.")
    return own_class and not any(hasattr(type(env), name) for name in vars(env))


def _with_fields(env: Any, params: Tree, fields: Mapping[str, Any]) -> Tree:
    if not fields:
        return params
    known = [field.name for field in dataclasses.fields(params)]
    for name in fields:
        if name not in known:
            raise unknown("environment parameter", name, known)
    changes = {name: _like(getattr(params, name), name, value) for name, value in fields.items()}
    params = dataclasses.replace(params, **changes)
    if getattr(env, "name", None) == "CartPole-v1":
        # gymnax stores these two, and does not derive them.
        if changes.keys() & {"masscart", "masspole"}:
            changes.setdefault("total_mass", params.masscart + params.masspole)
        if changes.keys() & {"masspole", "length"}:
            changes.setdefault("polemass_length", params.masspole * params.length)
    return dataclasses.replace(params, **changes)


def _like(default: Any, name: str, value: Any) -> Any:
    """`value` in the type of the default that it replaces, if that is a number or an array."""
    if name == _LIMIT:
        return _whole_limit(value)
    if not isinstance(default, int | float | np.generic | np.ndarray | Array):
        return value
    if np.ndim(value) and not np.ndim(default):
        raise UsageError(
            f"environment parameter {name} must be one number; "
            "use purerl.sweep or jax.vmap for several"
        )
    dtype = jnp.result_type(default)
    if is_traced(value):
        return value.astype(jnp.promote_types(dtype, value.dtype))
    array = np.asarray(value)
    if array.dtype.kind not in "biuf" or np.isnan(array).any():
        raise UsageError(f"environment parameter {name} must be a number, got {value!r}")
    # An integer default need not mean a count: `reward: float = 1` is common.
    exact = dtype.kind == "f" or (array.astype(dtype) == array).all()
    return array.astype(dtype if exact else np.float32)[()]


def _limit(params: Tree) -> int | None:
    limit = getattr(params, _LIMIT, None)
    return None if limit is None else _whole_limit(limit)


def _whole_limit(limit: Any) -> int:
    if is_traced(limit):
        raise UsageError(f"{_LIMIT} is static and cannot be traced or vmapped; use purerl.sweep")
    number = np.asarray(limit).dtype.kind in "iuf" and not np.ndim(limit)
    if not (number and 1 <= limit < 2**31 and limit == int(limit)):
        raise UsageError(f"{_LIMIT} must be a whole number from 1 to 2^31 - 1, got {limit!r}")
    return int(limit)


def _set_limit(params: Tree, limit: float | None) -> Tree:
    return dataclasses.replace(params, **{_LIMIT: limit}) if hasattr(params, _LIMIT) else params


def _typed(leaf: Any) -> Any:
    dtype = jnp.result_type(leaf)
    if dtype.kind == "f":
        return as_real(leaf)
    return strongly_typed(leaf) if isinstance(leaf, Array) else np.asarray(leaf, dtype)[()]
