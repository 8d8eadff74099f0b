"""Refusing a torso whose output depends on anything but the one observation."""

import contextlib
from collections.abc import Iterator
from typing import Any

import flax.errors
import jax
import numpy as np
from flax import linen as nn

from purerl.base.pytrees import Tree, by_path, is_traced
from purerl.errors import UsageError
from purerl.own_code import cached

DRAWS, CHANGES = "draws random numbers", "changes its own variables"
"""Causes of a refusal. A module can also sow one among its intermediates, with whether it holds."""
_UNDECIDED_MODE = ('"use_running_average" must be passed', '"deterministic" must be passed')


def impure(name: str, cause: str, kind: str = "torso") -> UsageError:
    given = "the observation" if kind == "torso" else "its inputs"
    return UsageError(
        f"the {kind} {name} {cause}, and its output must depend on {given} alone; "
        "in place of BatchNorm use LayerNorm, and leave out Dropout"
    )


@contextlib.contextmanager
def refusing_impure(module: nn.Module, kind: str = "torso") -> Iterator[None]:
    """Flax's errors about state and randomness, as ours."""
    name = type(module).__name__
    try:
        yield
    except flax.errors.InvalidRngError as error:
        raise impure(name, DRAWS, kind) from error
    except flax.errors.ModifyScopeVariableError as error:
        raise impure(name, CHANGES, kind) from error
    except ValueError as error:
        if any(text in str(error) for text in _UNDECIDED_MODE):
            raise impure(name, "has a layer with a training mode", kind) from error
        raise


def check_samples_apart(module: nn.Module, like: Tree) -> None:
    """Try one observation in two places of a batch, and in another batch."""
    if type(module).__module__ != "purerl.networks.torsos":
        arrays, structure = jax.tree.flatten(like)
        _try_batches(module, structure, tuple(x.shape[1:] for x in arrays))


@cached
def _try_batches(module: nn.Module, structure: Any, shapes: tuple[tuple[int, ...], ...]) -> None:
    def outputs(batches: Tree) -> Tree:
        variables = module.init(jax.random.key(0), jax.tree.map(lambda x: x[0], batches))
        return jax.vmap(lambda x: module.apply(variables, x, mutable="intermediates"))(batches)

    def batches(shape: tuple[int, ...]) -> np.ndarray:
        drawn = np.random.default_rng(0).normal(size=(2, 4, *shape)).astype(np.float32)
        drawn[0, 1] = drawn[1, 0] = drawn[0, 0]
        return drawn

    inputs = structure.unflatten(map(batches, shapes))
    with jax.core.eval_context(), jax.default_matmul_precision("highest"), refusing_impure(module):
        traced = jax.jit(outputs).trace(inputs)
        if any(map(is_traced, traced.jaxpr.consts)):  # it has no values yet to try it with
            return
        results, sown = jax.device_get(traced.lower().compile()(inputs))
    name = getattr(getattr(module, "constructor", None), "__name__", type(module).__name__)
    for path, holds in by_path(sown).items():
        for cause in (x for x in (DRAWS, CHANGES) if x in path and np.any(holds)):
            raise impure(name, cause)
    for x in (np.asarray(x, np.float32) for x in jax.tree.leaves(results)):
        slack = 1e-4 * np.abs(np.nan_to_num(x)).max(initial=0)
        in_rows = x.ndim > 1 and x.shape[1] == 4
        if not (in_rows and np.allclose([x[0, 1], x[1, 0]], x[0, 0], 0, slack, equal_nan=True)):
            raise impure(name, "gives an observation another output in another batch or place")
