"""Flax NNX modules as torsos."""

import inspect
from collections.abc import Callable
from typing import Any

from flax import linen as nn
from jax import Array

from purerl.errors import UsageError
from purerl.pytrees import Tree


def from_nnx(constructor: Callable[..., Any]) -> nn.Module:
    """A torso from a function that takes `rngs` and builds an NNX module.

    It takes the constructor and not a module, so that each seed gets weights of its own:
    `from_nnx(lambda rngs: nnx.Linear(4, 64, rngs=rngs))`.
    """
    from flax import nnx  # slow to import, and few runs need it

    if isinstance(constructor, nnx.Module):
        raise UsageError("from_nnx takes a constructor such as `lambda rngs: MyModule(rngs=rngs)`")
    return _FromNNX(constructor)


class _FromNNX(nn.Module):
    constructor: Callable[..., Any]

    @nn.compact
    def __call__(self, x: Tree) -> Array:
        from flax import nnx

        def split(key: Array | int) -> Any:
            # An NNX class shows its metaclass's signature, (*args, **kwargs).
            parameters = inspect.signature(self.constructor).parameters.values()
            by_name = any(p.name == "rngs" or p.kind is p.VAR_KEYWORD for p in parameters)
            rngs = nnx.Rngs(key)
            module = self.constructor(rngs=rngs) if by_name else self.constructor(rngs)
            return nnx.split(module, nnx.Param, ...)

        graph, weights, rest = split(0)
        trained = self.param("weights", lambda key: nnx.to_pure_dict(split(key)[1]))
        nnx.replace_by_pure_dict(weights, trained)
        return nnx.merge(graph, weights, rest)(x)
