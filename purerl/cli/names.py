"""What a name on the command line stands for: an id, or the user's own "module:name"."""

import functools
import importlib
import inspect
import os
import re
import sys
from types import FunctionType
from typing import Any

from purerl.base.schedules import is_schedule, schedule
from purerl.envs import env_ids
from purerl.envs.make import HOSTED
from purerl.errors import UsageError, resolve, unknown


def named_env(name: str) -> Any:
    """The user's own environment, or else an id as the tables spell it."""
    if name.startswith(HOSTED):  # whose ids can hold dots, and a module to import
        return name
    if ":" in name:
        return own_env(name)
    if "." in name:
        raise UsageError(f"name the environment in {name} too, as in {name}:MyEnv")
    return name if "/" in name else resolve("environment", name, env_ids())


def own_object(reference: str) -> Any:
    """What "module:name" stands for. The module can be in the working folder."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    file, _, name = reference.partition(":")
    module = file.removeprefix("./").removesuffix(".py").replace("/", ".")
    if not all(part.isidentifier() for part in module.split(".")):
        raise UsageError(f"cannot import {reference}: give module:name, from the working folder")
    try:
        imported = importlib.import_module(module)
    except ImportError as error:
        raise UsageError(f"cannot import {reference}: {error}") from None
    if not hasattr(imported, name):
        raise unknown(f"name in {module}", name, [x for x in dir(imported) if x[0] != "_"])
    return getattr(imported, name)


@functools.cache
def own_env(reference: str) -> Any:
    """An environment, or a class or function that makes one. All points share the instance."""
    found = own_object(reference)
    if not isinstance(found, type | FunctionType | functools.partial):
        return found
    try:
        inspect.signature(found).bind()
    except TypeError as error:
        raise UsageError(
            f"{reference} must make an environment from no arguments: {error}"
        ) from None
    import gymnasium

    from purerl.envs.hosted.adapter import from_gymnasium

    if not isinstance(made := found(), gymnasium.Env):
        return made
    made.close()
    return from_gymnasium(found)


def with_own_schedule(value: Any) -> Any:
    """The schedule that "schedule(module:name)" stands for. Any other value stays as it is."""
    named = isinstance(value, str) and re.fullmatch(r"\s*schedule\s*\(\s*(.*?)\s*\)\s*", value)
    if not named:
        return value
    found = own_object(named[1])
    return found if is_schedule(found) else schedule(found)
