"""The exact answers against textbook values, slow iteration in NumPy and sampled episodes."""

import dataclasses
import functools
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from purerl import tabular
from purerl.errors import UsageError

assert_close = functools.partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-5, equal_nan=False)

STATES, ACTIONS = 4, 2


def random_tables(episodic, seed=0):
    """Two of the states look alike, and the row of the terminal state is noise to be ignored."""
    rng = np.random.default_rng(seed)
    return {
        "transitions": rng.dirichlet(np.ones(STATES), (STATES, ACTIONS)),
        "rewards": rng.normal(size=(STATES, ACTIONS, STATES)),
        "gamma": 0.8,
        "start": np.array([0.7, 0.0, 0.1, 0.2]),
        "terminal": np.array([False, episodic, False, False]),
        "observations": np.array([0, 1, 2, 0]),
    }


LOGITS = np.random.default_rng(1).normal(size=(3, ACTIONS))


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)


def by_iteration(policy, transitions, rewards, gamma, start, terminal, observations):
    """Each quantity as the limit of its recurrence."""
    policy, alive = policy[observations], ~terminal
    moves = np.einsum("sa,san->sn", policy, transitions)

    def look_ahead(values):
        return (transitions * (rewards + gamma * values)).sum(-1) * alive[:, None]

    values, best, visits, discounted = np.zeros((4, STATES))
    stationary = start
    for _ in range(300):
        values, best = (policy * look_ahead(values)).sum(-1), look_ahead(best).max(-1)
        visits = start + visits @ moves * alive
        discounted = start + gamma * discounted @ moves * alive
        stationary = stationary @ moves * alive + (stationary @ moves @ terminal) * start
    exact = {
        "state_values": values,
        "action_values": look_ahead(values),
        "advantages": look_ahead(values) - values[:, None],
        "optimal_values": best,
        "discounted_distribution": discounted / discounted.sum(),
        "stationary_distribution": stationary,
        "start_value": start @ values,
        "average_value": stationary @ values,
        "average_reward": stationary @ (policy * look_ahead(0)).sum(-1),
    }
    return exact | ({"expected_visits": visits} if terminal.any() else {})


def finite_differences(function, x):
    steps = 1e-6 * np.eye(x.size).reshape(-1, *x.shape)
    return np.reshape([(function(x + h) - function(x - h)) / 2e-6 for h in steps], x.shape)


def going_right(p):
    return jnp.array([[1 - p, p]])


def test_short_corridor():
    corridor = tabular.short_corridor()
    value = jax.jit(
        jax.vmap(jax.value_and_grad(lambda p: tabular.start_value(corridor, going_right(p))))
    )
    p = np.array([0.05, 0.5, 2 - np.sqrt(2), 0.9])
    values, slopes = value(p)
    assert_close(values, -2 * (2 - p) / (p * (1 - p)))
    assert_close(values[:3], [-82.105, -12, -11.656854])
    assert_close(slopes, 4 / p**2 - 2 / (1 - p) ** 2, atol=1e-4)
    assert_close(tabular.optimal_values(corridor), [-3, -2, -1, 0])


def test_gradient_ascent_finds_the_corridors_best_policy():
    corridor = tabular.short_corridor()

    def ascend(_, logits):
        return logits + 0.01 * tabular.gradient(tabular.start_value, corridor, logits)

    logits = jax.lax.fori_loop(0, 300, ascend, jnp.log(going_right(0.05)))
    assert_close(softmax(logits)[0, 1], 2 - np.sqrt(2))


def test_random_walk():
    walk = tabular.random_walk()
    policy = tabular.uniform_policy(walk)
    assert_close(tabular.state_values(walk, policy), np.array([0, 1, 2, 3, 4, 5, 0]) / 6)
    assert_close(tabular.expected_visits(walk, policy), [0, 1, 2, 3, 2, 1, 0])


def test_optimal_values_with_no_discount_do_not_follow_ties_into_a_loop():
    """Every way to the goal is worth 1, and so, but for rounding, is pacing up and down."""
    cells = np.array(list(np.ndindex(8, 8)))
    next_state = (cells[:, None] + [(-1, 0), (0, 1), (1, 0), (0, -1)]).clip(0, 7) @ (8, 1)
    goal = np.arange(64) == 63
    room = tabular.make_mdp(np.eye(64)[next_state], next_state == 63, 1.0, terminal=goal)
    assert_close(tabular.optimal_values(room), ~goal)


def test_zhao_grid():
    optimal = [
        [5.8, 5.6, 6.2, 6.5, 5.8],
        [6.5, 7.2, 8.0, 7.2, 6.5],
        [7.2, 8.0, 10.0, 8.0, 7.2],
        [8.0, 10.0, 10.0, 10.0, 8.0],
        [7.2, 9.0, 10.0, 9.0, 8.1],
    ]
    grid = tabular.zhao_grid()
    assert_close(tabular.optimal_values(grid).reshape(5, 5), optimal, rtol=0, atol=0.05)
    assert_close((grid.transitions * grid.rewards)[0].sum(-1), [-1, 0, 0, -1, 0])


@pytest.mark.parametrize("gamma", [0.5, 0.9])
def test_average_reward_is_one_minus_gamma_times_average_value(gamma):
    policy = np.random.default_rng(0).dirichlet(np.ones(5), 25)
    grid = tabular.zhao_grid(gamma)
    reward, value = (jax.jit(f) for f in (tabular.average_reward, tabular.average_value))
    assert reward(grid, policy) < -0.1
    assert_close(reward(grid, policy), (1 - gamma) * value(grid, policy))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("episodic", [False, True])
def test_every_quantity_matches_iteration(episodic, seed):
    tables, policy = random_tables(episodic, seed), softmax(LOGITS)
    mdp = tabular.make_mdp(**tables)
    for name, expected in by_iteration(policy, **tables).items():
        arguments = (mdp,) if name == "optimal_values" else (mdp, policy)
        assert_close(getattr(tabular, name)(*arguments), expected, err_msg=name)


@pytest.mark.parametrize("name", ["start_value", "average_value", "average_reward"])
def test_gradients_of_the_objectives(name):
    gradient = jax.jit(functools.partial(tabular.gradient, getattr(tabular, name)))
    for tables in (random_tables(False), random_tables(True)):
        expected = finite_differences(
            lambda logits, tables=tables: by_iteration(softmax(logits), **tables)[name], LOGITS
        )
        assert_close(gradient(tabular.make_mdp(**tables), LOGITS), expected)


@pytest.mark.parametrize("episodic", [False, True])
def test_policy_gradient_theorem(episodic):
    tables, policy = random_tables(episodic), softmax(LOGITS)
    mdp = tabular.make_mdp(**tables)
    expected = finite_differences(
        lambda logits: by_iteration(softmax(logits), **tables)["start_value"], LOGITS
    )
    weights = tabular.expected_visits(mdp, policy, discounted=True)
    assert_close(jax.jit(tabular.policy_gradient)(mdp, LOGITS, weights), expected)


def test_gradients_in_the_users_own_parameters():
    corridor = tabular.short_corridor()

    def policy(params):
        return going_right(params["p"])

    visits = tabular.expected_visits(corridor, going_right(0.5))

    @jax.jit
    def both(params):
        of_objective = tabular.gradient(tabular.start_value, corridor, params, policy)
        return of_objective["p"], tabular.policy_gradient(corridor, params, visits, policy)["p"]

    assert_close(both({"p": 0.5}), [8, 8])


def test_optimal_values_can_be_mapped_and_differentiated_over_the_mdp():
    tables, gammas = random_tables(True), np.array([0.3, 0.9])

    def total(gamma):
        return tabular.optimal_values(tabular.make_mdp(**tables | {"gamma": gamma})).sum()

    def iterated(gamma):
        return by_iteration(softmax(LOGITS), **tables | {"gamma": gamma})["optimal_values"].sum()

    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(total)))(gammas)
    assert_close(values, [iterated(gamma) for gamma in gammas])
    assert_close(slopes, [finite_differences(iterated, gamma) for gamma in gammas])


def test_a_periodic_chain_has_a_stationary_distribution():
    ring = tabular.make_mdp(np.eye(4)[[[1, 1], [2, 2], [3, 3], [1, 1]]], np.ones((4, 2)), 1.0)
    assert_close(
        tabular.stationary_distribution(ring, tabular.uniform_policy(ring)), [0, *[1 / 3] * 3]
    )


@pytest.mark.parametrize(
    ("function", "mdp", "policy", "cause"),
    [
        ("state_values", "corridor", [[0, 1]], "never reaches a terminal"),
        ("expected_visits", "islands", [[0.3, 0.7]] * 4, "never reaches a terminal"),
        ("stationary_distribution", "islands", [[0.3, 0.7]] * 4, "no single stationary"),
    ],
)
def test_an_undefined_answer_is_an_error_or_under_jit_nan(function, mdp, policy, cause):
    islands = np.eye(4)[[[0, 1], [1, 0], [2, 3], [3, 2]]]
    mdp = tabular.short_corridor() if mdp == "corridor" else tabular.make_mdp(islands, islands, 0.9)
    with pytest.raises(UsageError, match=cause):
        getattr(tabular, function)(mdp, policy)
    assert np.isnan(jax.jit(getattr(tabular, function))(mdp, np.array(policy))).all()


def sample(env, params, policy, envs, steps):
    """A rollout through gymnax's own `step`, as NumPy arrays [env, time]."""

    def run(key):
        def step(carry, key):
            observation, state = carry
            action_key, step_key = jax.random.split(key)
            action = jax.random.categorical(action_key, jnp.log(policy)[observation])
            *carry, reward, terminated, truncated, _ = env.step(step_key, state, action, params)
            return tuple(carry), (state.index, reward, terminated, truncated)

        reset_key, key = jax.random.split(key)
        return jax.lax.scan(step, env.reset(reset_key, params), jax.random.split(key, steps))[1]

    return jax.device_get(jax.jit(jax.vmap(run))(jax.random.split(jax.random.key(0), envs)))


def assert_mean(samples, expected):
    standard_error = samples.std(0) / np.sqrt(len(samples))
    assert (np.abs(samples.mean(0) - expected) <= 4 * standard_error + 1e-6).all()
    assert (standard_error < 0.02 * np.abs(expected).max()).all()


@pytest.mark.parametrize("name", ["random", "corridor"])
def test_sampled_episodes_agree_with_the_exact_answers(name):
    if name == "random":
        tables = random_tables(True)
        mdp = tabular.make_mdp(**tables | {"rewards": tables["rewards"] + 2})
        policy = softmax(LOGITS)
    else:
        mdp, policy = tabular.short_corridor(), going_right(0.6)
    env, steps = tabular.as_env(mdp), 200
    state, reward, terminated, _ = sample(env, env.default_params, policy, 4000, steps)
    assert terminated.any(1).all()
    first_episode = np.cumsum(terminated, 1) - terminated == 0
    discounted = first_episode * float(mdp.gamma) ** np.arange(steps)
    here = np.eye(mdp.num_states)[state]

    assert_mean((discounted * reward).sum(1), tabular.start_value(mdp, policy))
    assert_mean((first_episode[..., None] * here).sum(1), tabular.expected_visits(mdp, policy))
    assert_mean(here[:, 100:].mean(1), tabular.stationary_distribution(mdp, policy))
    assert_mean(reward[:, 100:].mean(1), tabular.average_reward(mdp, policy))


def test_the_time_limit_truncates_and_the_parameters_are_used():
    grid = tabular.zhao_grid()
    env = tabular.as_env(grid, max_steps_in_episode=3)
    params = env.default_params.replace(start=np.eye(25)[2], rewards=2 * grid.rewards)
    down = np.eye(5)[[2] * 25]
    state, reward, terminated, truncated = sample(env, params, down, 1, 6)
    assert state.tolist() == [[2, 7, 12] * 2]
    assert reward.tolist() == [[-2, -2, 2] * 2]
    assert truncated.tolist() == [[False, False, True] * 2]
    assert not terminated.any()


def test_spaces_hold_observations_and_not_states():
    env = tabular.as_env(tabular.make_mdp(**random_tables(True)))
    params = dataclasses.replace(env.default_params, start=np.eye(STATES)[3])
    observation, state = env.reset(jax.random.key(0), params)
    assert (observation, state.index) == (0, 3)
    assert (env.observation_space(params).n, env.action_space(params).n) == (3, ACTIONS)
    assert env.state_space(params).contains(state)


def test_importing_leaves_gymnax_alone():
    check = "import sys, purerl.tabular; assert 'gymnax' not in sys.modules"
    subprocess.run([sys.executable, "-c", check], check=True, timeout=120)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"transitions": np.ones((4, 4, 2))}, r"transitions must be .* \(4, 4, 2\)"),
        ({"transitions": np.ones((4, 2, 4))}, r"transitions\[0, 0\] must be probabilities"),
        ({"rewards": np.ones(4)}, r"rewards must have shape \(4, 2\) or \(4, 2, 4\), not \(4,\)"),
        ({"rewards": np.full((4, 2), -np.inf)}, "rewards must be finite"),
        ({"gamma": 1.5}, "gamma must be from 0 to 1"),
        ({"gamma": np.nan}, "gamma must be from 0 to 1"),
        ({"start": 0}, "start must have shape"),
        ({"start": [2, 0, -1, 0]}, "start must be probabilities"),
        ({"start": [0, 1, 0, 0]}, "start must give terminal states no"),
        ({"terminal": [3]}, "terminal must have shape"),
        ({"terminal": [0, 1, 2, 3]}, "terminal must be true or false"),
        ({"terminal": [True] * 4}, "false for some"),
        ({"observations": [0, 1]}, "observations must have shape"),
        ({"observations": [0, 1, -1, 0]}, "observations must be integers"),
        ({"observations": [0, 1, 0.5, 0]}, "observations must be integers"),
    ],
)
def test_tables_that_cannot_work(change, cause):
    with pytest.raises(UsageError, match=cause):
        tabular.make_mdp(**random_tables(True) | change)


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda mdp: tabular.state_values(mdp, np.full((4, 2), 0.5)), r"\(1, 2\), not \(4, 2\)"),
        (lambda mdp: tabular.state_values(mdp, [[0.3, -1.2]]), r"policy\[0\] must be prob"),
        (lambda mdp: tabular.policy_gradient(mdp, np.ones((1, 2)), [1]), "state_weights"),
        (lambda mdp: tabular.as_env(mdp, 0), "max_steps_in_episode"),
        (lambda _: tabular.random_walk(0), "length"),
    ],
)
def test_arguments_that_cannot_work(mistake, cause):
    with pytest.raises(UsageError, match=cause):
        mistake(tabular.short_corridor())
