"""Flax NNX modules as torsos and added networks."""

import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax import Array

from purerl.base.jaxprs import depends
from purerl.base.pytrees import Tree, by_path, path_name
from purerl.errors import UsageError
from purerl.networks.purity import CHANGES, DRAWS


def from_nnx(constructor: Callable[..., Any]) -> nn.Module:
    """A torso or an added network, from a function that takes `rngs` and builds an NNX module.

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
    def __call__(self, *args: Tree, **kwargs: Tree) -> Any:
        from flax import nnx

        def build(key: Array | int) -> Any:
            # An NNX class shows its metaclass's signature, (*args, **kwargs).
            parameters = inspect.signature(self.constructor).parameters.values()
            by_name = any(p.name == "rngs" or p.kind is p.VAR_KEYWORD for p in parameters)
            rngs = nnx.Rngs(key)
            return self.constructor(rngs=rngs) if by_name else self.constructor(rngs)

        def split(key: Array | int) -> Any:
            return nnx.split(build(key), nnx.Param, nnx.RngState, ...)

        def constants(key: Array) -> dict[str, Array]:
            return by_path(split(key)[3])

        graph, weights, streams, rest = split(0)
        trained = self.param("weights", lambda key: nnx.to_pure_dict(split(key)[1]))
        nnx.replace_by_pure_dict(weights, trained)
        # Variables that are drawn at random are kept with the weights, as each seed has its own.
        if self.is_initializing() and jax.tree.leaves(rest):
            key = self.make_rng("params")
            random, drawn = depends(constants, key), constants(key)
            for name in filter(random.get, drawn):
                self.put_variable("constants", name, drawn[name])
        kept = self.variables.get("constants", {})
        rest = jax.tree.map_with_path(lambda path, x: kept.get(path_name(path), x), rest)

        module = nnx.merge(graph, weights, streams, rest)
        before = by_path(nnx.state(module, nnx.Not(nnx.Intermediate)))
        output = module(*args, **kwargs)
        after = by_path(nnx.state(module, nnx.Not(nnx.Intermediate)))
        # NNX's own transforms write equal values back, so only a trial can tell a change.
        for name in (name for name in before if after.get(name) is not before[name]):
            same = name in after and jnp.array_equal(before[name], after[name])
            cause = DRAWS if name in by_path(streams) else CHANGES
            self.sow("intermediates", cause, jnp.logical_not(same))
        return output
