"""Networks beside the actor and the critic, which loss terms call by name."""

import zlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jax import Array

from purerl.base.pytrees import Scalar, Tree, pytree, static
from purerl.base.rules import Real
from purerl.errors import UsageError, brief
from purerl.networks.constants import with_frozen_constants
from purerl.networks.purity import refusing_impure


@pytree
class AddedNetwork:
    module: nn.Module = static()
    learning_rate: Scalar | None = None
    optimizer: Callable[[Any], Any] | None = static(default=None)

    def apply(self, weights: Tree, *args: Any, **kwargs: Any) -> Any:
        with refusing_impure(self.module, "network"):
            return self.module.apply(with_frozen_constants(weights), *args, **kwargs)

    def __repr__(self) -> str:
        own = {"learning_rate": self.learning_rate, "optimizer": self.optimizer}
        given = [f", {k}={getattr(x, '__name__', x)!s}" for k, x in own.items() if x is not None]
        return f"network({type(self.module).__name__}{''.join(given)})"


def network(
    module: nn.Module,
    *,
    learning_rate: Scalar | None = None,
    optimizer: Callable[[Any], Any] | None = None,
) -> AddedNetwork:
    """A network for `Agent.with_networks` that has its own rate or kind of optimiser.

    Args:
        module: A Linen module, or the result of `from_nnx`.
        learning_rate: By default the agent's. The agent's `learning_rate_decay` applies to both.
        optimizer: A function from the rate to an Optax transformation; by default the agent's.
    """
    if not isinstance(module, nn.Module):
        raise UsageError(f"a network is a Linen module or from_nnx(...), got {brief(module)}")
    if learning_rate is not None:
        learning_rate = Real(0)("learning_rate", learning_rate)
    return AddedNetwork(
        module, learning_rate, None if optimizer is None else as_optimizer(optimizer)
    )


def as_optimizer(value: Any) -> Any:
    if not callable(value):
        raise UsageError(
            "optimizer must be a function from the learning rate to an Optax transformation, "
            "such as optax.adamw"
        )
    return value


class FirstCalls:
    """Makes the weights of added networks, from a key and the shapes of each one's first call."""

    def __init__(self, key: Array) -> None:
        self._key = key
        self._calls: dict[str, tuple[nn.Module, Tree]] = {}

    def weights(self, name: str, network: AddedNetwork, args: Any, kwargs: Any) -> Tree:
        self._calls.setdefault(name, (network.module, jax.tree.map(_shape, (args, kwargs))))
        return self._start(name)

    def all_weights(self) -> dict[str, Tree]:
        return {name: self._start(name) for name in self._calls}

    def _start(self, name: str) -> Tree:
        module, shapes = self._calls[name]
        args, kwargs = jax.tree.map(_zeros, shapes)
        # By name, so that a network's weights do not depend on which others there are.
        key = jax.random.fold_in(self._key, np.uint32(zlib.crc32(name.encode())))
        with refusing_impure(module, "network"):
            return module.init(key, *args, **kwargs)


def _shape(x: Any) -> Any:
    return jax.ShapeDtypeStruct(x.shape, x.dtype) if isinstance(x, Array | np.ndarray) else x


def _zeros(x: Any) -> Any:
    return jnp.zeros(x.shape, x.dtype) if isinstance(x, jax.ShapeDtypeStruct) else x
