"""A function with a weight and traced coefficients: one term of a loss or a reward."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from purerl.base.pytrees import Replaceable, Scalar, as_real, is_traced, pytree, static
from purerl.base.schedules import ADVICE, is_schedule
from purerl.errors import UsageError, brief


@pytree
class Term(Replaceable):
    function: Callable[..., Any] = static()
    coefficients: dict[str, Any]
    weight: Scalar = 1.0
    on: str | tuple[str, ...] | None = static(default=None)

    @property
    def groups(self) -> tuple[str, ...]:
        """The names in `on`."""
        return (self.on,) if isinstance(self.on, str) else self.on or ()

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
    on: str | Sequence[str] | None = None,
    **coefficients: Any,
) -> Term:
    """A term for an agent's `with_losses`, `with_rewards` or `with_metrics`.

    Args:
        function: `function(out, batch, **coefficients)` gives one value per sample.
        weight: What the term's mean is multiplied by.
        on: The network that a loss term trains, or several: "actor", "critic" or one that was
            added. By default it is that of the term replaced, or else the actor, unless the term
            reads only the critic.
        **coefficients: Numbers or arrays. Like `weight` they are traced, so they can be vmapped
            or follow a schedule. Bind anything static with `functools.partial`.
    """
    if not callable(function):
        raise UsageError(f"a term takes a function of (out, batch), got {brief(function)}")
    coefficients = {name: as_coefficient(name, value) for name, value in coefficients.items()}
    if not isinstance(on, str | None):
        if not (isinstance(on, Sequence) and on and all(isinstance(name, str) for name in on)):
            raise UsageError(f"on must be a network's name, or several, got {brief(on)}")
        on = tuple(on)
    return Term(function, coefficients, as_coefficient("weight", weight), on)


def as_coefficient(name: str, value: Any) -> Any:
    def clean(leaf: Any) -> Any:
        if is_schedule(leaf):
            return leaf
        if is_traced(leaf):
            return as_real(leaf) if leaf.weak_type else leaf
        array = np.asarray(leaf)
        if array.dtype.kind not in "biuf" or np.isnan(array).any():
            raise UsageError(
                f"coefficient {name} must be a number or an array, got {brief(leaf)}; "
                f"bind anything else with functools.partial{f'; {ADVICE}' * callable(leaf)}"
            )
        return as_real(leaf) if array.dtype.kind == "f" or array.ndim == 0 else leaf

    return jax.tree.map(clean, value, is_leaf=is_schedule)
