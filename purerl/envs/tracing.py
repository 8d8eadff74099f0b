"""JAX's errors about traced values, as one line that points into the user's environment."""

import contextlib
import traceback
from collections.abc import Iterator

import jax

from purerl.errors import UsageError

_ADVICE = {
    jax.errors.TracerBoolConversionError: (
        "branches in Python on a traced value",
        "use jnp.where or jax.lax.cond, and &, | and ~ for and, or and not",
    ),
    jax.errors.TracerIntegerConversionError: (
        "uses a traced value as a Python index or count",
        "index a jnp.array, and loop with jax.lax.fori_loop",
    ),
    jax.errors.TracerArrayConversionError: (
        "hands a traced value to NumPy",
        "use jax.numpy, also for an array that it indexes",
    ),
    jax.errors.NonConcreteBooleanIndexError: (
        "indexes with a traced mask, whose result has no fixed shape",
        "use jnp.where",
    ),
    jax.errors.ConcretizationTypeError: (
        "needs a Python number where it has a traced value",
        "use .astype and jax.numpy, and keep sizes out of params",
    ),
}


@contextlib.contextmanager
def explained() -> Iterator[None]:
    """Also a decorator."""
    try:
        yield
    except tuple(_ADVICE) as error:
        mistake, advice = next(x for kind, x in _ADVICE.items() if isinstance(error, kind))
        frame, line = [
            (frame, line)
            for frame, line in traceback.walk_tb(error.__traceback__)
            if frame.f_globals.get("__name__", "").partition(".")[0] not in ("jax", "numpy")
        ][-1]
        (place,) = traceback.StackSummary.extract(iter([(frame, line)]))
        raise UsageError(
            f"the environment {mistake}, in `{place.line}` ({place.filename}, line {line}); "
            + advice
        ) from error
