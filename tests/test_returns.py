"""Every estimator against its definition, written as forward sums in plain Python."""

import functools
import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from purerl import returns
from purerl._speed import quickly
from purerl._speed.arithmetic import by_doubling
from purerl.errors import UsageError

assert_close = functools.partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-4, equal_nan=False)

STEPS, ENVS = 11, 24
REAL_INPUTS = ("reward", "value", "next_value", "ratio")


def random_rollout(seed, steps=STEPS):
    """From environments that never end an episode to those that end most steps."""
    rng = np.random.default_rng(seed)
    shape = (steps, ENVS)
    data = {name: rng.normal(size=shape).astype(np.float32) for name in REAL_INPUTS}
    data["ratio"] = np.exp(0.5 * data["ratio"])
    for flag in ("terminated", "truncated"):
        data[flag] = rng.random(shape) < np.linspace(0, 0.8, ENVS) ** 2
    return data


def call(function, data, **settings):
    """Give a function those of the arrays and settings that it asks for."""
    known = {**data, **settings, "q": data["value"]}
    if function is returns.discounted_returns:
        known["ended"] = jnp.logical_or(data["terminated"], data["truncated"])
    asked = inspect.signature(function).parameters
    return function(**{name: known[name] for name in asked if name in known})


class Reference:
    """The definitions, for one environment."""

    def __init__(self, data, gamma, gae_lambda, max_ratio):
        self.reward, self.value = data["reward"], data["value"]
        self.next_value = np.where(data["terminated"], 0, data["next_value"])
        self.ended = data["terminated"] | data["truncated"]
        self.rho = np.minimum(data["ratio"], max_ratio)
        self.gamma, self.gae_lambda = gamma, gae_lambda

    def rest_of_episode(self, t):
        last = t
        while last < len(self.reward) - 1 and not self.ended[last]:
            last += 1
        return range(t, last + 1)

    def discounted_returns(self, t):
        return sum(self.gamma ** (k - t) * self.reward[k] for k in self.rest_of_episode(t))

    def td_errors(self, t):
        return self.reward[t] + self.gamma * self.next_value[t] - self.value[t]

    def n_step_returns(self, t, n=3):
        steps = self.rest_of_episode(t)[:n]
        rewards = sum(self.gamma ** (k - t) * self.reward[k] for k in steps)
        return rewards + self.gamma ** len(steps) * self.next_value[steps[-1]]

    def lambda_returns(self, t):
        longest, decay = len(self.rest_of_episode(t)), self.gae_lambda
        shorter = sum(decay ** (n - 1) * self.n_step_returns(t, n) for n in range(1, longest))
        return (1 - decay) * shorter + decay ** (longest - 1) * self.n_step_returns(t, longest)

    def gae(self, t):
        decay = self.gamma * self.gae_lambda
        return sum(decay ** (k - t) * self.td_errors(k) for k in self.rest_of_episode(t))

    def vtrace_target(self, t):
        return self.value[t] + sum(
            np.prod(self.gamma * self.gae_lambda * self.rho[t:k]) * self.rho[k] * self.td_errors(k)
            for k in self.rest_of_episode(t)
        )

    def vtrace(self, t):
        advantage = self.td_errors(t)
        if t + 1 in self.rest_of_episode(t):
            correction = self.vtrace_target(t + 1) - self.value[t + 1]
            advantage += self.gamma * self.gae_lambda * correction
        return advantage, self.vtrace_target(t)

    def retrace(self, t):
        bootstrap = self.next_value[t]
        if t + 1 in self.rest_of_episode(t):
            bootstrap += self.rho[t + 1] * (self.retrace(t + 1) - self.value[t + 1])
        return self.reward[t] + self.gamma * bootstrap


def reference(name, data, gamma, gae_lambda=1.0, max_ratio=1.0, **options):
    """[time, env], or [output, time, env] for an estimator with several."""
    steps, envs = data["reward"].shape
    columns = []
    for env in range(envs):
        one = Reference({k: x[:, env] for k, x in data.items()}, gamma, gae_lambda, max_ratio)
        columns.append([getattr(one, name)(t, **options) for t in range(steps)])
    return np.array(columns).T


RECURRENCES = ["discounted_returns", "lambda_returns", "gae", "vtrace", "retrace"]
SETTINGS = {"gamma": 0.9, "gae_lambda": 0.7, "max_ratio": 1.5}
CASES = [(name, variant) for name in RECURRENCES for variant in ("cpu", "accelerator")]
CASES += [("td_errors", "cpu"), ("n_step_returns", "cpu")]


@pytest.fixture(scope="module", params=CASES, ids="-".join)
def estimator(request):
    """An estimator's name, and the estimator compiled with one backend's recurrence."""
    name, variant = request.param

    @jax.jit
    def compiled(data, settings):
        with pytest.MonkeyPatch.context() as patch:
            if variant == "accelerator":
                patch.setattr(returns, "_step_backwards", by_doubling)
            return jnp.asarray(call(getattr(returns, name), data, n=3, **settings))

    return name, compiled


def test_estimator_matches_its_definition(estimator):
    name, compiled = estimator
    corners = [(0.9, 0.7, 1.5), (1.0, 1.0, np.inf), (0.0, 0.5, 1.0), (0.99, 0.0, 0.5)]
    for seed, corner in enumerate(corners):
        data, settings = random_rollout(seed), dict(zip(SETTINGS, corner, strict=True))
        assert_close(compiled(data, settings), reference(name, data, **settings))


def two_episodes(second):
    """Each env ends an episode at step 4, in one of the three ways. `second` fills the rest."""
    data = random_rollout(0)
    data["terminated"][4] = np.arange(ENVS) % 3 != 0
    data["truncated"][4] = np.arange(ENVS) % 3 != 1
    if second is not None:
        for name in REAL_INPUTS:
            data[name][5:] = second
    return data


@pytest.mark.parametrize("second", [7.0, np.nan, np.inf])
def test_a_later_episode_changes_nothing_in_an_earlier_one(estimator, second):
    _, compiled = estimator
    plain, changed = (compiled(two_episodes(x), SETTINGS) for x in (None, second))
    assert np.isfinite(plain).all()
    assert not np.array_equal(plain, changed)
    np.testing.assert_array_equal(np.asarray(changed)[..., :5, :], np.asarray(plain)[..., :5, :])


def test_the_value_of_a_terminal_state_is_never_read(estimator):
    _, compiled = estimator
    data = random_rollout(0)
    spoilt = data | {"next_value": np.where(data["terminated"], np.nan, data["next_value"])}
    assert_close(compiled(spoilt, SETTINGS), compiled(data, SETTINGS))


def test_gradients_match_finite_differences_and_stay_in_their_episode(estimator):
    name, compiled = estimator

    @jax.jit
    def gradients(data):
        def first_episode(real, settings):
            return compiled(data | real, settings)[..., :5, :].sum()

        return jax.grad(first_episode, (0, 1))({k: data[k] for k in REAL_INPUTS}, SETTINGS)

    data = two_episodes(None)
    by_input, by_setting = gradients(data)
    after_nan, _ = gradients(two_episodes(np.nan))
    for key in REAL_INPUTS:
        assert_close(np.asarray(after_nan[key])[:5], np.asarray(by_input[key])[:5])

    rng = np.random.default_rng(1)
    moving = ["value"] if name == "td_errors" else [*REAL_INPUTS, *SETTINGS]
    start = {k: np.asarray((data | SETTINGS)[k], np.float64) for k in (*REAL_INPUTS, *SETTINGS)}
    direction = {k: rng.normal(size=x.shape) * (k in moving) for k, x in start.items()}

    def total(distance):
        point = data | {k: x + distance * direction[k] for k, x in start.items()}
        settings = {k: point.pop(k) for k in SETTINGS}
        return reference(name, point, **settings)[..., :5, :].sum()

    slope = sum((np.asarray(g) * direction[k]).sum() for k, g in (by_input | by_setting).items())
    assert_close(slope, (total(1e-7) - total(-1e-7)) / 2e-7)


@pytest.mark.parametrize("name", [*RECURRENCES, "td_errors", "n_step_returns"])
def test_vmap_over_environments_and_settings(name):
    data = {k: x[:, :3] for k, x in random_rollout(0).items()}
    gammas = np.array([0.5, 0.9], np.float32)

    def one(data, gamma):
        return jnp.asarray(call(getattr(returns, name), data, n=3, **SETTINGS | {"gamma": gamma}))

    over_envs = jax.vmap(one, (1, None), -1)
    assert_close(
        jax.jit(jax.vmap(over_envs, (None, 0)))(data, gammas),
        [reference(name, data, **SETTINGS | {"gamma": gamma}) for gamma in gammas],
    )


@pytest.mark.parametrize("solve", [returns._step_backwards, by_doubling])
@pytest.mark.parametrize("steps", [1, 2, 3, 8, 9, 37])
def test_backward_recurrence_at_any_length(solve, steps):
    data = random_rollout(steps, steps)
    term, factor, stops = data["reward"], 1 + 0.05 * data["value"], data["terminated"]
    expected = np.zeros((steps + 1, ENVS))
    for t in reversed(range(steps)):
        expected[t] = term[t] + factor[t] * expected[t + 1] * ~stops[t]
    assert_close(jax.jit(solve)(term, factor, stops), expected[:-1])


@pytest.mark.parametrize(("platform", "loops"), [("cpu", True), ("cuda", False), ("tpu", False)])
def test_only_the_cpu_loops_over_time(platform, loops):
    with quickly():
        traced = jax.jit(lambda data: call(returns.gae, data)).trace(random_rollout(0))
    assert ("stablehlo.while" in traced.lower(lowering_platforms=(platform,)).as_text()) == loops


@pytest.mark.parametrize("n", [1, np.int64(2), STEPS - 1, STEPS, 100])
def test_n_step_returns_for_any_n(n):
    data = random_rollout(0)
    result = jax.jit(lambda data: call(returns.n_step_returns, data, gamma=0.9, n=n))(data)
    assert_close(result, reference("n_step_returns", data, 0.9, n=n))


@pytest.mark.parametrize("n", [0, -1, 2.5])
def test_n_must_be_a_positive_whole_number(n):
    with pytest.raises(UsageError, match=f"n must be .* got {n}"):
        call(returns.n_step_returns, random_rollout(0), gamma=0.9, n=n)


@pytest.mark.parametrize(("terminated", "target"), [(False, 10), (True, 1)])
def test_truncation_bootstraps_from_the_final_observation(terminated, target):
    data = {
        "reward": np.array([1.0, 0.0]),
        "value": np.array([2.0, 100.0]),
        "next_value": np.array([10.0, 100.0]),
        "terminated": np.array([terminated, False]),
        "truncated": np.array([True, False]),
        "ratio": np.ones(2),
    }

    def first(function):
        return np.asarray(call(function, data, gamma=0.9, gae_lambda=0.95, n=2))[..., 0]

    for function in (returns.n_step_returns, returns.lambda_returns, returns.retrace):
        assert_close(first(function), target)
    for function in (returns.td_errors, returns.gae):
        assert_close(first(function), target - 2)
    assert_close(first(returns.vtrace), [target - 2, target])


def test_gae_across_a_termination_from_lists_of_integers():
    advantage = returns.gae([1, 4, 2], [0, 0, 0], [0, 0, 8], [0, 1, 0], [0, 0, 0], 0.5, 1)
    assert_close(advantage, [3, 4, 6])


@pytest.mark.parametrize("steps", [3, 4])
@pytest.mark.parametrize(
    ("ending", "expected"), [(None, 2.75), ("truncated", 3.5), ("terminated", 1.5)]
)
def test_three_step_return(steps, ending, expected):
    flags = {k: (np.arange(steps) == 1) & (k == ending) for k in ("terminated", "truncated")}
    result = returns.n_step_returns(np.ones(steps), np.full(steps, 8.0), **flags, gamma=0.5, n=3)
    assert_close(result[0], expected)


@pytest.mark.parametrize(
    ("options", "on_next_value"), [({}, 0), ({"stop_target_gradients": False}, 9)]
)
def test_td_error_trains_only_the_value_unless_asked(options, on_next_value):
    def loss(value, next_value):
        return 0.5 * returns.td_errors(1.0, value, next_value, False, 0.9, **options) ** 2

    assert_close(jax.grad(loss, (0, 1))(0.0, 10.0), [-10, on_next_value])


def test_vtrace_with_ratios_of_one_is_the_lambda_return():
    data = random_rollout(0) | {"ratio": np.ones((STEPS, ENVS))}
    goes_on = ~(data["terminated"] | data["truncated"])[:-1]
    data["next_value"][:-1][goes_on] = data["value"][1:][goes_on]
    _, target = jax.jit(lambda data: call(returns.vtrace, data, **SETTINGS))(data)
    assert_close(target, reference("lambda_returns", data, **SETTINGS))


@pytest.mark.parametrize("name", RECURRENCES)
def test_a_rollout_of_one_step(name):
    data = random_rollout(0, steps=1)
    result = jax.jit(lambda data: call(getattr(returns, name), data, **SETTINGS))(data)
    assert_close(result, reference(name, data, **SETTINGS))


def test_importance_ratios():
    new, old = np.random.default_rng(0).uniform(0.01, 1, (2, 64))
    assert_close(returns.importance_ratios(np.log(new), np.log(old)), new / old)
    assert_close(returns.importance_ratios(np.log(new), np.log(old), 2), np.minimum(new / old, 2))


@pytest.mark.parametrize(("behavior_log_prob", "slope"), [(-200.0, 0), (-1.0, 1)])
def test_slope_of_a_ratio_far_over_and_just_at_its_bound(behavior_log_prob, slope):
    ratio_and_slope = jax.value_and_grad(returns.importance_ratios)(-1.0, behavior_log_prob, 1.0)
    assert_close(ratio_and_slope, (1, slope))


@pytest.mark.parametrize("name", [*RECURRENCES, "td_errors", "n_step_returns", "importance_ratios"])
def test_a_column_among_vectors_is_an_error_that_names_both_shapes(name):
    function = getattr(returns, name)
    parameters = inspect.signature(function).parameters
    arrays = [k for k, p in parameters.items() if p.annotation is jax.Array]
    settings = {k: x for k, x in (SETTINGS | {"n": 2}).items() if k in parameters}
    assert len(arrays) >= 2
    for odd in arrays:
        inputs = {k: np.ones((4, 1) if k == odd else 4) for k in arrays}
        with pytest.raises(AssertionError, match=r"(?s)(?=.*\(4, 1\))(?=.*\(4,\))"):
            function(**inputs, **settings)
