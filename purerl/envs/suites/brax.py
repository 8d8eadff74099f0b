"""The adapter for Brax."""

import inspect
from typing import Any

from brax import envs

from purerl.envs.env import Env
from purerl.envs.suites.physics import from_physics

_LIMIT = 1000  # the default of `brax.envs.create`


def tasks() -> list[str]:
    return list(envs._envs)


def keywords(task: str) -> dict[str, Any]:
    parameters = inspect.signature(envs._envs[task]).parameters
    return {name: x.default for name, x in parameters.items() if x.kind is not x.VAR_KEYWORD}


def build(env_id: str, task: str, settings: dict[str, Any], limit: int | None) -> Env:
    return from_physics(env_id, envs.get_environment(task, **settings), limit or _LIMIT)
