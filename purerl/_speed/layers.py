"""A dense layer with its derivative written out, so that each device can have its own forms."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
from jax import Array
from jax.interpreters import ad

from purerl._speed import late
from purerl._speed import layer_forms as forms
from purerl._speed.layer_forms import Kind
from purerl.base.swaps import in_place_of
from purerl.networks.dense import Function, dense_layer
from purerl.networks.torsos import ACTIVATIONS


@in_place_of(dense_layer)
def _dense_layer(
    plain: Callable[..., Array], kernel: Array, bias: Array, x: Array, activation: Function | None
) -> Array:
    types = [jax.typeof(array) for array in (kernel, bias, x)]
    # Arrays that are marked as split over devices need rules that only JAX's own operations have.
    if x.ndim != 2 or len({t.dtype for t in types}) > 1 or any(map(_is_split, types)):
        return plain(kernel, bias, x, activation)
    config: Any = jax.config
    name = next((name for name, known in ACTIVATIONS.items() if known is activation), None)
    output = _layer(Kind(name, config.jax_default_matmul_precision), kernel, bias, x)
    # A user's activation may mix the units, and so have no slope for each.
    return activation(output) if activation and not name else output


def _is_split(aval: Any) -> bool:
    """By its sharding, or by the axes of a `shard_map` over which it is known to vary."""
    mesh, weak = aval.sharding.mesh, aval.weak_type
    unmarked = jax.core.ShapedArray(aval.shape, aval.dtype, weak, sharding=aval.sharding)
    return not mesh.empty and (bool(mesh.explicit_axes) or aval != unmarked)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _layer(kind: Kind, kernel: Array, bias: Array, x: Array) -> Array:
    return _forward.bind(kernel, bias, x, kind=kind)[0]


@_layer.defjvp
def _(kind: Kind, arrays: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    kernel, _, x = arrays
    output, slope = _forward.bind(*arrays, kind=kind)
    return output, _tangent.bind(kernel, x, slope, *tangents, kind=kind)[0]


def _with_last_axis(like: Any, of: Any) -> Any:
    return like.update(shape=(*like.shape[:-1], of.shape[-1]), weak_type=False)


_forward = late.operation(
    "dense_layer",
    forms.forward,
    {"cpu": forms.forward_on_a_cpu, "cuda": forms.forward_on_a_gpu},
    lambda kernel, bias, x: [_with_last_axis(x, kernel)] * 2,
)
_tangent = late.operation("dense_tangent", forms.tangent, {}, lambda kernel, x, slope, *_: [slope])
_backward = late.operation(
    "dense_backward",
    forms.backward,
    {"cpu": forms.backward_on_a_cpu, "cuda": forms.backward_on_a_gpu},
    lambda kernel, x, *_: [kernel, kernel.update(shape=(*x.shape[:-2], kernel.shape[-1])), x],
)


def _transposed(
    cotangents: Sequence[Any], kernel: Array, x: Array, slope: Array, *tangents: Any, kind: Kind
) -> list[Array | None]:
    gradients = _backward.bind(kernel, x, slope, ad.instantiate_zeros(cotangents[0]), kind=kind)
    pairs = zip(gradients, tangents, strict=True)
    return [None, None, None, *(x if ad.is_undefined_primal(t) else None for x, t in pairs)]


ad.primitive_transposes[_tangent] = _transposed
