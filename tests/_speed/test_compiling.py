import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from purerl._speed.programs import Program, compiler_options

TWO = jnp.array([2.0])


@pytest.mark.parametrize(
    ("transform", "expected"),
    [
        (lambda f: f, 8),
        (jax.vmap, 8),
        (jax.jit, 8),
        (lambda f: jax.jit(jax.vmap(f), compiler_options=compiler_options()), 8),
        (lambda f: lambda x: jax.lax.map(f, x), 8),
        (lambda f: jax.vmap(jax.grad(f)), 12),
        (jax.jacfwd, 12),
        (jax.hessian, 12),
    ],
)
def test_a_program_is_traced_once_under_any_transformation(transform, expected):
    traces = []

    def cube(x):
        traces.append(x)
        return x**3

    assert transform(Program(cube))(TWO).item() == expected
    assert len(traces) == 1


def test_a_program_s_own_error_is_not_tried_again():
    traces = []

    def fail(x):
        traces.append(x)
        raise ValueError("mine")

    with pytest.raises(ValueError, match="mine"):
        Program(fail)(TWO)
    assert len(traces) == 1


def test_the_garbage_collector_is_left_alone():
    code = """
import gc, jax
def refuse(*args):
    raise AssertionError("the collector was changed")
gc.disable = gc.freeze = gc.set_threshold = refuse
import purerl
jax.eval_shape(lambda key: purerl.train(key, purerl.a2c(), "CartPole-v1", 1), jax.random.key(0))
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="the options are for a CPU")
def test_only_a_program_of_small_arrays_keeps_each_kernel_on_one_thread(monkeypatch):
    asked, jit = [], jax.jit

    def noting(function, compiler_options=None):
        if compiler_options:
            asked.append("xla_disable_hlo_passes" in compiler_options)
        return jit(function, compiler_options=compiler_options)

    def doubled_in_a_loop(x):
        return jax.lax.fori_loop(0, 3, lambda _, x: x + x, x)

    monkeypatch.setattr(jax, "jit", noting)
    for size, transform in [(100, lambda f: f), (100_000, lambda f: f), (100, jax.vmap)]:
        assert (transform(Program(doubled_in_a_loop))(np.ones(size, np.float32)) == 8).all()
    assert asked == [True, False, False]


def test_making_an_environment_imports_no_plotting_and_gymnax_still_draws():
    code = """
import sys, jax, purerl
env = purerl.make_env("Catch-bsuite")
assert not {"matplotlib", "seaborn", "pandas"} & set(sys.modules)
import gymnax
catch, params = gymnax.make("Catch-bsuite")
figure, _ = catch.render(catch.reset(jax.random.key(0))[1], params)
import matplotlib.pyplot
assert matplotlib.pyplot.gcf() is figure
"""
    subprocess.run([sys.executable, "-c", code], check=True)
