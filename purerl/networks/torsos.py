"""Torsos turn a batch of observations into a batch of feature vectors.

Any Linen module is a torso. It gets float observations with one leading batch axis, as one
array or in the environment's own tree.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax import Array

from purerl.base.pytrees import Tree
from purerl.errors import UsageError, resolve
from purerl.networks.dense import Dense
from purerl.spaces import check_channels

Activation = str | Callable[[Array], Array]

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "tanh": jnp.tanh,
    "relu": jax.nn.relu,
    "leaky_relu": jax.nn.leaky_relu,
    "elu": jax.nn.elu,
    "selu": jax.nn.selu,
    "gelu": jax.nn.gelu,
    "swish": jax.nn.swish,
    "silu": jax.nn.silu,
    "mish": jax.nn.mish,
    "sigmoid": jax.nn.sigmoid,
    "softplus": jax.nn.softplus,
}


def flatten(x: Tree) -> Array:
    """One vector for each sample, from all the arrays of a tree."""
    return jnp.concatenate([leaf.reshape(len(leaf), -1) for leaf in jax.tree.leaves(x)], -1)


def _hidden(x: Array, size: int, activation: Activation, layer_norm: bool) -> Array:
    if isinstance(activation, str):
        activation = ACTIVATIONS[resolve("activation", activation, ACTIVATIONS)]
    dense = Dense(size, hidden=True)
    return activation(nn.LayerNorm()(dense(x))) if layer_norm else dense(x, activation)


class MLP(nn.Module):
    """Dense layers on the flattened observation."""

    hidden_sizes: tuple[int, ...] = (64, 64)
    activation: Activation = "tanh"
    layer_norm: bool = False

    @nn.compact
    def __call__(self, x: Tree) -> Array:
        x = flatten(x)
        for size in self.hidden_sizes:
            x = _hidden(x, size, self.activation, self.layer_norm)
        return x


class CNN(nn.Module):
    """Unpadded convolutions on each image, then dense layers.

    An image is [height, width, channels] or [height, width]. With `channels_first` it is
    [channels, height, width], and a shape that could be either needs that said. The other parts
    of a dict observation join at the dense layers.
    """

    channels: tuple[int, ...] = (16,)
    kernel_size: int = 3
    stride: int = 1
    hidden_sizes: tuple[int, ...] = (128,)
    activation: Activation = "relu"
    layer_norm: bool = False
    channels_first: bool | None = None

    @nn.compact
    def __call__(self, x: Tree) -> Array:
        def convolve(image: Array) -> Array:
            check_channels("CNN", image.shape[1:], self.channels_first)
            if self.channels_first:
                image = jnp.moveaxis(image, (-2, -1), (1, 2))
            image = image.reshape(*image.shape[:3], -1)
            for size in self.channels:
                patches = _patches(image, self.kernel_size, self.stride)
                rows = patches.reshape(-1, patches.shape[-1])
                rows = _hidden(rows, size, self.activation, self.layer_norm)
                image = rows.reshape(*patches.shape[:3], size)
            return image

        parts = jax.tree.leaves(x)
        if not any(part.ndim > 2 for part in parts):
            shapes = ", ".join(str(part.shape[1:]) for part in parts)
            raise UsageError(f"a CNN needs an image, but the observation has shape {shapes}")
        parts = [convolve(part) if part.ndim > 2 else part for part in parts]
        return MLP(self.hidden_sizes, self.activation, self.layer_norm)(parts)


def _patches(image: Array, size: int, stride: int) -> Array:
    """Each `size` x `size` window as a vector, so that a dense layer convolves.

    Inside a loop on a CPU, XLA's own convolution is many times slower than that.
    """
    _, height, width, _ = image.shape
    if min(height, width) < size:
        raise UsageError(
            f"kernel_size={size} is too large for a layer's input of {height} x {width}"
        )
    shifted = [
        image[:, i : i + height - size + 1 : stride, j : j + width - size + 1 : stride]
        for i, j in itertools.product(range(size), repeat=2)
    ]
    return jnp.concatenate(shifted, -1)


@dataclass(frozen=True)
class Recurrent:
    """A torso with memory: a feed-forward `encoder`, then any Linen RNN `cell`.

    Each episode starts from the cell's `initialize_carry`.
    """

    cell: nn.RNNCellBase
    encoder: nn.Module


def GRU(size: int = 64, encoder: nn.Module | None = None) -> Recurrent:
    """A gated recurrent unit, by default after one dense layer of the same size."""
    cell = nn.GRUCell(size, recurrent_kernel_init=_RECURRENT_START)
    return Recurrent(cell, encoder or MLP((size,)))


def LSTM(size: int = 64, encoder: nn.Module | None = None) -> Recurrent:
    """A long short-term memory, by default after one dense layer of the same size."""
    cell = nn.OptimizedLSTMCell(size, recurrent_kernel_init=_RECURRENT_START)
    return Recurrent(cell, encoder or MLP((size,)))


_RECURRENT_START = nn.initializers.lecun_uniform()

Torso = nn.Module | Recurrent
