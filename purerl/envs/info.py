"""What an environment tells besides its reward, and how that adds up over an episode."""

from collections.abc import Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from purerl.base.pytrees import Tree, by_path, pytree, strongly_typed
from purerl.errors import UsageError, brief, resolve, unknown

Info = dict[str, Any]
Report = tuple[tuple[str, str], ...]
"""Entries of the info that become metrics of episodes, each with one of `WAYS`."""

WAYS = ("sum", "mean", "max", "last")


def as_info(given: Any) -> Info:
    """The numbers and arrays of a dict. Anything else, such as text, stays with the environment."""

    def keep(x: Any) -> Any:
        if isinstance(x, Mapping):  # JAX sorts a dict's keys, so they must be of one kind
            named = {name: entry for name, entry in x.items() if isinstance(name, str)}
            return {name: keep(entry) for name, entry in (named or x).items()}
        if not jax.tree_util.all_leaves([x]):
            return jax.tree.map(keep, x, is_leaf=lambda inner: inner is not x)
        is_array = isinstance(x, np.ndarray | np.generic) and x.dtype.kind in "biuf"
        is_number = isinstance(x, float) or (isinstance(x, int) and abs(x) < 2**31)
        return strongly_typed(x) if isinstance(x, Array) or is_array or is_number else None

    return keep(given) if isinstance(given, Mapping) else {}


def scalars_of(info: Tree) -> dict[str, Any]:
    """The entries that can be reported. One in a nested dict is named as in "outer/inner"."""
    return {
        name: x
        for name, x in by_path(info).items()
        if x.size == 1 and not jnp.issubdtype(x.dtype, jax.dtypes.extended)
    }


def as_report(given: Any, info: Tree, env_name: str) -> Report:
    """A user's `report`, checked against the shapes of the environment's `info`."""
    if not isinstance(given, Mapping):
        raise UsageError(f'report must be a dict such as {{"cost": "sum"}}, got {brief(given)}')
    entries, scalars = by_path(info), scalars_of(info)
    for name in given.keys() - scalars.keys():
        if name in entries:
            raise UsageError(
                f"report needs one number a step, and the info's {name!r} has shape "
                f"{entries[name].shape}"
            )
        if not scalars:
            raise UsageError(f"cannot report {name!r}: the step of {env_name} gives no such info")
        raise unknown("entry of the info", str(name), scalars)
    return tuple(sorted((k, resolve(f"way to report {k}", str(x), WAYS)) for k, x in given.items()))


@pytree
class Tally:
    """Entries of the info over some consecutive steps, in each way that they can be reported."""

    sum: dict[str, Array]
    max: dict[str, Array]
    last: dict[str, Array]
    steps: Array  # NaN, if the first of them were not counted

    @classmethod
    def of(cls, info: Info) -> Self:
        """Of one step."""
        values = {name: x.astype(jnp.float32).reshape(()) for name, x in scalars_of(info).items()}
        return cls(values, values, values, jnp.float32(1))

    @classmethod
    def empty(cls, report: Report) -> Self:
        def start(value: float, *ways: str) -> dict[str, Array]:
            return {name: jnp.float32(value) for name, way in report if way in ways}

        return cls(start(0, "sum", "mean"), start(-np.inf, "max"), start(0, "last"), jnp.float32(0))

    def then(self, later: Self) -> Self:
        """Over these steps and the `later` ones, for the entries that this one has."""
        return type(self)(
            {name: x + later.sum[name] for name, x in self.sum.items()},
            {name: jnp.maximum(x, later.max[name]) for name, x in self.max.items()},
            {name: later.last[name] for name in self.last},
            self.steps + later.steps,
        )

    def reported(self, report: Report) -> dict[str, Array]:
        return {
            name: self.sum[name] / self.steps if way == "mean" else getattr(self, way)[name]
            for name, way in report
        }
