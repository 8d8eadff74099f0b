"""The adapter for gymnax: its own environments, subclasses and wrappers."""

import dataclasses
import functools
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
from jax import Array

from purerl.base.pytrees import Tree, strongly_typed
from purerl.envs import own_steps, parameters
from purerl.envs.declared import action_space, observations
from purerl.envs.env import Env, Outcome, Transition, is_small
from purerl.envs.five_values import with_six_values
from purerl.envs.gymnax_import import Environment, gymnax
from purerl.envs.parameters import LIMIT
from purerl.envs.tracing import explained
from purerl.errors import UsageError
from purerl.own_code import cached, edition, never_edited
from purerl.spaces import Observations, Task

# These observe the time and have no other ending, so the limit is part of the task.
_LIMIT_IS_THE_END = {
    "DiscountingChain-bsuite",
    "MetaMaze-misc",
    "PointRobot-misc",
    "BernoulliBandit-misc",
    "GaussianBandit-misc",
}


def _in_its_bits[T](method: Callable[..., T]) -> Callable[..., T]:
    @functools.wraps(method)
    def narrowed(self: "Gymnax", *args: Any) -> T:
        if not self.only_32_bits:
            return method(self, *args)
        with jax.enable_x64(False):
            return method(self, *args)

    return narrowed


@dataclass(frozen=True)
class Gymnax:
    env: Any
    max_steps: float | None
    observations: Observations
    draws_resets: bool
    corrects_final_obs: bool = False  # its own `step` may change `obs`, and not the final one
    only_32_bits: bool = False  # it fails with `jax_enable_x64`, so it runs without

    @property
    def name(self) -> str:
        return str(getattr(self.env, "name", type(self.env).__name__))

    @property
    def truncates_only_at_limit(self) -> bool:
        return _is_built_in(self.env)

    def with_limit(self, params: Tree) -> Tree:
        """The parameters as gymnax takes them: `Env.params` leaves out the static limit."""
        return _set_limit(params, self.max_steps)

    @property
    def settings(self) -> Mapping[str, Any]:
        return {}

    def observation_space(self, params: Tree) -> Any:
        return _declared_observations(self.env, self.with_limit(params))

    def with_fields(self, env: Env, fields: Mapping[str, Any]) -> Env:
        changed = adapt(self.env, self.with_limit(env.params), fields)
        return dataclasses.replace(changed, time_limit_terminates=env.time_limit_terminates)

    @_in_its_bits
    def reset(self, key: Array, params: Tree) -> tuple[Tree, Tree]:
        return self.env.reset(key, self.with_limit(params))

    @_in_its_bits
    def draw(self, key: Array, params: Tree) -> Tree:
        if not self.draws_resets:
            return key
        step_key, reset_key = jax.random.split(key)
        obs, state = strongly_typed(self.env.reset_env(reset_key, self.with_limit(params)))
        return step_key, self.observations.narrow(obs), state

    @_in_its_bits
    def step(self, draw: Tree, state: Tree, action: Tree, params: Tree) -> Outcome:
        if not self.draws_resets:
            return self._own_step(draw, state, action, params)
        key, fresh_obs, fresh_state = draw
        step = self.transition(key, state, action, params)
        return step.restarting_from(self.observations.widen(fresh_obs), fresh_state)

    @_in_its_bits
    def transition(self, key: Array, state: Tree, action: Tree, params: Tree) -> Transition:
        if not _steps_plainly(self.env):
            own = self._own_step(key, state, action, params)
            return Transition.of(own.final_obs, *own[1:5], info=own.info)  # type: ignore[misc]
        params = self.with_limit(params)
        obs, state, reward, terminated, info = self.env.step_env(key, state, action, params)
        truncated = self.env.is_truncated(state, params)
        return Transition.of(obs, state, reward, terminated, truncated, info)

    def _own_step(self, key: Array, state: Tree, action: Tree, params: Tree) -> Outcome:
        step = own_steps.corrected_step if self.corrects_final_obs else own_steps.step
        return step(self.env, key, state, action, self.with_limit(params))


def ids() -> list[str]:
    return list(gymnax.registered_envs)


def by_id(env_id: str) -> Any:
    """One instance for each id: gymnax environments compare by identity."""
    env = _instance(env_id, jax.enable_x64.value)
    return _instance(env_id, False) if jax.enable_x64.value and _fails_in_64_bits(env) else env


@functools.cache
def _instance(env_id: str, in_64_bits: bool) -> Any:
    with jax.ensure_compile_time_eval(), jax.enable_x64(in_64_bits):
        return never_edited(gymnax.make(env_id)[0])


@explained()
def adapt(env: Any, params: Tree, fields: Mapping[str, Any], may_lose_endings: bool = False) -> Env:
    """An `Env` from a gymnax environment, its parameters or None, and changes to them."""
    with edition(params, env, hurried=True):
        if not (jax.enable_x64.value and _fails_in_64_bits(env)):
            return _adapt(env, params, fields, may_lose_endings)
        with jax.enable_x64(False):
            return _adapt(env, params, fields, may_lose_endings, only_32_bits=True)


@cached
def _fails_in_64_bits(env: Any) -> bool:
    """Many of gymnax's tasks mix the two widths. A fault in a user's own is theirs to see."""
    if not getattr(getattr(env, "step_env", None), "__module__", "").startswith("gymnax."):
        return False

    def first_step(env: Env) -> Outcome:
        key, actions = jax.random.key(0), env.task.actions
        return env.step(key, env.reset(key)[1], actions.to_env(actions.example()))

    try:
        with warnings.catch_warnings(action="ignore"):  # of the same mixing
            jax.eval_shape(first_step, _adapt(env, None, {}, may_lose_endings=True))
    except (TypeError, UsageError):
        return True
    return False


def _adapt(
    env: Any,
    params: Tree,
    fields: Mapping[str, Any],
    may_lose_endings: bool,
    only_32_bits: bool = False,
) -> Env:
    env = env if _steps_plainly(env) else with_six_values(env, may_lose_endings)
    with jax.ensure_compile_time_eval():
        default = env.default_params
        params = _with_fields(env, default if params is None else params, fields)
        max_steps = _limit(params)
        # BernoulliBandit declares its limit as a float, and fails on an integer.
        is_float = isinstance(getattr(default, LIMIT, None), float)
        limit = float(max_steps) if max_steps and is_float else max_steps
        params = _set_limit(params, limit)
        actions = action_space(env.action_space(params))
        declared = _declared_observations(env, params)
        params = parameters.typed(_set_limit(params, None))
    obs, state = _start.eval_shape(env, limit, params)
    corrects = not _steps_plainly(env) and own_steps.needs_correction(env)
    binary = _is_built_in(env) and ".minatar." in type(env).__module__
    seen = observations(obs, declared, binary)
    draws_resets = _steps_plainly(env) and is_small(state)
    simulator = Gymnax(env, limit, seen, draws_resets, corrects, only_32_bits)
    task = Task(actions, seen, max_steps)
    task.check()
    return Env(params, task, simulator, simulator.name in _LIMIT_IS_THE_END)


@functools.partial(jax.jit, static_argnums=(0, 1))  # traced once, however often it is adapted
def _start(env: Any, limit: float | None, params: Tree) -> tuple[Tree, Tree]:
    return env.reset(jax.random.key(0), _set_limit(params, limit))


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
    if LIMIT in fields and not hasattr(params, LIMIT):
        raise UsageError(f"these parameters have no {LIMIT}; use purerl.envs.time_limit")
    params, derived = parameters.changed(params, fields), {}
    if getattr(env, "name", None) == "CartPole-v1":
        # gymnax stores these two, and does not derive them.
        if fields.keys() & {"masscart", "masspole"}:
            derived["total_mass"] = params.masscart + params.masspole
        if fields.keys() & {"masspole", "length"}:
            derived["polemass_length"] = params.masspole * params.length
    return parameters.changed(params, {k: x for k, x in derived.items() if k not in fields})


def _limit(params: Tree) -> int | None:
    limit = getattr(params, LIMIT, None)
    return None if limit is None else parameters.whole_limit(limit)


def _set_limit(params: Tree, limit: float | None) -> Tree:
    return dataclasses.replace(params, **{LIMIT: limit}) if hasattr(params, LIMIT) else params
