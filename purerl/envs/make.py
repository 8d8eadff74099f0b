"""From whatever a user calls an environment to an `Env`."""

import functools
from typing import Any

from purerl.envs.env import Env
from purerl.errors import UsageError, resolve

EnvLike = Any
"""An id, a gymnax environment, the pair that `gymnax.make` returns, or an `Env`."""


def make_env(env: EnvLike, *, time_limit_terminates: bool | None = None, **params: Any) -> Env:
    """An environment from an id or a gymnax instance. Keywords set its `EnvParams` fields.

    Args:
        env: An id such as "CartPole-v1", a gymnax environment or wrapper, or the pair that
            `gymnax.make` returns.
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
    unchanged = not params and time_limit_terminates is None
    if isinstance(env, Env) and unchanged:
        return env
    from purerl.envs import gymnax  # importing it takes seconds and starts JAX's backend

    base = None
    if isinstance(env, str):
        env_id = resolve("environment", env, env_ids())
        if unchanged:
            return _default(env_id)
        env = gymnax.by_id(env_id)
    elif isinstance(env, Env) and isinstance(env.simulator, gymnax.Gymnax):
        if time_limit_terminates is None:
            time_limit_terminates = env.time_limit_terminates
        env, base = env.simulator.env, env.simulator.with_limit(env.params)
    elif isinstance(env, tuple):
        env, base = env
    if isinstance(env, type) or not hasattr(env, "default_params"):
        raise UsageError(f"an environment is an id or a gymnax instance, got {env!r}")
    return gymnax.adapt(env, base, params, time_limit_terminates)


def env_ids() -> list[str]:
    """The ids that `make_env` knows."""
    from purerl.envs import gymnax

    return gymnax.ids()


@functools.cache
def _default(env_id: str) -> Env:
    from purerl.envs import gymnax

    return make_env(gymnax.by_id(env_id))
