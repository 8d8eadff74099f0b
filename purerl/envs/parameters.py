"""An environment's parameters: changing them by name, in types that never compile again."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from purerl.base.pytrees import Tree, as_real, by_path, is_traced, path_name, pytree, strongly_typed
from purerl.base.rules import MAX_INT32, Count
from purerl.base.schedules import ADVICE, Schedule, numbers_text
from purerl.errors import UsageError, brief, unknown

LIMIT = "max_steps_in_episode"


@pytree
class PerEnv:
    values: Any

    def __repr__(self) -> str:
        return f"per_env({numbers_text(self.values)})"


def per_env(values: Any) -> PerEnv:
    """An environment's parameter that has another value in each parallel environment.

    Environment i gets `values[i % len(values)]`, so their number must divide `num_envs`. An
    evaluation deals them out over its episodes. They are traced.
    """
    traced = any(map(is_traced, jax.tree.leaves(values)))
    array = jnp.asarray(values) if traced else np.asarray(values)
    if not array.ndim or not len(array) or array.dtype.kind not in "biuf":
        raise UsageError(f"per_env takes a list or an array of numbers, got {brief(values)}")
    return PerEnv(typed(array))


def is_varying(value: Any) -> bool:
    return isinstance(value, Schedule | PerEnv)


def standing_for(value: Any) -> Any:
    """The one value of a parameter outside training and evaluation."""
    if isinstance(value, PerEnv):
        return value.values[0]
    return value.final if isinstance(value, Schedule) else value


def without_varying(params: Tree) -> tuple[Tree, dict[str, Any]]:
    """Parameters with plain values alone, and by name those that were something else."""
    leaves = jax.tree.leaves_with_path(params, is_leaf=is_varying)
    varying = {path_name(path): x for path, x in leaves if is_varying(x)}
    return jax.tree.map(standing_for, params, is_leaf=is_varying) if varying else params, varying


@pytree
class _Rounded(Schedule):
    inner: Schedule

    def at(self, progress: Any) -> Any:
        return jnp.round(self.inner.at(progress)).astype(jnp.int32)

    def __repr__(self) -> str:
        return repr(self.inner)


def fitted(params: Tree, name: str, varying: Any) -> Any:
    """A schedule gives whole numbers to a parameter that is declared to be an `int`."""
    return (
        _Rounded(varying) if isinstance(varying, Schedule) and _is_count(params, name) else varying
    )


def _is_count(params: Tree, name: str) -> bool:
    fields = dataclasses.fields(params) if dataclasses.is_dataclass(params) else ()
    declared = {x.name: x.type for x in fields} or getattr(type(params), "__annotations__", {})
    return declared.get(name) in (int, "int")  # an integer value alone does not say so


def by_name(params: Tree) -> dict[str, Any]:
    """The fields of a dict, a dataclass or a named tuple. Anything else has none."""
    if dataclasses.is_dataclass(params):
        return {field.name: getattr(params, field.name) for field in dataclasses.fields(params)}
    if hasattr(params, "_asdict"):
        return params._asdict()
    return dict(params) if isinstance(params, Mapping) else {}


def changed(params: Tree, fields: Mapping[str, Any]) -> Tree:
    """A copy with new values. A path, such as "outer/inner", names a number further down."""
    own = by_name(params)
    known = {**by_path(params), **own}
    for name in fields.keys() - known.keys():
        raise unknown("environment parameter", name, map(str, {**known, LIMIT: None}))
    new = {name: _like(known[name], name, value) for name, value in fields.items()}
    deeper = {name: new.pop(name) for name in new.keys() - own.keys()}
    if deeper:
        params = jax.tree.map_with_path(lambda path, x: deeper.get(path_name(path), x), params)
    return _replaced(params, **new) if new else params


def _replaced(params: Tree, /, **fields: Any) -> Tree:
    """A copy of the same type. Some dataclasses, such as Chex's, are mappings too."""
    if dataclasses.is_dataclass(params):
        return dataclasses.replace(params, **fields)  # type: ignore[type-var]
    if hasattr(params, "_replace"):
        return params._replace(**fields)
    return jax.tree.map_with_path(
        lambda path, x: fields.get(path_name(path), x), params, is_leaf=lambda x: x is not params
    )


def _like(default: Any, name: str, value: Any) -> Any:
    """`value` in the type of the default that it replaces, if that is a number or an array."""
    if name == LIMIT:
        return whole_limit(value)
    if not isinstance(default, int | float | np.generic | np.ndarray | Array):
        return value
    value = jnp.asarray(value) if any(map(is_traced, jax.tree.leaves(value))) else value
    if np.ndim(value) and not np.ndim(default):
        raise UsageError(
            f"environment parameter {name} must be one number; "
            "use purerl.sweep or jax.vmap for several"
        )
    dtype = jnp.result_type(default)
    if is_traced(value):
        return value.astype(jnp.promote_types(dtype, value.dtype))
    array = np.asarray(value)
    if array.dtype.kind not in "biuf" or np.isnan(array).any():
        hint = f"; {ADVICE}" * callable(value)
        raise UsageError(f"environment parameter {name} must be a number, got {brief(value)}{hint}")
    # An integer default need not mean a count: `reward: float = 1` is common.
    exact = dtype.kind == "f" or (array.astype(dtype) == array).all()
    return array.astype(dtype if exact else np.float32)[()]


def whole_number(name: str, value: Any) -> int:
    return Count(1, MAX_INT32)(name, value)


def whole_limit(limit: Any) -> int:
    return whole_number(LIMIT, limit)


def typed(params: Tree) -> Tree:
    """Each leaf in one type, whether it came from Python, NumPy or JAX."""

    def convert(path: Any, leaf: Any) -> Any:
        if not isinstance(leaf, int | float | np.generic | np.ndarray | Array):
            raise UsageError(
                f"params{jax.tree_util.keystr(path)} is traced, so it must be a number or an "
                f"array, got {brief(leaf)}; keep it in the environment's code"
            )
        dtype = jnp.result_type(leaf)
        if jnp.issubdtype(dtype, jnp.floating):
            return as_real(leaf)
        return strongly_typed(leaf) if isinstance(leaf, Array) else np.asarray(leaf, dtype)[()]

    return jax.tree.map_with_path(convert, params)
