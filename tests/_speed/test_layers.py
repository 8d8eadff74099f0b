"""The dense layer's forms, against JAX's own derivatives of the layer as it is written."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from purerl._speed import quickly
from purerl.networks.dense import dense_layer
from purerl.networks.torsos import ACTIVATIONS
from tests._speed.test_backends import as_for_cuda
from tests.helpers import assert_close

pytestmark = pytest.mark.backends


def drawn(seed, samples, *sizes, leading=()):
    normal = functools.partial(np.random.default_rng(seed).standard_normal, dtype=np.float32)
    weights = [
        (normal((*leading, i, o)) / np.float32(np.sqrt(max(i, 1))), normal((*leading, o)))
        for i, o in itertools.pairwise(sizes)
    ]
    return weights, normal((*leading, samples, sizes[0]))


def loss(weights, x, activation=jnp.tanh, layer=dense_layer):
    for kernel, bias in weights[:-1]:
        x = layer(kernel, bias, x, activation)
    return jnp.sin(layer(*weights[-1], x, None)).mean()


def quick(function):
    def traced_quickly(*args):
        with quickly():
            return function(*args)

    return traced_quickly


def assert_same_on_both_backends(function, *args):
    expected = jax.jit(function)(*args)
    for run in (jax.jit, as_for_cuda):
        jax.tree.map(assert_close, run(quick(function))(*args), expected)


SHAPES = [(7, 3, 20, 20, 2), (5, 12, 24, 9), (1, 40, 1, 1), (6, 8, 8, 17, 8), (4, 0, 9, 3)]


@pytest.mark.parametrize("activation", [jnp.tanh, jax.nn.relu, jax.nn.mish, jax.nn.softmax])
def test_values_and_gradients_at_every_kind_of_shape(activation):
    gradient = jax.value_and_grad(functools.partial(loss, activation=activation), (0, 1))
    cases = [drawn(seed, *shape) for seed, shape in enumerate(SHAPES)]
    assert_same_on_both_backends(lambda cases: [gradient(*case) for case in cases], cases)


def test_every_activation_has_its_slope():
    def gradients(*case):
        return [jax.grad(loss)(*case, function) for function in ACTIVATIONS.values()]

    assert_same_on_both_backends(gradients, *drawn(0, 5, 3, 10, 1))


def test_any_transformation_gives_what_it_gives_of_the_plain_layer():
    def transformed(one, many):
        vector, unravel = ravel_pytree(one[0])

        def of_vector(vector):
            return loss(unravel(vector), one[1])

        def mean_over(axes, *args):
            return jax.grad(lambda *args: jax.vmap(loss, axes)(*args).mean(), (0, 1))(*args)

        return [
            jax.jacfwd(of_vector)(vector),
            jax.hessian(of_vector)(vector),
            jax.grad(lambda x: jnp.square(jax.grad(of_vector)(x)).sum())(vector),
            jax.grad(jax.checkpoint(of_vector))(vector),
            jax.vmap(jax.grad(loss))(*many),
            jax.vmap(jax.grad(loss), (None, 0))(one[0], many[1]),
            mean_over((0, None), many[0], one[1]),
            mean_over((None, 0), one[0], many[1]),
            mean_over(-1, *jax.tree.map(lambda x: jnp.moveaxis(x, 0, -1), many)),
        ]

    shape = (4, 2, 9, 2)
    assert_same_on_both_backends(transformed, drawn(0, *shape), drawn(1, *shape, leading=(3,)))


LARGE = (2**14, 4, 64, 64, 2)


def stores_float16(function, *args):
    lowered = jax.jit(quick(function)).trace(*args).lower(lowering_platforms=("cuda",))
    return "xf16>" in lowered.as_text()


def test_only_a_large_layer_of_default_precision_stores_float16():
    def exactly(*args):
        with jax.default_matmul_precision("highest"):
            return loss(*args)

    assert stores_float16(jax.grad(loss), *drawn(0, *LARGE))
    assert stores_float16(jax.vmap(jax.grad(loss)), *drawn(0, 2**7, *LARGE[1:], leading=(2**7,)))
    assert not stores_float16(jax.grad(loss), *drawn(0, 2**7, *LARGE[1:]))
    assert not stores_float16(jax.grad(exactly), *drawn(0, *LARGE))


@jax.custom_vjp
def tensor_float_product(a, b):
    return jnp.matmul(*(jax.lax.reduce_precision(x, 8, 10) for x in (a, b)))


tensor_float_product.defvjp(
    lambda a, b: (tensor_float_product(a, b), (a, b)),
    lambda ab, pull: (tensor_float_product(pull, ab[1].T), tensor_float_product(ab[0].T, pull)),
)


def as_a_gpu_rounds(kernel, bias, x, activation):
    return (activation or (lambda x: x))(tensor_float_product(x, kernel) + bias)


@pytest.mark.parametrize("activation", [jnp.tanh, jax.nn.swish])
def test_float16_costs_a_gradient_less_than_a_gpu_s_own_rounding_does(activation):
    case, gradient = drawn(0, *LARGE), jax.grad(functools.partial(loss, activation=activation))
    with jax.enable_x64(True):
        exact = np.asarray(ravel_pytree(jax.jit(gradient)(*jax.tree.map(np.float64, case)))[0])
    rounded = jax.jit(functools.partial(gradient, layer=as_a_gpu_rounds))(*case)
    stored, usual = (
        np.linalg.norm(np.asarray(ravel_pytree(x)[0]) - exact)
        for x in (as_for_cuda(quick(gradient))(*case), rounded)
    )
    assert stored < usual


def test_nothing_that_could_overflow_is_stored_as_float16():
    def outputs(weights, x):
        return [dense_layer(*weights[0], x, function) for function in ACTIVATIONS.values()]

    weights, x = drawn(0, *LARGE[:3])
    for found in as_for_cuda(quick(outputs))(weights, 1e7 * x):
        assert np.isfinite(found).all()


@pytest.mark.parametrize("check_vma", [True, False])
def test_inside_a_user_s_shard_map(check_vma):
    mesh, whole, split = jax.sharding.Mesh(jax.devices()[:1], "x"), jax.P(), jax.P("x")

    def gradient(weights, x):
        return jax.grad(lambda weights: jax.lax.pmean(loss(weights, x), "x"))(weights)

    specs = {"mesh": mesh, "in_specs": (whole, split), "out_specs": whole, "check_vma": check_vma}
    case = drawn(0, 4, 3, 9, 2)
    found = jax.jit(jax.shard_map(quick(gradient), **specs))(*case)
    jax.tree.map(assert_close, found, jax.jit(jax.grad(loss))(*case))
