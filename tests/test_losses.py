"""Every loss and its gradient against its equation, one sample at a time."""

import functools
import inspect

import jax
import numpy as np
import pytest

from purerl import losses

assert_close = functools.partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-5, equal_nan=False)

SAMPLES = 256


def clamp(x, low, high):
    return min(max(x, low), high)


EQUATIONS = {
    "policy_gradient": lambda log_prob, advantage: -log_prob * advantage,
    "surrogate": lambda ratio, advantage: -ratio * advantage,
    "clipped_surrogate": lambda ratio, advantage, clip: (
        -min(ratio * advantage, clamp(ratio, 1 - clip, 1 + clip) * advantage)
    ),
    "kl_penalty": lambda kl, beta: beta * kl,
    "value": lambda value, target: (value - target) ** 2 / 2,
    "clipped_value": lambda new_value, old_value, target, clip: max(
        (new_value - target) ** 2 / 2,
        (old_value + clamp(new_value - old_value, -clip, clip) - target) ** 2 / 2,
    ),
    "entropy": lambda entropy: -entropy,
    "deterministic_policy": lambda q: -q,
    "temperature": lambda log_temperature, entropy, target_entropy: (
        log_temperature * (entropy - target_entropy)
    ),
}
TARGETS = {"advantage", "target", "old_value"}
WITH_TARGETS = [k for k, f in EQUATIONS.items() if TARGETS & set(inspect.signature(f).parameters)]


def random_inputs(name):
    rng = np.random.default_rng(0)
    positive = {"ratio": (0.3, 2), "clip": (0.05, 0.5), "kl": (0, 1), "beta": (0, 3)}
    return {
        key: rng.uniform(*positive.get(key, (-2, 2)), SAMPLES).astype(np.float32)
        for key in inspect.signature(EQUATIONS[name]).parameters
    }


def by_equation(name, inputs):
    samples = [{k: float(x[i]) for k, x in inputs.items()} for i in range(SAMPLES)]
    return np.array([EQUATIONS[name](**sample) for sample in samples])


def slope_by_equation(name, inputs, key):
    above, below = (inputs | {key: inputs[key].astype(float) + h} for h in (1e-7, -1e-7))
    return (by_equation(name, above) - by_equation(name, below)) / 2e-7


def slopes(name, inputs, **options):
    return jax.jit(jax.vmap(jax.grad(lambda x: getattr(losses, name)(**x, **options))))(inputs)


@pytest.mark.parametrize("name", EQUATIONS)
def test_loss_matches_its_equation(name):
    inputs = random_inputs(name)
    result = jax.jit(getattr(losses, name))(**inputs)
    assert result.shape == (SAMPLES,)
    assert_close(result, by_equation(name, inputs))


@pytest.mark.parametrize("name", EQUATIONS)
def test_gradients_reach_everything_but_the_targets(name):
    inputs = random_inputs(name)
    fixed = {"entropy", "target_entropy"} if name == "temperature" else TARGETS
    for key, slope in slopes(name, inputs).items():
        assert_close(slope, 0 if key in fixed else slope_by_equation(name, inputs, key))


@pytest.mark.parametrize("name", WITH_TARGETS)
def test_meta_gradients_reach_the_targets(name):
    inputs = random_inputs(name)
    for key, slope in slopes(name, inputs, stop_target_gradients=False).items():
        assert_close(slope, slope_by_equation(name, inputs, key))


@pytest.mark.parametrize("advantage", [-2.0, 0.0, 3.0])
@pytest.mark.parametrize("clip", [0.0, 0.2, np.inf])
def test_clipping_keeps_the_whole_gradient_before_the_first_update(advantage, clip):
    assert_close(jax.grad(losses.clipped_surrogate)(1.0, advantage, clip), -advantage)
    assert_close(jax.grad(losses.clipped_value)(1.0, 1.0, 1.0 + advantage, clip), -advantage)


@pytest.mark.parametrize("stop_target_gradients", [True, False])
def test_q_learning_trains_only_the_action_taken(stop_target_gradients):
    rng = np.random.default_rng(0)
    q, action, target = rng.normal(size=(8, 3)), rng.integers(3, size=8), rng.normal(size=8)
    error = q[np.arange(8), action] - target
    taken = np.eye(3)[action]
    q[taken == 0] = np.nan

    def loss(q, target):
        return losses.q_learning(q, action, target, stop_target_gradients)

    assert_close(jax.jit(loss)(q, target), error**2 / 2)
    on_q, on_target = jax.jit(jax.grad(lambda *x: loss(*x).sum(), (0, 1)))(q, target)
    assert_close(on_q, taken * error[:, None])
    assert_close(on_target, 0 if stop_target_gradients else -error)


def test_beta_halves_under_the_band_and_doubles_over_it():
    kl = np.array([0, 0.0066, 0.0067, 0.01, 0.0149, 0.0151, 5])
    expected = [1.5, 1.5, 3, 3, 3, 6, 6]
    assert_close([losses.adapt_kl_weight(3.0, float(x), 0.01) for x in kl], expected)
    over_kl = jax.vmap(losses.adapt_kl_weight, (None, 0, None))
    assert_close(jax.jit(over_kl)(3.0, kl, 0.01), expected)


def test_beta_adapts_to_the_mean_kl_and_refuses_one_per_sample():
    with pytest.raises(AssertionError, match=r"\(4,\)"):
        losses.adapt_kl_weight(1.0, np.ones(4), 0.01)


@pytest.mark.parametrize(
    "name", [k for k in EQUATIONS if k not in ("entropy", "deterministic_policy")]
)
def test_a_column_among_vectors_is_an_error_that_names_both_shapes(name):
    keys = list(random_inputs(name))
    for odd in keys:
        inputs = {key: np.ones((4, 1) if key == odd else 4) for key in keys}
        with pytest.raises(AssertionError, match=r"(?s)(?=.*\(4, 1\))(?=.*\(4,\))"):
            getattr(losses, name)(**inputs)


@pytest.mark.parametrize(("action", "target"), [((4, 1), (4,)), ((4,), (4, 1))])
def test_q_learning_checks_its_shapes(action, target):
    with pytest.raises(AssertionError, match=r"\(4, 1"):
        losses.q_learning(np.ones((4, 3)), np.zeros(action, int), np.ones(target))


@pytest.mark.parametrize("loss", [losses.entropy, losses.deterministic_policy])
def test_integers_are_refused_where_a_gradient_must_flow(loss):
    with pytest.raises(AssertionError, match="int"):
        loss(np.arange(4))
