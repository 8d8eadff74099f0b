import gc
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import purerl as rl
from purerl._speed import cpu_hints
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


@pytest.mark.parametrize("on", [True, False])
def test_the_collector_is_left_as_it_was_found_even_by_an_error(on):
    seen = []

    def fail(x):
        seen.append(gc.isenabled())
        raise ValueError("mine")

    (gc.enable if on else gc.disable)()
    try:
        with pytest.raises(ValueError, match="mine"):
            Program(fail)(TWO)
        with pytest.raises(AttributeError):
            _ = rl.no_such_name
        assert (seen, gc.isenabled()) == ([False], on)
    finally:
        gc.enable()


def test_the_collector_is_on_while_a_program_runs():
    seen = []
    Program(lambda x: jax.debug.callback(lambda _: seen.append(gc.isenabled()), x))(TWO)
    jax.effects_barrier()
    assert seen == [True]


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


@pytest.mark.parametrize("signal", [-1.0, 0.0, 1.0, np.inf, np.nan])
def test_hints_leave_values_and_gradients_as_they_are(signal):
    def hinted(tree):
        return cpu_hints.on_one_thread(cpu_hints.unfused(cpu_hints.after(jnp.array(signal), tree)))

    tree = [np.float32([[1, np.nan], [-np.inf, 0]]), np.array([True, False]), np.int32([7])]
    for found, expected in zip(jax.jit(hinted)(tree), tree, strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)
    assert jax.grad(lambda x: (hinted(x) ** 3).sum())(TWO).item() == 12


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="the hints are for a CPU")
def test_the_compiler_does_not_see_through_a_wait():
    program = jax.jit(lambda signal, x: cpu_hints.after(signal, x) + 1).lower(TWO, TWO).compile()
    assert " select(" in program.as_text()


def test_making_an_environment_imports_no_plotting_and_gymnax_still_draws():
    code = """
import sys, jax, purerl
env = purerl.make_env("Catch-bsuite")
assert not {"matplotlib.pyplot", "seaborn", "pandas"} & set(sys.modules)
import gymnax
catch, params = gymnax.make("Catch-bsuite")
figure, _ = catch.render(catch.reset(jax.random.key(0))[1], params)
import matplotlib.pyplot
assert matplotlib.pyplot.gcf() is figure
"""
    subprocess.run([sys.executable, "-c", code], check=True)
