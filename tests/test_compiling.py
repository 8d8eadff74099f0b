import subprocess
import sys

import jax
import jax.numpy as jnp
import pytest

from purerl.compiling import Program, compiler_options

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
