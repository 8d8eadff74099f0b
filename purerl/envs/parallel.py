"""Many copies of an environment, with the parameters that each has at one moment of a run."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from purerl.base.pytrees import Tree
from purerl.base.schedules import Schedule
from purerl.base.swaps import swappable
from purerl.envs.env import Env, Outcome
from purerl.envs.parameters import PerEnv


class Parallel:
    """Arguments and results have one row for each copy."""

    def __init__(self, env: Env, params: Tree = None) -> None:
        self.env = env
        self.params = params  # with a row for each copy, if they differ

    def each(self, method: Callable[..., Tree], *rows: Tree) -> Tree:
        def one(params: Tree, *args: Tree) -> Tree:
            return method(self.env if params is None else self.env.replace(params=params), *args)

        return jax.vmap(one)(self.params, *rows)

    def reset(self, keys: Array) -> tuple[Tree, Tree]:
        return self.each(Env.reset, keys)

    def draw(self, keys: Array) -> Tree:
        """The randomness of a rollout, from [time, copies] keys. `step` takes one time's."""
        return jax.vmap(lambda keys: self.each(Env.draw, keys))(keys)

    def step(self, drawn: Tree, states: Tree, actions: Tree) -> Outcome:
        return self.each(Env.step_with, drawn, states, actions)


@swappable
def side_by_side(env: Env, numbers: Array, progress: Any) -> Parallel:
    """The copies that have these `numbers`, with each schedule's value at this `progress`."""
    env = at_progress(env, progress)
    tables = {name: x.values for name, x in env.varying.items() if isinstance(x, PerEnv)}
    if not tables:
        return Parallel(env)
    rows = {name: jnp.asarray(x)[numbers % len(x)] for name, x in tables.items()}
    return Parallel(env, jax.vmap(lambda row: env.with_fields(row).params)(rows))


def at_progress(env: Env, progress: Any) -> Env:
    values = {name: x.at(progress) for name, x in env.varying.items() if isinstance(x, Schedule)}
    return env.with_fields(values)


def variants(env: Env) -> dict[str, int]:
    """How many values each parameter has that differs by parallel environment."""
    return {name: len(x.values) for name, x in env.varying.items() if isinstance(x, PerEnv)}
