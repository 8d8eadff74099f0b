"""A dense layer's forward and backward passes: plainly, for a CPU, and for a GPU.

`x` is [..., samples, inputs] and `kernel` is [..., inputs, outputs]. A forward pass gives the
output and the activation's slope. A backward pass gives the gradients of kernel, bias and `x`.
"""

import functools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.lax import optimization_barrier as stored

from purerl._speed.arithmetic import SHORT
from purerl.networks.torsos import ACTIVATIONS

# From here on, moving an array takes a GPU longer than starting a kernel.
_LARGE_ELEMENTS = 2**20
_TELL_THEIR_SLOPE = (None, "tanh", "relu")  # by their output


class Kind(NamedTuple):
    activation: str | None
    precision: str | None  # of matrix products, where the layer was called

    def product(self, a: Array, b: Array) -> Array:
        with jax.default_matmul_precision(self.precision):
            return a @ b

    def fused_product(self, a: Array, b: Array) -> Array:
        if not 0 < a.shape[-1] <= SHORT:
            return self.product(a, b)
        parts = (_wide(a[..., i : i + 1]) * b[..., i : i + 1, :] for i in range(a.shape[-1]))
        return functools.reduce(operator.add, parts).astype(a.dtype)

    def activate(self, total: Array) -> Array:
        return ACTIVATIONS[self.activation](total) if self.activation else total

    def slope(self, total: Array, output: Array) -> Array:
        """From the output where that tells it, so that one array is kept and not two."""
        if self.activation == "tanh":
            return 1 - output * output
        if self.activation == "relu":
            return (output > 0).astype(output.dtype)
        return jax.jvp(self.activate, (total,), (jnp.ones_like(total),))[1]


def forward(kernel: Array, bias: Array, x: Array, *, kind: Kind) -> list[Array]:
    total = kind.product(x, kernel) + bias[..., None, :]
    return [output := kind.activate(total), kind.slope(total, output)]


def tangent(kernel: Array, x: Array, slope: Array, *moves: Array, kind: Kind) -> list[Array]:
    of_kernel, of_bias, of_x = moves
    total = kind.product(of_x, kernel) + kind.product(x, of_kernel) + of_bias[..., None, :]
    return [slope * total]


def backward(kernel: Array, x: Array, slope: Array, pull: Array, *, kind: Kind) -> list[Array]:
    pull = slope * pull
    return [kind.product(x.mT, pull), pull.sum(-2), kind.product(pull, kernel.mT)]


def forward_on_a_cpu(kernel: Array, bias: Array, x: Array, *, kind: Kind) -> list[Array]:
    """A narrow layer is one kernel. What it reads and gives is stored, or a CPU would make that
    anew for each use."""
    if x.shape[-1] > SHORT:
        return forward(kernel, bias, x, kind=kind)
    total = kind.fused_product(stored(x), kernel) + bias[..., None, :]
    total = total if kind.activation in _TELL_THEIR_SLOPE else stored(total)
    return [output := stored(kind.activate(total)), kind.slope(total, output)]


def backward_on_a_cpu(
    kernel: Array, x: Array, slope: Array, pull: Array, *, kind: Kind
) -> list[Array]:
    """A sum over the samples is quick where the left operand has them last, and is narrow."""
    (inputs, outputs), pull = kernel.shape[-2:], slope * pull
    if outputs <= SHORT:
        pull, turned = stored((pull, kernel.mT))
        of_kernel = stored(kind.product(stored(pull.mT), x)).mT
        return [of_kernel, pull.sum(-2), kind.fused_product(pull, turned)]
    if inputs <= 2 * SHORT:
        both = kind.product(stored(jnp.concatenate([x, jnp.ones_like(pull[..., :1])], -1).mT), pull)
        return [both[..., :-1, :], both[..., -1, :], kind.product(pull, kernel.mT)]
    return [kind.product(x.mT, pull), pull.sum(-2), kind.product(pull, kernel.mT)]


def forward_on_a_gpu(kernel: Array, bias: Array, x: Array, *, kind: Kind) -> list[Array]:
    """With the samples last, where the sums over them in the backward pass can share a kernel.

    A product of default precision reads 10 bits of each mantissa, and float16 has those 10. So a
    large layer stores as float16 what is too small to overflow it: a tanh, or else a slope.
    """
    total = _wide(kind.fused_product(kernel.mT, _samples_last(x))) + _wide(bias)[..., None]
    any_size = bounded = total.dtype  # what results are stored as
    if total.size >= _LARGE_ELEMENTS and kind.activation:
        rounds = x.dtype == jnp.float32 and kind.precision is None
        any_size, bounded = x.dtype, jnp.dtype("float16") if rounds else x.dtype
    output = _stored_as(bounded if kind.activation == "tanh" else any_size, kind.activate(total))
    slope = kind.slope(total, output)
    if kind.activation not in _TELL_THEIR_SLOPE and x.shape[-1] <= SHORT:
        slope = _stored_as(bounded, slope)
    if kind.activation == "relu" and any_size != total.dtype:
        slope = jnp.sign(output)  # a comparison would be stored, beside an output that is as small
    return [output.astype(x.dtype).mT, slope.astype(x.dtype).mT]


def _stored_as(dtype: Any, x: Array) -> Array:
    return x if dtype == x.dtype else stored(x.astype(dtype)).astype(x.dtype)


def _samples_last(x: Array) -> Array:
    return stored(x.mT) if x.shape[-1] <= SHORT and x.size > _LARGE_ELEMENTS // 64 else x.mT


def backward_on_a_gpu(
    kernel: Array, x: Array, slope: Array, pull: Array, *, kind: Kind
) -> list[Array]:
    """A narrow layer's gradients are sums in one kernel, which reads the wide side once."""
    (inputs, outputs), x = kernel.shape[-2:], _samples_last(x)
    slope, of_output = _wide(slope.mT), _wide(pull.mT)
    exact = slope * of_output
    pull, of_bias = exact.astype(x.dtype), exact.sum(-1)
    if 0 < inputs <= SHORT:
        # The slope comes last in each term. A product that they all shared would be stored.
        *rows, of_bias = _sums([*(slope * y for y in _times_each_row(of_output, x)), exact])
        of_kernel = jnp.stack(rows, -2)
    elif outputs <= SHORT:
        of_kernel = jnp.stack(_sums(_times_each_row(x, exact)), -1)
    else:
        of_kernel = kind.product(x, pull.mT)
    of_x = kind.fused_product(kernel, pull).mT
    return [of_kernel.astype(kernel.dtype), of_bias.astype(kernel.dtype), of_x]


def _times_each_row(array: Array, rows: Array) -> list[Array]:
    return [_wide(array) * rows[..., i : i + 1, :] for i in range(rows.shape[-2])]


def _sums(arrays: Sequence[Array]) -> Sequence[Array]:
    zeros = [jnp.zeros((), x.dtype) for x in arrays]
    add = functools.partial(jax.tree.map, operator.add)
    return jax.lax.reduce(list(arrays), zeros, add, (arrays[0].ndim - 1,))


def _wide(x: Array) -> Array:
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))
