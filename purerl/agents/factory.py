"""From a function that assembles parts to an agent's factory."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from inspect import Parameter
from typing import Any

import jax
import numpy as np

from purerl.agents.agent import Agent
from purerl.agents.settings import Setting, Shared, describe
from purerl.base.schedules import is_schedule
from purerl.errors import UsageError, brief, unknown

Factory = Callable[..., Agent]

_SHARED = {
    f.name: Parameter(f.name, Parameter.KEYWORD_ONLY, default=f.default, annotation=f.type)
    for f in dataclasses.fields(Shared)
}


def algorithm(base: Factory | None = None, /, **defaults: Any) -> Callable[[Any], Factory]:
    """Turn `recipe(shared, *, own settings) -> Algorithm` into a factory like `ppo`.

    The factory takes the recipe's own settings and those of `Shared`, and checks them all. Real
    numbers are traced, and the rest static. The recipe runs again inside each compiled program,
    so it can close over its settings freely.

    Args:
        base: A factory such as `ppo`, whose settings the new one takes too. The recipe then gets
            an agent of that kind in place of `shared`, and returns it with its changes.
        **defaults: Other defaults for the settings of `Shared`, or of `base`.
    """
    if base is not None and not hasattr(base, "own_settings"):
        raise UsageError(
            f"write @algorithm(), or @algorithm(ppo) to build on a factory; got {brief(base)}"
        )
    inherited = dict(_SHARED if base is None else inspect.signature(base).parameters)
    for name in defaults.keys() - inherited.keys():
        raise unknown("setting", name, inherited)

    def decorate(recipe: Any) -> Factory:
        own = list(inspect.signature(recipe).parameters.values())[1:]
        known = {k: x.replace(default=defaults.get(k, x.default)) for k, x in inherited.items()}
        for parameter in own:
            if parameter.name not in known or parameter.default is not Parameter.empty:
                known[parameter.name] = parameter.replace(kind=Parameter.KEYWORD_ONLY)

        @functools.wraps(recipe)
        def factory(**given: Any) -> Agent:
            for name in given.keys() - known.keys():
                raise unknown(f"{recipe.__name__} setting", name, known)
            settings = {k: _clean(factory, x, given.get(k, x.default)) for k, x in known.items()}
            traced = {name: value for name, value in settings.items() if _is_numeric(value)}
            fixed = tuple(item for item in settings.items() if item[0] not in traced)
            agent = Agent(factory, fixed, traced)
            agent.check()
            return agent

        signature = inspect.Signature(list(known.values()), return_annotation=Agent)
        names = tuple(parameter.name for parameter in own)
        vars(factory).update(__signature__=signature, base=base, own_settings=names)
        return factory

    return decorate


def setting_of(factory: Any, name: str, value: Any = None) -> Setting:
    """The rule and meaning of a setting, from the factory that first declared it."""
    while factory.base is not None and name in inspect.signature(factory.base).parameters:
        factory = factory.base
    declared = _SHARED.get(name) or inspect.signature(factory).parameters[name]
    return describe(name, declared.default, declared.annotation, value)


def _clean(factory: Any, parameter: Parameter, value: Any) -> Any:
    name = parameter.name
    if value is parameter.empty:
        raise UsageError(f"the setting {name} has no default, so it must be given")
    setting = setting_of(factory, name, value)
    unset = value is None and (setting.optional or parameter.default is None)
    return None if unset else setting.rule(name, value)


def _is_numeric(value: Any) -> bool:
    """Whether a cleaned value is a real number, a schedule or a tree of arrays, as a policy is."""
    leaves = jax.tree.leaves(value, is_leaf=is_schedule)
    arrays = np.generic | np.ndarray | jax.Array
    return bool(leaves) and all(isinstance(x, arrays) or is_schedule(x) for x in leaves)
