"""From a function that assembles parts to an agent's factory."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from purerl.agents.agent import Agent, Algorithm
from purerl.agents.settings import Shared, describe
from purerl.errors import UsageError, unknown

Factory = Callable[..., Agent]


def algorithm(**shared_defaults: Any) -> Callable[[Callable[..., Algorithm]], Factory]:
    """Turn `recipe(shared, *, own settings) -> Algorithm` into a factory like `ppo`.

    The factory takes the recipe's own settings and those of `Shared`, whose defaults
    `shared_defaults` changes. It checks them all. Real numbers are traced, and the rest static.
    The recipe runs again inside each compiled program, so it can close over its settings freely.
    """
    shared = dataclasses.replace(Shared(), **shared_defaults)
    keyword = inspect.Parameter.KEYWORD_ONLY

    def decorate(recipe: Callable[..., Algorithm]) -> Factory:
        parameters = [
            inspect.Parameter(f.name, keyword, default=getattr(shared, f.name), annotation=f.type)
            for f in dataclasses.fields(Shared)
        ]
        own = list(inspect.signature(recipe).parameters.values())[1:]
        parameters += [parameter.replace(kind=keyword) for parameter in own]
        known = {parameter.name: parameter for parameter in parameters}

        @functools.wraps(recipe)
        def factory(**given: Any) -> Agent:
            for name in given.keys() - known.keys():
                raise unknown(f"{recipe.__name__} setting", name, known)
            settings = {name: _clean(x, given.get(name, x.default)) for name, x in known.items()}
            traced = {name: value for name, value in settings.items() if _is_numeric(value)}
            fixed = tuple(item for item in settings.items() if item[0] not in traced)
            agent = Agent(factory, fixed, traced)
            agent.check()
            return agent

        factory.__signature__ = inspect.Signature(parameters, return_annotation=Agent)  # type: ignore[attr-defined]
        return factory

    return decorate


def _clean(parameter: inspect.Parameter, value: Any) -> Any:
    name, default = parameter.name, parameter.default
    if value is parameter.empty:
        raise UsageError(f"the setting {name} has no default, so it must be given")
    example = value if default is None or default is parameter.empty else default
    setting = describe(name, example, parameter.annotation)
    unset = value is None and (setting.optional or default is None)
    return None if unset else setting.rule(name, value)


def _is_numeric(value: Any) -> bool:
    """Whether a cleaned value is a real number or a tree of arrays, such as a policy."""
    leaves = jax.tree.leaves(value)
    return bool(leaves) and all(isinstance(x, np.generic | np.ndarray | jax.Array) for x in leaves)
