"""Operations whose form is chosen when a program is lowered, with its device and true sizes known.

While a function is traced, neither is: it may be exported for any device, and put under any `vmap`.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

Form = Callable[..., Sequence[Array]]


def operation(
    name: str, plain: Form, quick: Mapping[str, Form], results: Callable[..., Sequence[Any]]
) -> Primitive:
    """`plain(*arrays, **settings)`, or the `quick` form for a platform. `results` gives its avals.

    Each form takes any leading axes that all its arrays share. `vmap` adds one where it batches
    the first array, and otherwise gives the plain form, as a derivative does.
    """
    primitive = Primitive(name)
    primitive.multiple_results = True

    def lower(context: Any, *operands: Any, **settings: Any) -> Any:
        first, *others = context.platforms or context.module_context.platforms
        form = plain if others else quick.get(first, plain)
        return mlir.lower_fun(form)(context, *operands, **settings)

    def batch(arrays: Sequence[Array], axes: Sequence[Any], **settings: Any) -> Any:
        if axes[0] is None:
            outputs = jax.vmap(partial(plain, **settings), tuple(axes))(*arrays)
        else:
            size = arrays[0].shape[axes[0]]
            outputs = primitive.bind(*map(partial(_in_front, size), arrays, axes), **settings)
        return outputs, [0] * len(outputs)

    def differentiate(arrays: Sequence[Array], tangents: Sequence[Any], **settings: Any) -> Any:
        moving = [i for i, x in enumerate(tangents) if not isinstance(x, ad.Zero)]

        def of_moving(*values: Array) -> Sequence[Array]:
            given = dict(zip(moving, values, strict=True))
            return plain(*(given.get(i, x) for i, x in enumerate(arrays)), **settings)

        return jax.jvp(of_moving, [arrays[i] for i in moving], [tangents[i] for i in moving])

    primitive.def_impl(plain)
    primitive.def_abstract_eval(lambda *avals, **_: results(*avals))
    mlir.register_lowering(primitive, lower)
    batching.primitive_batchers[primitive] = batch
    ad.primitive_jvps[primitive] = differentiate
    return primitive


def _in_front(size: int, x: Array, axis: int | None) -> Array:
    return jnp.broadcast_to(x, (size, *x.shape)) if axis is None else jnp.moveaxis(x, axis, 0)
