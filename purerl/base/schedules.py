"""Values that change as a run goes on. Its progress goes from 0 to 1."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from purerl.base.pytrees import Tree, as_real, is_traced, path_name, pytree, static
from purerl.errors import UsageError, brief

ADVICE = (
    "for a schedule, use purerl.linear(start, end) or purerl.schedule(function), whose function "
    "takes the progress from 0 to 1 and not, as Optax's do, a count of updates"
)
END = np.float32(1)


class Schedule:
    """The result of `linear`, `piecewise` or `schedule`."""

    def at(self, progress: Any) -> Any:
        raise NotImplementedError

    @property
    def final(self) -> Any:
        return self.at(END)

    def samples(self) -> list[Any]:
        """Values along the way, from the first to the last, to check against a range."""
        return [self.at(progress) for progress in np.linspace(0, 1, 11, dtype=np.float32)]


@pytree
class Linear(Schedule):
    start: Any
    end: Any
    fraction: Any

    def at(self, progress: Any) -> Any:
        done = progress / jnp.maximum(self.fraction, 1e-30)
        return jnp.where(
            progress < self.fraction, self.start + (self.end - self.start) * done, self.end
        )

    @property
    def final(self) -> Any:
        return self.end

    def samples(self) -> list[Any]:
        return [self.start, self.end]

    def __repr__(self) -> str:
        whole = not is_traced(self.fraction) and np.all(self.fraction == 1)
        shown = [self.start, self.end, self.fraction][: 2 if whole else 3]
        return f"linear({', '.join(map(numbers_text, shown))})"


@pytree
class Piecewise(Schedule):
    values: Any

    def at(self, progress: Any) -> Any:
        parts = len(self.values)
        starts = np.arange(1, parts, dtype=np.float32) / np.float32(parts)
        # The compiler may divide by a product, which can leave a progress just short of its start.
        return jnp.asarray(self.values)[(progress >= starts * np.float32(1 - 2**-22)).sum()]

    @property
    def final(self) -> Any:
        return self.values[-1]

    def samples(self) -> list[Any]:
        return list(self.values)

    def __repr__(self) -> str:
        return f"piecewise({numbers_text(self.values)})"


@pytree
class OwnSchedule(Schedule):
    function: Callable[[Any], Any] = static()

    def at(self, progress: Any) -> Any:
        return self.function(progress)

    def __repr__(self) -> str:
        return f"schedule({getattr(self.function, '__name__', type(self.function).__name__)})"


def linear(start: Any, end: Any, fraction: Any = 1.0) -> Schedule:
    """A value that goes in a straight line from `start` to `end`, and then stays there.

    It can stand for any real setting, a term's weight or coefficient, or an environment's
    parameter, as in `ppo(clip=linear(0.2, 0.0))`. All three numbers are traced.

    Args:
        start: The value in the first iteration.
        end: The final value, which is also the one outside training.
        fraction: The share of the budget that the change takes.
    """
    line = Linear(_finite("start", start), _finite("end", end), _finite("fraction", fraction))
    if np.ndim(line.fraction) or not (is_traced(line.fraction) or 0 < line.fraction <= 1):
        raise UsageError(f"a schedule's fraction must be in (0, 1], got {brief(fraction)}")
    if np.shape(line.start) != np.shape(line.end):
        raise UsageError(f"a schedule's start and end must have one shape, got {brief(line)}")
    return line


def piecewise(values: Any) -> Schedule:
    """Each of the `values` in turn, for an equal share of the budget. They are traced."""
    if np.ndim(checked := _finite("value", values)) != 1 or not len(checked):
        raise UsageError(f"piecewise takes a list of numbers, got {brief(values)}")
    return Piecewise(checked)


def schedule(function: Callable[[Any], Any]) -> Schedule:
    """A value of `function(progress)`, where the progress goes from 0 to 1 over the budget.

    It can stand wherever `linear` can. Define the function once, as a new one compiles again.
    """
    try:
        jax.eval_shape(function, END)
    except TypeError as error:  # JAX's errors about traced values are of this type too
        raise UsageError(
            "schedule takes a function from a traced progress to a number, so use jax.numpy in "
            f"it, and jnp.where in place of `if`: {str(error).splitlines()[0]}"
        ) from error
    return OwnSchedule(function)


def is_schedule(value: Any) -> bool:
    return isinstance(value, Schedule)


def schedules_in(tree: Tree) -> list[Schedule]:
    return list(filter(is_schedule, jax.tree.leaves(tree, is_leaf=is_schedule)))


def own_functions(tree: Tree) -> dict[str, Callable[[Any], Any]]:
    """The function of each `schedule` in a tree, under its path."""
    leaves = jax.tree.leaves_with_path(tree, is_leaf=lambda x: isinstance(x, OwnSchedule))
    return {path_name(path): x.function for path, x in leaves if isinstance(x, OwnSchedule)}


def resolved(tree: Tree, progress: Any = None) -> Tree:
    """With each schedule's value in its place. Without a `progress`, that is its final value."""

    def value(x: Any) -> Any:
        if not is_schedule(x):
            return x
        return as_real(x.final if progress is None or progress is END else x.at(progress))

    return jax.tree.map(value, tree, is_leaf=is_schedule) if schedules_in(tree) else tree


def numbers_text(value: Any) -> str:
    """The shortest text that reads back as the same number or nested list of numbers."""
    if is_traced(value) or not np.ndim(value):
        return str(value)
    return f"[{', '.join(map(numbers_text, np.asarray(value)))}]"


def _finite(name: str, value: Any) -> Any:
    if not is_traced(value):
        array = np.asarray(value)
        if array.dtype.kind not in "iuf" or not np.isfinite(array).all():
            raise UsageError(f"a schedule's {name} must be a finite number, got {brief(value)}")
    return as_real(value)
