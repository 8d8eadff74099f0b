"""Every distribution against sums and integrals in NumPy, and against its own samples."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from purerl.distributions import (
    Categorical,
    Gaussian,
    MultiCategorical,
    SquashedGaussian,
    epsilon_greedy,
    mask_logits,
    pick,
)

assert_close = functools.partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-5, equal_nan=False)

DRAWS = 20_000
SHIFT, SCALE = np.array([10.0, -1.0]), np.array([3.0, 0.25])


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)


def density(x, mean, std):
    return np.exp(-((x - mean) ** 2) / (2 * std**2)) / np.sqrt(2 * np.pi * std**2)


def expectation(function, mean, std):
    """E[function(u)] for u ~ N(mean, std), summed over the last axis."""
    z = np.linspace(-9, 9, 4001)[:, None, None]
    return np.trapezoid(density(z, 0, 1) * function(mean + std * z), z, axis=0).sum(-1)


def random_gaussian(seed):
    rng = np.random.default_rng(seed)
    return rng.uniform(-1, 1, (16, 2)), rng.uniform(0.5, 1.2, (16, 2))


@jax.jit
def draw(distribution):
    return jax.vmap(distribution.sample)(jax.random.split(jax.random.key(0), DRAWS))


@jax.jit
def describe(p, q, action):
    return {"log_prob": p.log_prob(action), "entropy": p.entropy(), "kl": p.kl(q), "mode": p.mode()}


def assert_frequency(happened, probability):
    standard_error = np.sqrt(probability * (1 - probability) / DRAWS)
    assert (np.abs(np.mean(happened, 0) - probability) <= 5 * standard_error).all()


def test_pick():
    rng = np.random.default_rng(0)
    table, action = rng.normal(size=(2, 5, 3)), rng.integers(3, size=(2, 5))
    assert_close(pick(table, action), np.take_along_axis(table, action[..., None], -1)[..., 0])
    assert pick(jnp.array([np.nan, 2.0, -np.inf]), 1) == 2


def test_categorical_matches_its_sums():
    rng = np.random.default_rng(0)
    logits, action = 3 * rng.normal(size=(2, 16, 5)), rng.integers(5, size=16)
    p, q = softmax(logits)
    result = describe(*map(Categorical, logits), action)
    assert_close(result["log_prob"], np.log(p[np.arange(16), action]))
    assert_close(result["entropy"], -(p * np.log(p)).sum(-1))
    assert_close(result["kl"], (p * np.log(p / q)).sum(-1))
    assert_close(result["mode"], p.argmax(-1))


def test_categorical_score_function():
    logits = np.random.default_rng(0).normal(size=(5, 5))
    score = jax.grad(lambda logits, action: Categorical(logits).log_prob(action))
    assert_close(jax.jit(jax.vmap(score))(logits, np.arange(5)), np.eye(5) - softmax(logits))


def test_categorical_draws_each_action_as_often_as_it_should():
    logits = np.random.default_rng(0).normal(size=(2, 3))
    actions = draw(Categorical(logits))
    assert actions.dtype == jnp.int32
    assert_frequency(np.eye(3)[actions], softmax(logits))


@pytest.mark.parametrize(
    "rule_out",
    [
        lambda logits: mask_logits(logits, jnp.array([True, True, False])),
        lambda logits: logits + jnp.array([0, 0, -jnp.inf]),
    ],
    ids=["mask", "minus infinity"],
)
def test_an_action_that_is_ruled_out(rule_out):
    logits = jnp.array([0.0, 0.0, 5.0])

    def summary(logits):
        p = Categorical(rule_out(logits))
        return jnp.stack([p.entropy(), p.kl(p), p.log_prob(0)])

    assert_close(jax.jit(summary)(logits), [np.log(2), 0, -np.log(2)])
    assert_close(jax.jit(jax.jacrev(summary))(logits), [[0, 0, 0], [0, 0, 0], [0.5, -0.5, 0]])
    assert_frequency(np.eye(3)[draw(Categorical(rule_out(logits)))], np.array([0.5, 0.5, 0]))
    assert Categorical(rule_out(logits)).mode() == 0


@pytest.mark.parametrize(
    "logits", [[50, -50], [1e4, -1e4], [-np.inf, -np.inf]], ids=["far", "very far", "no action"]
)
def test_extreme_logits_keep_values_and_gradients_finite(logits):
    def total(logits):
        p, q = Categorical(logits), Categorical(logits[::-1])
        return p.entropy() + p.kl(q) + p.log_prob(1)

    value, slope = jax.jit(jax.value_and_grad(total))(np.array(logits, np.float32))
    assert np.isfinite([value, *slope]).all()


@pytest.mark.parametrize("epsilon", [0.0, 0.3, 1.0, np.array([0.0, 0.3, 1.0])], ids=str)
@pytest.mark.parametrize("mask", [None, np.array([[1, 1, 1], [0, 1, 1], [0, 0, 1]], bool)])
def test_epsilon_greedy(epsilon, mask):
    q = np.array([[1.0, 3.0, 2.0], [5.0, -2.0, -1.0], [4.0, 4.0, 0.0]])
    allowed = np.ones((3, 3), bool) if mask is None else mask
    best = np.where(allowed, q, -np.inf).argmax(-1)
    explores = np.reshape(epsilon, (-1, 1))
    expected = explores * allowed / allowed.sum(-1, keepdims=True)
    expected = expected + (1 - explores) * np.eye(3)[best]
    policy = jax.jit(epsilon_greedy)(q, epsilon, mask)
    assert_close(policy.probs, expected)
    assert_close(policy.mode(), best)


def test_multi_categorical_is_the_product_of_its_choices():
    logits = np.random.default_rng(0).normal(size=(2, 2, 3))
    actions = np.array(list(itertools.product(range(3), repeat=2)))
    p, q = (np.outer(*softmax(x)).ravel() for x in logits)
    result = jax.vmap(describe, (None, None, 0))(*map(MultiCategorical, logits), actions)
    assert_close(result["log_prob"], np.log(p))
    assert_close(result["entropy"], -(p * np.log(p)).sum())
    assert_close(result["kl"], (p * np.log(p / q)).sum())
    assert_close(result["mode"][0], actions[p.argmax()])
    assert_frequency((np.asarray(draw(MultiCategorical(logits[0])))[:, None] == actions).all(-1), p)


@pytest.mark.parametrize("kind", [Categorical, MultiCategorical])
def test_given_noise_decides_the_choice(kind):
    noise = np.array([[0.0, 0.5, 0.0], [0.0, 0.0, 2.0]])
    assert_close(kind(np.array([[1.0, 0.0, 0.0]] * 2)).sample_with(noise), [0, 2])


def test_gaussian_matches_its_integrals():
    p, q = random_gaussian(0), random_gaussian(1)
    action = q[0]
    result = describe(Gaussian(*p), Gaussian(*q), action)
    assert_close(result["log_prob"], np.log(density(action, *p)).sum(-1))
    assert_close(result["entropy"], expectation(lambda u: -np.log(density(u, *p)), *p))
    assert_close(result["kl"], expectation(lambda u: np.log(density(u, *p) / density(u, *q)), *p))
    assert_close(result["mode"], p[0])


def test_squashed_gaussian_matches_its_change_of_variables():
    p, q = random_gaussian(0), random_gaussian(1)

    def log_density(u, gaussian):
        return np.log(density(u, *gaussian) * np.cosh(u) ** 2 / SCALE)

    u = 2 * q[0]
    squashed = [SquashedGaussian(*x, SHIFT, SCALE) for x in (p, q)]
    result = describe(*squashed, SHIFT + SCALE * np.tanh(u))
    assert_close(result["log_prob"], log_density(u, p).sum(-1))
    assert_close(result["entropy"], expectation(lambda u: -log_density(u, p), *p))
    assert_close(result["kl"], expectation(lambda u: log_density(u, p) - log_density(u, q), *p))
    assert_close(result["mode"], SHIFT + SCALE * np.tanh(p[0]))
    noise = (u - p[0]) / p[1]
    assert_close(squashed[0].log_prob_with(noise), log_density(u, p).sum(-1))


@pytest.mark.parametrize("std", [1e-3, 2.0, np.exp(2)])
def test_squashed_entropy_is_accurate_from_narrow_to_wide(std):
    mean = np.linspace(-6, 6, 49)[:, None]
    expected = expectation(lambda u: -np.log(density(u, mean, std) * np.cosh(u) ** 2), mean, std)
    entropy = jax.jit(SquashedGaussian.entropy)(SquashedGaussian(mean, np.full_like(mean, std)))
    assert_close(entropy, expected, rtol=0, atol=0.02)


@pytest.mark.parametrize(
    ("kind", "squash"),
    [(Gaussian, lambda u: u), (SquashedGaussian, np.tanh)],
    ids=["plain", "tanh"],
)
def test_rescaled_samples_are_independent_and_have_the_right_quantiles(kind, squash):
    mean, std = np.array([0.5, -1.0]), np.array([1.0, 0.3])
    distribution = kind(mean, std).rescaled(1.0, 2.0).rescaled(SHIFT, SCALE)
    actions = np.asarray(draw(distribution))

    def quantile(z):
        return SHIFT + SCALE * (1 + 2 * squash(mean + z * std))

    assert_frequency(actions < quantile(0), 0.5)
    assert_frequency(actions < quantile(1), 0.841345)
    assert_frequency((actions < quantile(0)).all(-1), 0.25)
    assert_close(distribution.sample_with(np.ones(2)), quantile(1))


def test_gradients_flow_through_a_sample():
    mean, std = random_gaussian(0)
    noise, _ = random_gaussian(1)
    slope = jax.jit(jax.grad(lambda p: p.sample_with(noise).sum()))
    plain, squashed = slope(Gaussian(mean, std)), slope(SquashedGaussian(mean, std, SHIFT, SCALE))
    assert_close(plain.mean, 1)
    assert_close(plain.std, noise)
    through_tanh = SCALE / np.cosh(mean + std * noise) ** 2
    assert_close(squashed.mean, through_tanh)
    assert_close(squashed.std, through_tanh * noise)


def test_a_squashed_action_at_its_bound_has_a_finite_log_probability():
    p = SquashedGaussian(np.zeros(2), np.ones(2), SHIFT, SCALE)
    log_prob = jax.jit(jax.value_and_grad(SquashedGaussian.log_prob, (0, 1)))
    for action in (SHIFT - SCALE, SHIFT + SCALE):
        assert all(np.isfinite(x).all() for x in jax.tree.leaves(log_prob(p, action)))


def test_log_probability_from_noise_is_right_where_tanh_rounds_to_one():
    def log_prob(mean):
        return SquashedGaussian(mean, jnp.ones(2)).log_prob_with(jnp.zeros(2))

    mean = np.array([30.0, -60.0])
    value, slope = jax.jit(jax.value_and_grad(log_prob))(mean)
    assert_close(value, np.log(density(0, 0, 1) * np.cosh(mean) ** 2).sum())
    assert_close(slope, [2, -2])


WIDE, COLUMN = np.ones((4, 2)), np.ones((4, 1))
MISTAKES = {
    "categorical action": lambda: Categorical(WIDE).log_prob(COLUMN.astype(int)),
    "categorical noise": lambda: Categorical(WIDE).sample_with(COLUMN),
    "categorical kl": lambda: Categorical(WIDE).kl(Categorical(COLUMN)),
    "mask": lambda: mask_logits(WIDE, COLUMN.astype(bool)),
    "epsilon": lambda: epsilon_greedy(WIDE, COLUMN),
    "gaussian action": lambda: Gaussian(WIDE, WIDE).log_prob(COLUMN),
    "gaussian noise": lambda: Gaussian(WIDE, WIDE).sample_with(COLUMN),
    "gaussian entropy": lambda: Gaussian(WIDE, COLUMN).entropy(),
    "gaussian kl": lambda: Gaussian(WIDE, WIDE).kl(Gaussian(COLUMN, COLUMN)),
    "squashed action": lambda: SquashedGaussian(WIDE, WIDE, SHIFT, SCALE).log_prob(COLUMN),
    "squashed noise": lambda: SquashedGaussian(WIDE, WIDE).log_prob_with(COLUMN),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_shape_that_would_broadcast_is_an_error_that_names_it(mistake):
    with pytest.raises(AssertionError, match=r"\(4, 1"):
        MISTAKES[mistake]()
