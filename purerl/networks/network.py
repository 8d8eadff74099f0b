"""A torso and a head as one network, with or without memory."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax import Array

from purerl.base.pytrees import Tree, merge_axes, repeat, select, split_axis, strongly_typed
from purerl.errors import UsageError
from purerl.networks.constants import with_frozen_constants
from purerl.networks.purity import check_samples_apart, refusing_impure
from purerl.networks.torsos import MLP, Activation, Recurrent, Torso, flatten
from purerl.spaces import Observations


@dataclass(frozen=True)
class Network:
    """observation -> encoder -> cell -> mixer, where the action joins -> head.

    The cell and the mixer are optional. All but the head compute in `dtype`.
    """

    encoder: nn.Module
    head: nn.Module
    cell: nn.RNNCellBase | None = None
    mixer: nn.Module | None = None
    dtype: str = "float32"
    entries: tuple[str, ...] | None = None  # of a dict observation, if it sees only some

    def seen(self, x: Tree) -> Tree:
        return x if self.entries is None else {name: x[name] for name in self.entries}

    def init(self, key: Array, x: Tree, action: Array | None = None) -> tuple[Tree, Array]:
        """The weights, and the features of the example batch `x`."""
        encoder_key, cell_key, mixer_key, head_key = jax.random.split(key, 4)
        params, x = {}, self.seen(x)
        with refusing_impure(self.encoder):
            encoded, params["encoder"] = self.encoder.init_with_output(encoder_key, x)
        check_samples_apart(self.encoder, x)
        features = x = flatten(encoded)
        if self.cell is not None:
            memory = repeat(self._start(x.shape[1]), len(x))
            with refusing_impure(self.cell):
                (_, x), params["cell"] = self.cell.init_with_output(cell_key, memory, x)
            features = x
        if self.mixer is not None:
            x, params["mixer"] = self.mixer.init_with_output(mixer_key, [x, action])
        params["head"] = self.head.init(head_key, x)
        return params, features

    def initial_memory(self, observations: Observations) -> Tree:
        """The cell's own start, which is the same in every episode."""
        if self.cell is None:
            return ()

        def encoded() -> Array:
            x = self.seen(observations.features(repeat(observations.example(), 1)))
            return flatten(self.encoder.init_with_output(jax.random.key(0), x)[0])

        # Flax's own cells take no notice of the width of their input.
        of_flax = type(self.cell).__module__.startswith("flax.")
        return self._start(1 if of_flax else jax.eval_shape(encoded).shape[1])

    def _start(self, width: int) -> Tree:
        assert self.cell is not None
        carry = self.cell.initialize_carry(jax.random.key(0), (width,))
        return _cast(strongly_typed(carry), "float32")

    def features(
        self, params: Tree, x: Tree, memory: Tree, ended: Array | None
    ) -> tuple[Array, Tree]:
        """Features of a flat batch, and the memory after it.

        With `ended` [time, sequences] the batch is sequences in time-major order. They run
        from the memory of their first step, and forget at each episode's end.
        """
        x = flatten(self._apply(self.encoder, params["encoder"], self.seen(x)))
        if self.cell is None:
            return x, ()
        cell = self.cell
        if ended is None:
            memory, x = self._apply(cell, params["cell"], memory, x)
            return x, memory

        start = self._start(x.shape[1])

        def step(memory: Tree, inputs: tuple[Array, Array]) -> tuple[Tree, Array]:
            memory, features = self._apply(cell, params["cell"], memory, inputs[0])
            return select(inputs[1], repeat(start, len(features)), memory), features

        first = jax.tree.map(lambda m: m[: ended.shape[1]], memory)
        memory, x = jax.lax.scan(step, first, (split_axis(x, ended.shape), ended))
        return merge_axes(x), memory

    def output(self, params: Tree, features: Array, action: Array | None = None) -> Any:
        if self.mixer is not None:
            features = self._apply(self.mixer, params["mixer"], [features, action])
        return self.head.apply(params["head"], features)

    def _apply(self, module: nn.Module, variables: Tree, *inputs: Tree) -> Any:
        variables, inputs = _cast((with_frozen_constants(variables), inputs), self.dtype)
        with refusing_impure(module):
            return _cast(module.apply(variables, *inputs), "float32")


def _cast(tree: Tree, dtype: str) -> Tree:
    return jax.tree.map(
        lambda x: x.astype(dtype) if jnp.issubdtype(x.dtype, jnp.floating) else x, tree
    )


@dataclass(frozen=True)
class Architecture:
    """The settings that shape an agent's networks. Without a `torso` they are MLPs."""

    hidden_sizes: tuple[int, ...]
    activation: Activation
    torso: Torso | None
    layer_norm: bool
    compute_dtype: str
    critic_hidden_sizes: tuple[int, ...] | None = None
    critic_torso: Torso | None = None

    @property
    def recurrent(self) -> bool:
        return isinstance(self.torso, Recurrent) or isinstance(self.critic_torso, Recurrent)

    @property
    def has_own_critic(self) -> bool:
        return self.critic_hidden_sizes is not None or self.critic_torso is not None

    def network(self, head: nn.Module) -> Network:
        torso, sizes = self.torso, self.hidden_sizes
        if getattr(head, "is_critic", False) and self.has_own_critic:
            torso = self.critic_torso
            sizes = sizes if self.critic_hidden_sizes is None else self.critic_hidden_sizes
        takes_action = getattr(head, "takes_action", False)
        if torso is None:
            if takes_action:
                return Network(self._mlp(()), head, None, self._mlp(sizes), self.compute_dtype)
            return Network(self._mlp(sizes), head, dtype=self.compute_dtype)
        mixer = self._mlp(sizes[-1:]) if takes_action else None
        if isinstance(torso, Recurrent):
            return Network(torso.encoder, head, torso.cell, mixer, self.compute_dtype)
        return Network(torso, head, None, mixer, self.compute_dtype)

    def _mlp(self, sizes: tuple[int, ...]) -> MLP:
        return MLP(sizes, self.activation, self.layer_norm)


def as_torso(value: Any) -> Torso:
    if isinstance(value, nn.RNNCellBase):
        return Recurrent(value, MLP(()))
    if not isinstance(value, nn.Module | Recurrent):
        raise UsageError(
            f"torso must be a Linen module, a torso of purerl.networks or from_nnx(...), "
            f"got {type(value).__name__}"
        )
    return value
