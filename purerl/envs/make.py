"""From whatever a user calls an environment to an `Env`."""

import dataclasses
import functools
from typing import Any

import jax

from purerl.envs.env import Env
from purerl.errors import UsageError, brief, resolve

EnvLike = Any
"""An id, a gymnax environment, the pair that `gymnax.make` returns, or an `Env`."""


def make_env(env: EnvLike, *, time_limit_terminates: bool | None = None, **params: Any) -> Env:
    """An environment from an id, a gymnax instance or another one. Keywords set its parameters.

    Args:
        env: An id such as "CartPole-v1" or "brax/hopper", a gymnax environment or wrapper, the
            pair that `gymnax.make` returns, or an `Env`.
        time_limit_terminates: Whether reaching the time limit ends the task itself, so that
            nothing is bootstrapped there. By default it does only in the gymnax tasks that
            observe the time and have no other ending.
        **params: Values for the environment's parameters. All can be traced and vmapped,
            except `max_steps_in_episode`.
    """
    if time_limit_terminates not in (None, True, False):
        raise UsageError(
            f"time_limit_terminates must be True or False, got {time_limit_terminates!r}"
        )
    if isinstance(env, str) and "/" in env:
        from purerl.envs import suites

        return suites.adapt(env, params, time_limit_terminates)
    if isinstance(env, str):
        env = _default(resolve("environment", env, env_ids()), jax.enable_x64.value)
    if not isinstance(env, Env):
        env = _from_gymnax(env, params)
    elif params:
        env = env.simulator.with_fields(env, params)
    if time_limit_terminates is None:
        return env
    return dataclasses.replace(env, time_limit_terminates=bool(time_limit_terminates))


def _from_gymnax(env: Any, fields: dict[str, Any]) -> Env:
    from purerl.envs import gymnax  # importing it takes seconds and starts JAX's backend

    instance, params = env if isinstance(env, tuple) and len(env) == 2 else (env, None)
    if isinstance(instance, type) or not hasattr(instance, "default_params"):
        raise UsageError(
            "an environment is an id or a gymnax instance, or comes from env_from_functions; "
            f"got {brief(env)}"
        )
    return gymnax.adapt(instance, params, fields)


def env_ids() -> list[str]:
    """gymnax's ids."""
    from purerl.envs import gymnax

    return gymnax.ids()


@functools.cache
def _default(env_id: str, in_64_bits: bool) -> Env:
    from purerl.envs import gymnax

    return make_env(gymnax.by_id(env_id))
