"""An environment's parameters: changing them by name, in types that never compile again."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from purerl.errors import UsageError, brief, unknown
from purerl.pytrees import Tree, as_real, by_path, is_traced, path_name, strongly_typed

LIMIT = "max_steps_in_episode"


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
        raise UsageError(f"environment parameter {name} must be a number, got {brief(value)}")
    # An integer default need not mean a count: `reward: float = 1` is common.
    exact = dtype.kind == "f" or (array.astype(dtype) == array).all()
    return array.astype(dtype if exact else np.float32)[()]


def whole_number(name: str, value: Any) -> int:
    if is_traced(value):
        raise UsageError(f"{name} is static and cannot be traced or vmapped; use purerl.sweep")
    number = np.asarray(value).dtype.kind in "iuf" and not np.ndim(value)
    if not (number and 1 <= value < 2**31 and value == int(value)):
        raise UsageError(f"{name} must be a whole number from 1 to 2^31 - 1, got {brief(value)}")
    return int(value)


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
