"""From an id and keywords to the environment of a suite."""

import contextlib
import dataclasses
import functools
import importlib
import sys
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import jax
import numpy as np
from jax import Array

from purerl.base.pytrees import is_traced
from purerl.envs import parameters
from purerl.envs.env import Env
from purerl.envs.functions import Episodic
from purerl.envs.parameters import LIMIT
from purerl.errors import UsageError, brief, resolve, unknown
from purerl.own_code import never_edited

# A reset costs Brax and Jumanji less than a step, and the other two as much or far more.
_STEPS_PER_START = {"brax": 4, "playground": 16, "craftax": 16, "jumanji": 4}
SUITES = tuple(_STEPS_PER_START)

Settings = tuple[tuple[str, Hashable], ...]


@dataclass(frozen=True)
class Suite(Episodic):
    """Episodes of a task that is built anew for other settings."""

    built_with: Settings

    @property
    def settings(self) -> Mapping[str, Any]:
        return dict(self.built_with)

    def with_fields(self, env: Env, fields: Mapping[str, Any]) -> Env:
        limit = {LIMIT: self.max_steps} if self.max_steps else {}
        fields = {**self.settings, **env.params, **limit, **fields}
        return adapt(self.name, fields, env.time_limit_terminates)


def adapt(env_id: str, fields: Mapping[str, Any], time_limit_terminates: bool | None) -> Env:
    """`make_env` for an id of the form "suite/task"."""
    suite_name, _, task = env_id.partition("/")
    suite_name = resolve("suite", suite_name, (*SUITES, "gymnasium"))
    # The suites make arrays as they are imported and built, which a user's jit must not trace.
    # Some also print, and standard output is for results.
    with jax.core.eval_context(), contextlib.redirect_stdout(sys.stderr):
        suite = _imported(suite_name)
        task = resolve(f"{suite_name} task", task, suite.tasks())
        static = suite.keywords(task)
        given = {k: as_setting(k, x, static[k]) for k, x in fields.items() if k in static}
        settings = tuple(sorted((k, x) for k, x in given.items() if x != static[k]))
        limit = parameters.whole_limit(fields[LIMIT]) if LIMIT in fields else None
        env = _built(suite_name, task, settings, limit)
    traced = {name: x for name, x in fields.items() if name not in (*static, LIMIT)}
    for name in traced.keys() - env.params.keys():
        raise unknown("environment parameter", name, [*static, *env.params, LIMIT])
    params = parameters.typed(parameters.changed(env.params, traced))
    return dataclasses.replace(
        env, params=params, time_limit_terminates=bool(time_limit_terminates)
    )


def old_style(key: Array) -> Array:
    """A key as plain bits, which the suites read as a key of JAX's default kind."""
    default = jax.random.key(0)
    if key.dtype == default.dtype:
        return jax.random.key_data(key)
    return jax.random.bits(key, jax.random.key_data(default).shape, "uint32")


def _imported(suite_name: str) -> ModuleType:
    try:
        return importlib.import_module(f"{__package__}.{suite_name}")
    except ModuleNotFoundError as error:
        raise UsageError(
            f"{suite_name} tasks need an extra ({error}); "
            f'in a clone of purerl, run: pip install ".[{suite_name}]"'
        ) from error


def as_setting(name: str, value: Any, default: Any) -> Hashable:
    if any(map(is_traced, jax.tree.leaves(value))):
        raise UsageError(f"{name} is static and cannot be traced or vmapped; use purerl.sweep")
    if isinstance(value, np.generic | np.ndarray | Array):
        value = value.tolist()
    value = tuple(value) if isinstance(value, list) else value
    is_number = isinstance(value, int | float) and not np.isnan(value)
    if isinstance(default, int | float) and not is_number:
        raise UsageError(f"environment parameter {name} must be a number, got {brief(value)}")
    if not isinstance(value, Hashable):
        raise UsageError(f"environment parameter {name} must be hashable, got {brief(value)}")
    return value


@functools.cache  # the suites' environments compare by identity, so a new one would compile again
def _built(suite_name: str, task: str, settings: Settings, limit: int | None) -> Env:
    env_id = f"{suite_name}/{task}"
    try:
        env = _imported(suite_name).build(env_id, task, dict(settings), limit)
    except (AttributeError, TypeError, ValueError) as error:
        if not settings:
            raise
        raise UsageError(f"{env_id} cannot be built with {dict(settings)}: {error}") from error
    never_edited(env.simulator.dynamics)
    fields = {**vars(env.simulator), "draws_resets": False}  # even a small start is dear to make
    fields["steps_per_start"] = _STEPS_PER_START[suite_name]
    return dataclasses.replace(env, simulator=Suite(**fields, built_with=settings))
