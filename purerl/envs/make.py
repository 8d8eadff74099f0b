"""From whatever a user calls an environment to an `Env`."""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from purerl.base.jaxprs import depends
from purerl.envs.env import Env
from purerl.envs.hosted import is_hosted, stand_in
from purerl.envs.info import as_report
from purerl.envs.parallel import side_by_side, variants
from purerl.envs.parameters import fitted, is_varying, standing_for, without_varying
from purerl.errors import UsageError, brief, resolve

EnvLike = Any
"""An id, a gymnax environment, the pair that `gymnax.make` returns, or an `Env`."""

HOSTED = "gymnasium/"


def make_env(
    env: EnvLike,
    *,
    time_limit_terminates: bool | None = None,
    report: Mapping[str, str] | None = None,
    **params: Any,
) -> Env:
    """An environment from an id, a gymnax instance or another one. Keywords set its parameters.

    Args:
        env: An id such as "CartPole-v1", "brax/hopper" or "gymnasium/Hopper-v5", a gymnax
            environment or wrapper, the pair that `gymnax.make` returns, or an `Env`.
        time_limit_terminates: Whether reaching the time limit ends the task itself, so that
            nothing is bootstrapped there. By default it does only in the gymnax tasks that
            observe the time and have no other ending. A step of five values that does not tell
            its two endings apart needs it.
        report: Entries of the step's info to log for each episode, each as its "sum", "mean",
            "max" or "last" value. It replaces any earlier report, such as a suite's usual one.
        **params: Values for the environment's parameters. All can be traced and vmapped, follow
            a schedule or be `per_env`, except `max_steps_in_episode`.
    """
    if time_limit_terminates not in (None, True, False):
        raise UsageError(
            f"time_limit_terminates must be True or False, got {time_limit_terminates!r}"
        )
    if isinstance(env, tuple) and len(env) == 2:
        plain, varying = without_varying(env[1])
        env, params = (env[0], plain), varying | params
    fields = {name: standing_for(x) for name, x in params.items()}
    env = _with_values(env, fields, bool(time_limit_terminates))
    if params:
        env = _with_varying(env, params)
    if time_limit_terminates is not None:
        env = env.replace(time_limit_terminates=bool(time_limit_terminates))
    if report is not None:
        info = stand_in(env).info_shapes() if report else {}
        env = env.replace(report=as_report(report, info, env.name))
    return env


def _with_values(env: EnvLike, fields: dict[str, Any], may_lose_endings: bool) -> Env:
    if isinstance(env, str) and env.lower().startswith(HOSTED):
        from purerl.envs.hosted.adapter import by_id

        return by_id(HOSTED + env[len(HOSTED) :], fields)
    if isinstance(env, str) and "/" in env:
        from purerl.envs import suites

        return suites.adapt(env, fields, None)
    if isinstance(env, str):
        env = _default(resolve("environment", env, env_ids()), jax.enable_x64.value)
    if not isinstance(env, Env):
        return _from_gymnax(env, fields, may_lose_endings)
    return env.with_fields(fields) if fields else env


def _with_varying(env: Env, given: dict[str, Any]) -> Env:
    if is_hosted(env):
        for name in (name for name, x in given.items() if is_varying(x)):
            raise UsageError(f"{env.name} runs on the host, so its {name} cannot vary in a run")
        return env
    given = {name: fitted(env.params, name, x) for name, x in given.items()}
    varying = {name: x for name, x in (env.varying | given).items() if is_varying(x)}
    if any(map(is_varying, given.values())):
        env = env.replace(varying=varying)
        # What cannot be traced is refused now, and not when training starts.
        jax.eval_shape(lambda: vars(side_by_side(env, jnp.arange(1), jnp.zeros(()))))
        for name in variants(env).keys() & given.keys():
            _check_same_actions(env, name)
    return env.replace(varying=varying)


def _check_same_actions(env: Env, name: str) -> None:
    def bounds(value: Any) -> Any:
        return env.with_fields({name: value}).task.actions

    if any(jax.tree.leaves(depends(bounds, env.varying[name].values[0]))):
        raise UsageError(
            f"{name} sets the bounds of the actions, which all parallel environments share, "
            "so it cannot be per_env"
        )


def _from_gymnax(env: Any, fields: dict[str, Any], may_lose_endings: bool) -> Env:
    from purerl.envs import gymnax  # importing it takes seconds and starts JAX's backend

    instance, params = env if isinstance(env, tuple) and len(env) == 2 else (env, None)
    needs_none = params is None and callable(getattr(instance, "action_space", None))
    if isinstance(instance, type) or not (needs_none or hasattr(instance, "default_params")):
        raise UsageError(
            "an environment is an id or a gymnax instance, or comes from env_from_functions or "
            f"from_gymnasium; got {brief(env)}"
        )
    return gymnax.adapt(instance, params, fields, may_lose_endings)


def env_ids() -> list[str]:
    """gymnax's ids."""
    from purerl.envs import gymnax

    return gymnax.ids()


@functools.cache
def _default(env_id: str, in_64_bits: bool) -> Env:
    from purerl.envs import gymnax

    return make_env(gymnax.by_id(env_id))
