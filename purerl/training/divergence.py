"""When a run first met a value that is not finite, and in what."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from purerl.base.devices import mean_over_devices
from purerl.base.metrics import Mean
from purerl.base.pytrees import Tree
from purerl.experience import Batch, Budget

# Each spoils those in the later groups, so a report names only the first group that was hit.
_STEPS = ("action", "observation", "reward")
_LATER = ("gradient", "diagnostics", "weights")


class Divergence(NamedTuple):
    """The first iteration of a run in which something was not finite."""

    steps: int  # taken by its end
    causes: tuple[str, ...]  # such as "observation", "reward", "loss/value" or "gradient"

    def __str__(self) -> str:
        return f"diverged by step {self.steps:,}, in {', '.join(self.causes)}"


def no_fault() -> Array:
    """A fault is an iteration's number, and a bit for each thing that was not finite in it."""
    return jnp.zeros(2, jnp.int32)


def is_fault(fault: Any) -> Any:
    return fault[..., 1] != 0


def watch(fault: Array, iteration: Array, steps: Batch, metrics: Mapping[str, Mean]) -> Array:
    """The fault, after an iteration that took these steps and gave these metrics."""
    suspects = {
        # Spoilt weights show in the very first action. A later one may only follow an observation.
        "action": steps.action.ravel()[0],
        "observation": jax.tree.map(jnp.subtract, *map(_reals, (steps.obs, steps.next_obs))),
        "reward": steps.reward,
        "gradient": [x for name, x in metrics.items() if name.startswith("grad_norm/")],
        "diagnostics": metrics,
        **{name: metrics[name] for name in _losses(metrics)},
    }
    return note(fault, iteration, suspects, metrics)


def note(
    fault: Array, iteration: Array | int, suspects: Mapping[str, Tree], metrics: Iterable[str] = ()
) -> Array:
    """Keep an earlier fault, or else take the suspects that are not finite."""
    flags = mean_over_devices(jnp.stack([1.0 * _not_finite(x) for x in suspects.values()]))
    bits, found = _bits(metrics), jnp.int32(0)
    for i, name in enumerate(suspects):
        found |= jnp.where(flags[i] > 0, bits[name], 0)
    return jnp.where(~is_fault(fault) & (found != 0), jnp.stack([iteration, found]), fault)


def read_fault(fault: Any, budget: Budget, metrics: Iterable[str]) -> Divergence | None:
    iteration, found = fault.tolist()
    bits = _bits(metrics)
    for group in (_STEPS, _losses(metrics), *([name] for name in _LATER)):
        if causes := tuple(name for name in group if found & bits[name]):
            return Divergence((iteration - budget.first + 1) * budget.steps_per_iteration, causes)
    return None


def _bits(metrics: Iterable[str]) -> dict[str, int]:
    names = (*_STEPS, *_LATER, *_losses(metrics))
    return {name: 1 << min(i, 30) for i, name in enumerate(names)}


def _losses(metrics: Iterable[str]) -> list[str]:
    return sorted(name for name in metrics if name.startswith("loss/"))


def _not_finite(tree: Tree) -> Array:
    flags = (~jnp.isfinite(x).all() for x in _reals(tree))
    return functools.reduce(jnp.logical_or, flags, jnp.array(False))


def _reals(tree: Tree) -> list[Array]:
    return [x for x in jax.tree.leaves(tree) if jnp.issubdtype(x.dtype, jnp.inexact)]
