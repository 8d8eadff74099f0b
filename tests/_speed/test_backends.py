"""The program for an accelerator, run on a CPU, computes what the CPU's program does."""

from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax._src.interpreters import mlir

import purerl as rl
from purerl._speed import quickly
from purerl._speed.draws import Draws
from purerl._speed.writes import with_fused_writes
from purerl.agents import AGENTS
from purerl.envs.parallel import side_by_side
from purerl.spaces import Discrete, draw_noise, uniform_action
from purerl.testing.subject import distance
from tests.envs.test_environments import IDS
from tests.helpers import CONTINUOUS_ONLY, KEY, assert_close, assert_same, small


def as_for_cuda(function):
    def run(*args):
        unchecked = [jax.export.DisabledSafetyCheck.platform()]
        rules = mlir._platform_specific_lowerings
        # Our choices are the GPU's. JAX's own stay the CPU's, as a CPU takes hours to compile its
        # unrolled random generator, and crashes on its cumulative sums.
        with mock.patch.dict(rules["cuda"], rules["cpu"], clear=True):
            export = jax.export.export(
                jax.jit(function), platforms=["cuda"], disabled_checks=unchecked
            )
            return export(*args).call(*args)

    return run


def rollout_and_plain_steps(env, shape=(24, 4)):
    """Of random actions: the steps as a rollout takes them, and the environment's own."""
    space = env.task.actions

    def roll_out(key):
        start_key, step_key, action_key = jax.random.split(key, 3)
        keys = jax.random.split(step_key, shape)
        actions = uniform_action(space, draw_noise(action_key, space, shape), None)[0]
        states = jax.vmap(env.reset)(jax.random.split(start_key, shape[1]))[1]
        with quickly():
            envs = side_by_side(env, jnp.arange(shape[1]), 0.0)
        drawn = envs.draw(keys)

        def step(states, inputs):
            key, drawn, action = inputs
            action = jax.vmap(space.to_env)(action)
            plain = jax.vmap(env.step)(key, states, action)
            return plain.state, (envs.step(drawn, states, action), plain)

        return jax.lax.scan(step, states, (keys, drawn, actions))[1]

    return as_for_cuda(roll_out)(KEY)


def test_a_write_that_computes_from_the_old_value_is_kept():
    def step(key, state, action, params):
        state = state.at[action].apply(lambda value: 2 * value)
        return state, state, state.sum(), False

    env = rl.env_from_functions(lambda *_: (jnp.ones(3), jnp.ones(3)), step, Discrete(3))
    found, plain = rollout_and_plain_steps(env, (3, 2))
    assert plain.reward[0].tolist() == [4, 4]
    assert_same(found, plain)


@pytest.mark.backends
@pytest.mark.parametrize("name", IDS)
def test_every_environment_steps_the_same(name):
    limited = rl.make_env(name).task.max_steps is not None
    found, plain = rollout_and_plain_steps(
        rl.make_env(name, **{"max_steps_in_episode": 9} if limited else {})
    )
    jax.tree.map(assert_close, found, plain)


@pytest.mark.backends
@pytest.mark.parametrize("name", AGENTS)
def test_every_agent_trains_on_both_backends_as_its_plain_program_does(name):
    env = rl.make_env("Reacher-misc" if name in CONTINUOUS_ONLY else "Catch-bsuite")
    env = rl.envs.time_limit(env, 7)
    # One conjugate-gradient step, as more of them amplify rounding.
    agent = small(name, **{"cg_iterations": 1} if name == "trpo" else {})

    def trained(key):
        run = rl.train(key, agent, env, 160, log_points=1)
        return run.params, run.means["episode_return"]

    with rl.plain_programs():
        expected, plain_returns = jax.jit(trained)(KEY)
    moved = distance(rl.init(KEY, agent, env, 160).params, expected)
    for found, returns in (as_for_cuda(trained)(KEY), jax.jit(trained)(KEY)):
        assert_close(returns, plain_returns, rtol=1e-3)
        assert distance(found, expected) < 0.01 * moved


INDICES = {
    "traced": lambda i, size: i,
    "unsigned": lambda i, size: i.astype(jnp.uint8),
    "narrow": lambda i, size: i.astype(jnp.int8),
    "fixed": lambda i, size: size - 1,
    "negative": lambda i, size: -1,
    "all": lambda i, size: slice(None),
    "part": lambda i, size: slice(1, None),
    "reversed": lambda i, size: slice(None, None, -1),
    "one": lambda i, size: i[None],
    "several": lambda i, size: jnp.stack([i, i + 1]),
    "mask": lambda i, size: np.arange(size) == 1,
}
WRITES = ["set", "set", "set", "add", "subtract", "multiply", "min", "max", "power", "apply"]
MODES = [None, "drop", "fill", "clip"]


@st.composite
def writes(draw):
    shape = draw(st.lists(st.integers(2, 4), min_size=1, max_size=3))
    kinds = st.sampled_from(["traced"] * 8 + [*INDICES])
    forms = draw(st.lists(kinds, min_size=1, max_size=len(shape)))
    at_end, new_axis, whole, wraps = (draw(st.booleans()) for _ in range(4))
    method, mode = draw(st.sampled_from(WRITES)), draw(st.sampled_from(MODES))
    dtype = draw(st.sampled_from(["float32", "int32", "uint8", "bfloat16"]))

    def write(at):
        x = jnp.arange(1, 1 + np.prod(shape)).reshape(shape).astype(dtype)
        sizes = shape[-len(forms) :] if at_end else shape
        index = [INDICES[form](at[k], sizes[k]) for k, form in enumerate(forms)]
        index = (*[...] * at_end, *index, *[None] * new_axis)
        value = (lambda old: 2 * old + 1) if method == "apply" else x[index] // 2 if whole else 2
        return getattr(x.at[index], method)(value, mode=mode, wrap_negative_indices=wraps)

    write.__qualname__ = f"{dtype}{shape}.at[{forms}].{method}({mode}, {at_end, new_axis, wraps})"
    return write, "several" in forms and mode == "clip"


@pytest.mark.backends
@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(st.lists(writes(), min_size=5, max_size=5))
def test_any_form_of_indexing_writes_the_same(drawn):
    functions = [write for write, in_any_order in drawn if not in_any_order]
    at = np.int32(np.random.default_rng(0).integers(-6, 6, (200, 3)))

    def both(at):
        return [(with_fused_writes(write)(at), write(at)) for write in functions]

    for write, pair in zip(functions, as_for_cuda(jax.vmap(both))(at), strict=True):
        np.testing.assert_array_equal(*pair, err_msg=write.__qualname__)


random = jax.random
DRAWS = [
    lambda key, x: random.uniform(key, (2,), minval=x),
    lambda key, x: random.normal(key, dtype=jnp.bfloat16),
    lambda key, x: random.bits(key, (3,), jnp.uint8),
    lambda key, x: random.randint(key, (), 0, 9 + x.astype(int)),
    lambda key, x: random.bernoulli(key, 0.5, (4,)),
    lambda key, x: random.categorical(key, jnp.stack([x, -x, 0 * x])),
    lambda key, x: random.choice(key, 5, (2,), replace=False) * jnp.arange(2),
    lambda key, x: random.choice(key, 3, p=jnp.array([0.2, 0.3, 0.5])),
    lambda key, x: random.permutation(key, 5)[0],
    lambda key, x: random.truncated_normal(key, -1, 1),
    lambda key, x: random.gamma(key, 1 + x**2),
    lambda key, x: random.poisson(key, 2.0),
    lambda key, x: random.exponential(key) + random.rademacher(key),
]
KEYS = [
    lambda key, x: key,
    lambda key, x: random.split(key, 3)[1],
    lambda key, x: random.split(key, (2, 2)).T[1, 0],
    lambda key, x: random.split(key, 2)[(x > 0).astype(int)],
    lambda key, x: random.fold_in(key, 7),
    lambda key, x: random.fold_in(key, (9 * x**2).astype(int)),
    lambda key, x: random.key_data(key),
    lambda key, x: random.wrap_key_data(random.key_data(key) + jnp.uint32(1)),
    lambda key, x: random.key(random.bits(key)),
    lambda key, x: random.clone(key),
]
PLACES = [
    lambda f: f,
    jax.jit,
    jax.checkpoint,
    lambda f: lambda key, x: jax.lax.cond(x > 0, f, lambda key, x: -f(key, -x), key, x),
    lambda f: lambda key, x: jax.lax.switch((3 * x).astype(int), [f, lambda *_: x, f], key, x),
    lambda f: lambda key, x: jax.lax.fori_loop(0, 2, lambda i, x: jnp.sin(f(key, x)), x),
    lambda f: lambda key, x: jax.vmap(f, (0, None))(random.split(key, 2), x).sum(),
]


@pytest.mark.backends
@pytest.mark.parametrize("draw", range(len(DRAWS)))
@settings(derandomize=True, deadline=None, max_examples=4, database=None)
@given(data=st.data())
def test_any_form_of_drawing_gives_the_same_numbers_when_drawn_ahead(draw, data):
    derive = data.draw(st.sampled_from(KEYS))
    outer, inner = (data.draw(st.sampled_from(PLACES)) for _ in range(2))
    function = outer(inner(lambda key, x: DRAWS[draw](derive(key, x), x).astype("float32").sum()))
    keys, xs = random.split(KEY, 32), jnp.linspace(-1, 1, 32)
    draws = Draws(function, keys[0], xs[0])

    def both(keys, xs):
        ahead = jax.vmap(draws.finish)(jax.vmap(draws.draw)(keys), keys, xs)
        return ahead, jax.vmap(function)(keys, xs)

    assert_close(*as_for_cuda(both)(keys, xs))
