"""From a Gymnasium id, or a function that makes such an environment, to an `Env`."""

import contextlib
import copy
import dataclasses
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import gymnasium
import jax
import numpy as np

from purerl.base.pytrees import Tree
from purerl.envs import declared, parameters
from purerl.envs.env import Env
from purerl.envs.hosted.simulator import Hosted
from purerl.envs.make import HOSTED, make_env
from purerl.envs.parameters import LIMIT
from purerl.envs.suites.suite import as_setting
from purerl.errors import UsageError, brief, unknown
from purerl.spaces import Task


def from_gymnasium(
    make: Callable[[], gymnasium.Env],
    *,
    workers: bool = False,
    name: str | None = None,
    report: Mapping[str, str] | None = None,
) -> Env:
    """An environment that runs on the host, for `fit`, `sweep`, `evaluate` and `render`.

    Args:
        make: Gives a new Gymnasium environment, with all its wrappers, each time it is called.
        workers: Whether each copy of it has a process of its own.
        name: What logs and plots call it: by default, the name of its class.
        report: As in `make_env`.
    """
    if not callable(make):
        raise UsageError(
            "from_gymnasium takes a function that makes a new environment, such as "
            f"`lambda: MyEnv()`, got {brief(make)}"
        )
    return make_env(_probed(make, name, (), workers), report=report)


@dataclass(frozen=True)
class Registered:
    """Makes an environment of Gymnasium's registry."""

    id: str
    keywords: tuple[tuple[str, Any], ...]

    def __call__(self, **more: Any) -> gymnasium.Env:
        return gymnasium.make(self.id, **dict(self.keywords) | more)


@dataclass(frozen=True)
class _Limited:
    make: Callable[[], gymnasium.Env]
    steps: int

    def __call__(self) -> gymnasium.Env:
        return gymnasium.wrappers.TimeLimit(self.make(), self.steps)


def by_id(env_id: str, fields: Mapping[str, Any]) -> Env:
    """`make_env` for an id of the form "gymnasium/task"."""
    settings = {k: as_setting(k, x, None) for k, x in sorted(fields.items()) if k != LIMIT}
    keywords = {name: x for name, x in settings.items() if name != "workers"}
    if "max_episode_steps" in keywords:
        raise UsageError(f"max_episode_steps is called {LIMIT} here")
    if LIMIT in fields:
        keywords["max_episode_steps"] = parameters.whole_limit(fields[LIMIT])
    make = Registered(env_id.removeprefix(HOSTED), tuple(keywords.items()))
    try:
        return _probed(make, env_id, tuple(settings.items()), settings.get("workers", False))
    except (gymnasium.error.Error, ModuleNotFoundError, TypeError) as error:
        raise UsageError(f"{env_id} cannot be built: {error}") from error


def changed(env: Env, fields: Mapping[str, Any]) -> Env:
    hosted, limit = env.simulator, env.task.max_steps
    assert isinstance(hosted, Hosted)
    if isinstance(hosted.make, Registered):
        kept = {LIMIT: limit} if "max_episode_steps" in dict(hosted.make.keywords) else {}
        return by_id(HOSTED + hosted.make.id, {**hosted.settings, **kept, **fields})
    for name in fields.keys() - {LIMIT}:
        raise unknown("environment parameter", name, [LIMIT])
    if (steps := parameters.whole_limit(fields[LIMIT])) == limit:
        return env
    if limit is not None and steps > limit:
        raise UsageError(f"{env.name} has a TimeLimit of {limit} inside, so raise it there")
    return _probed(_Limited(hosted.make, steps), env.name, (), hosted.workers)


def for_rendering(env: Env, by_itself: bool) -> Env:
    """In this process. `by_itself` asks a registered environment for pictures, if it has any."""
    hosted: Any = env.simulator
    make = hosted.make
    if by_itself and isinstance(make, Registered):
        with make() as one:
            if "rgb_array" in one.metadata.get("render_modes", ()):
                make = partial(make, render_mode="rgb_array")
    return env.replace(simulator=dataclasses.replace(hosted, make=make, workers=False))


def _probed(make: Callable[[], Any], name: str | None, settings: Any, workers: Any) -> Env:
    """One step of one copy shows its spaces, its limit and the entries of its info."""
    if workers not in (True, False):
        raise UsageError(f"workers must be True or False, got {brief(workers)}")
    # Some print as they start, and standard output is for results.
    with contextlib.redirect_stdout(sys.stderr):
        if not isinstance(env := make(), gymnasium.Env):
            raise UsageError(f"expected one Gymnasium environment to be made, got {brief(env)}")
        with env:
            name, seen = name or type(env.unwrapped).__name__, env.observation_space
            actions = declared.action_space(env.action_space)
            example = _example(seen)
            obs = env.reset(seed=0)[0]
            _check_shapes(name, obs, example)
            choices = copy.deepcopy(env.action_space)
            choices.seed(0)
            *_, info = step = env.step(choices.sample())
            if len(step) != 5:
                raise UsageError(
                    f"the step of {name} must return (obs, reward, terminated, truncated, info)"
                )
    shapes = tuple(sorted((k, np.shape(x)) for k, x in info.items() if _is_numeric(k, x)))
    task = Task(actions, declared.observations(example, seen, binary=False), _limit(env))
    task.check()
    return Env(None, task, Hosted(name, make, settings, bool(workers), shapes, seen), False)


def _example(space: Any) -> Tree:
    def like(part: Any) -> Any:
        return jax.ShapeDtypeStruct(part.shape, jax.dtypes.canonicalize_dtype(part.dtype))

    if (parts := declared.as_tree(space)) is None:
        raise UsageError("a Gymnasium environment must declare its observation_space")
    return jax.tree.map(like, parts)


def _check_shapes(name: str, obs: Tree, example: Tree, path: str = "obs") -> None:
    if isinstance(example, dict | tuple):
        for key in example if isinstance(example, dict) else range(len(example)):
            _check_shapes(name, obs[key], example[key], f"{path}[{key!r}]")
    elif np.shape(obs) != example.shape:
        raise UsageError(
            f"the {path} of {name} is declared with shape {example.shape}, but has {np.shape(obs)}"
        )


def _is_numeric(name: Any, value: Any) -> bool:
    is_array = isinstance(value, int | float | np.generic | np.ndarray)
    return isinstance(name, str) and is_array and np.asarray(value).dtype.kind in "biuf"


def _limit(env: gymnasium.Env) -> int | None:
    limits = []
    while isinstance(env, gymnasium.Wrapper):
        if isinstance(env, gymnasium.wrappers.Autoreset):
            raise UsageError("purerl resets the environment itself, so leave out Autoreset")
        if isinstance(env, gymnasium.wrappers.TimeLimit):
            limits.append(env._max_episode_steps)
        env = env.env
    return min(limits, default=None)
