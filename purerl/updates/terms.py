"""A function with traced coefficients: one term of a loss."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from purerl.errors import UsageError, brief, resolve
from purerl.pytrees import Scalar, as_real, is_traced, pytree, static

GROUPS = ("actor", "critic", "temperature")


@pytree
class Term:
    function: Callable[..., Any] = static()
    coefficients: dict[str, Any]
    weight: Scalar = 1.0
    on: str | None = static(default=None)

    def __call__(self, *args: Any) -> Any:
        return self.function(*args, **self.coefficients)

    def __repr__(self) -> str:
        shown = {**self.coefficients, "weight": self.weight, "on": repr(self.on)}
        name = getattr(self.function, "__name__", repr(self.function))
        return f"term({name}, {', '.join(f'{key}={value!s}' for key, value in shown.items())})"


def term(
    function: Callable[..., Any],
    *,
    weight: Scalar = 1.0,
    on: str | None = None,
    **coefficients: Any,
) -> Term:
    """A loss term for `Agent.with_losses`.

    Args:
        function: `function(out, batch, **coefficients)` gives one loss per sample.
        weight: What the term's mean is multiplied by.
        on: The weights that it trains: "actor" or "critic". By default, those of the term
            that it replaces, or else the actor's, unless it reads only the critic.
        **coefficients: Numbers or arrays. Like `weight` they are traced, so they can be
            vmapped. Bind anything static with `functools.partial`.
    """
    if not callable(function):
        raise UsageError(f"a term takes a function of (out, batch), got {brief(function)}")
    coefficients = {name: as_coefficient(name, value) for name, value in coefficients.items()}
    on = None if on is None else resolve("group of weights", on, GROUPS)
    return Term(function, coefficients, as_coefficient("weight", weight), on)


def as_coefficient(name: str, value: Any) -> Any:
    def clean(leaf: Any) -> Any:
        if is_traced(leaf):
            return as_real(leaf) if leaf.weak_type else leaf
        array = np.asarray(leaf)
        if array.dtype.kind not in "biuf" or np.isnan(array).any():
            raise UsageError(
                f"coefficient {name} must be a number or an array, got {brief(leaf)}; "
                "bind anything else with functools.partial"
            )
        return as_real(leaf) if array.dtype.kind == "f" or array.ndim == 0 else leaf

    return jax.tree.map(clean, value)
