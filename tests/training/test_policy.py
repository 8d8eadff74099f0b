"""A trained policy's methods, evaluation, and exploration."""

import functools
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import purerl as rl
from purerl.agents.exploration import Noise
from purerl.distributions import Categorical, Gaussian
from purerl.experience import Budget, Clock
from purerl.networks.outputs import Outputs
from purerl.spaces import Box, Discrete
from purerl.testing import Cue, Steady
from tests.helpers import KEY, assert_close, assert_same, small

pytestmark = pytest.mark.xdist_group("policy")

CUE, CONTINUOUS_CUE = Cue(), Cue(continuous=True)
CUES = np.float32([[100], [101]])
LOW, HIGH = np.array([10, -3]), np.array([14, -2])


@functools.cache
def trained(name):
    """At gamma 0, an action's value is its reward: 50 for the best."""
    env = rl.make_env(CONTINUOUS_CUE if name == "sac" else CUE, reward=50)
    options = {"hidden_sizes": (32,), "activation": "tanh", "batch_size": 64, "buffer_size": 10**5}
    agent = small(name, gamma=0, learning_rate_decay=1, warmup_steps=8000, **options)
    return rl.train(KEY, agent.replace(epsilon_end=0.3) if name == "dqn" else agent, env, 40_000)


def untrained(agent, env):
    env = rl.make_env(env)
    return rl.Policy.of(rl.init(KEY, agent, env, 1000), agent, env)


def test_discrete_actions_and_values_come_from_raw_observations_in_raw_units():
    policy = trained("dqn").policy
    assert_same(policy.act(KEY, CUES), np.int32([0, 1]))
    assert_close(policy.q_values(CUES), [[50, 0, 0], [0, 50, 0]], atol=1)
    assert_close(policy.value(CUES), [50, 50], atol=1)
    assert_close(policy.q(CUES, 1), [0, 50], atol=1)
    assert_close(policy.q(CUES, [1, 0]), [0, 0], atol=1)
    assert_close(policy.q(CUES[0], [0, 1, 2]), [50, 0, 0], atol=1)
    assert_close(policy.distribution(CUES[1]).probs, [0.1, 0.8, 0.1])
    sampled = policy.act(KEY, np.full((4000, 1), 101), greedy=False)
    assert_close(np.bincount(sampled) / 4000, [0.1, 0.8, 0.1], atol=0.035)


@pytest.mark.slow
def test_continuous_actions_distributions_and_values_are_in_the_environments_units():
    policy, best = trained("sac").policy, np.array([[11, -2.75], [13, -2.25]])
    action = policy.act(KEY, CUES)
    assert (np.abs(action - best) < (HIGH - LOW) / 10).all()
    assert_close(policy.distribution(CUES).mode(), action)
    assert_close(policy.distribution(CUES[0]).sample(KEY), policy.act(KEY, CUES[0], greedy=False))
    assert_close(policy.q(CUES, best), [50, 50], atol=3)
    assert_close(policy.q(CUES, [12, -2.5]), [37.5, 37.5], atol=3)
    with pytest.raises(rl.UsageError, match="no value for each action"):
        policy.q_values(CUES)
    with pytest.raises(rl.UsageError, match=r"an action has shape \(2,\), got \(4,\)"):
        policy.q(CUES, best.ravel())


@pytest.mark.parametrize("leading", [(), (2, 3)])
def test_observations_can_have_any_leading_axes(leading):
    policy, obs = trained("sac").policy, np.full((*leading, 1), 100.0)
    assert jax.eval_shape(policy.act, KEY, obs).shape == (*leading, 2)
    assert jax.eval_shape(policy.value, obs).shape == leading
    assert jax.eval_shape(lambda: policy.distribution(obs).entropy()).shape == leading


def test_lists_old_keys_and_pickled_policies_work():
    policy = pickle.loads(pickle.dumps(trained("dqn").policy))
    assert policy.act(jax.random.PRNGKey(0), [101]) == 1
    assert policy.step(KEY, policy.initial_memory(), [100.0]) == (0, ())


@pytest.mark.parametrize(
    ("obs", "message"), [(np.zeros(3), r"shape \(1,\), got \(3,\)"), ({"x": 1.0}, "laid out as")]
)
def test_observations_of_another_shape_are_refused(obs, message):
    with pytest.raises(rl.UsageError, match=message):
        trained("dqn").policy.act(KEY, obs)


def test_a_recurrent_policy_needs_its_memory():
    policy = untrained(small("a2c", torso=rl.networks.GRU(4)), CUE)
    for call in (lambda: policy.act(KEY, CUES), lambda: policy.value(CUES)):
        with pytest.raises(rl.UsageError, match=r"recurrent.*initial_memory"):
            call()
    with pytest.raises(rl.UsageError, match=r"memory.*initial_memory"):
        policy.step(KEY, None, CUES)
    _, memory = policy.step(KEY, policy.initial_memory(), CUES + 2)
    assert memory["actor"].shape == (2, 4)
    value = jax.jit(rl.Policy.value)
    assert (
        value(policy, CUES, memory) != value(policy, CUES, jax.tree.map(np.zeros_like, memory))
    ).all()
    with pytest.raises(rl.UsageError, match="values states, not actions"):
        policy.q(CUES, 0, memory)


def test_evaluation_is_greedy_by_default_in_raw_units_and_leaves_the_policy_alone():
    run = trained("dqn")
    before = jax.device_get(run.policy)
    score = rl.evaluate(KEY, run.policy, run.env)
    assert_same(tuple(score), (np.full(128, 250), np.full(128, 5), np.full(128, True)))
    sampled = rl.evaluate(KEY, run.policy, run.env, episodes=1000, greedy=False)
    assert_close(sampled.returns.mean(), 0.8 * 250, atol=7)
    assert_same(run.policy, before)


class ShortOrLong(Steady):
    """Episodes of one step or of a hundred, at even odds."""

    def reset_env(self, key, params):
        obs, state = super().reset_env(key, params)
        return obs, state.replace(time=99 * jax.random.bernoulli(key).astype(jnp.int32))


def test_evaluation_averages_over_episodes_started_and_reports_those_it_stops():
    policy, env = trained("dqn").policy, rl.make_env(ShortOrLong(), max_steps_in_episode=100)
    score = rl.evaluate(KEY, policy, env, episodes=1000)
    assert_same(score.returns, score.lengths)
    assert set(score.lengths.tolist()) == {1, 100}
    assert_close(score.returns.mean(), 50.5, atol=8)
    stopped = rl.evaluate(KEY, policy, env, episodes=1000, max_steps=10)
    assert_same(stopped.finished, score.lengths == 1)
    assert_same(stopped.returns, np.minimum(score.returns, 10))


def test_evaluation_stops_an_endless_episode_and_says_so():
    endless = rl.env_from_functions(
        lambda key, params: (CUES[0], ()), lambda *args: (CUES[0], (), 1, False), Discrete(3)
    )
    with pytest.warns(UserWarning, match="2 of 2 episodes never ended.*at 100,000 steps"):
        score = rl.evaluate(KEY, trained("dqn").policy, endless, episodes=2)
    assert_same(tuple(score), ([100_000] * 2, [100_000] * 2, [False] * 2))


def test_greedy_can_be_traced():
    policy, obs = trained("dqn").policy, np.repeat(CUES, 50, 0)
    greedy, sampled = (policy.act(KEY, obs, x) for x in (True, False))
    assert (greedy != sampled).any()
    act = jax.jit(policy.act)
    assert_same([act(KEY, obs, greedy=x) for x in (True, False)], [greedy, sampled])


def test_bad_arguments_of_evaluate_are_refused():
    run = trained("dqn")
    with pytest.raises(rl.UsageError, match=r"\(1,\).*CartPole-v1 has observations \(4,\)"):
        rl.evaluate(KEY, run.policy, "CartPole-v1")
    with pytest.raises(rl.UsageError, match=r"such as run\.policy"):
        rl.evaluate(KEY, run, CUE)
    with pytest.raises(rl.UsageError, match="episodes must be"):
        rl.evaluate(KEY, run.policy, CUE, episodes=0)


def explore(agent, env, warming_up=False, progress=0, samples=4000):
    """The policy, and actions in the environment's units with their log-probabilities."""
    policy = untrained(agent, env)
    space, clock = policy.task.actions, Clock(jnp.int32(100 * progress), Budget(100, 1))

    @jax.jit
    def choose(policy):
        model = agent.algorithm.fitted_model(policy.task, policy.normalizer)
        out = Outputs(model, policy.params, jnp.full((samples, 1), 100.0))
        noise = Noise(space, None).draw(KEY, (samples,))
        action, log_prob = agent.algorithm.exploration.choose(out, noise, clock, warming_up)
        return jax.vmap(space.to_env)(action), log_prob

    return policy, *jax.device_get(choose(policy))


@pytest.mark.parametrize("name", ["ddpg", "td3", "ppo"])
def test_noise_is_centred_scaled_by_dimension_and_independent(name):
    spread = {"initial_std" if name == "ppo" else "exploration_noise": 0.1}
    policy, action, _ = explore(small(name, **spread), CONTINUOUS_CUE)
    noise = (action - policy.act(KEY, CUES[0])) / (0.1 * (HIGH - LOW) / 2)
    pairs_of_envs = np.reshape(noise, (-1, 4))
    assert_close(pairs_of_envs.mean(0), 0, atol=0.12)
    assert_close(np.cov(pairs_of_envs.T), np.eye(4), atol=0.15)


def test_warm_up_covers_the_bounds_evenly_and_wild_noise_stays_inside_them():
    agent = small("ddpg", exploration_noise=5)
    action = explore(agent, CONTINUOUS_CUE, warming_up=True)[1]
    assert (stats.kstest((action - LOW) / (HIGH - LOW), "uniform").pvalue > 1e-6).all()
    action = explore(agent, CONTINUOUS_CUE)[1]
    assert_same([action.min(0), action.max(0)], [LOW, HIGH])


@pytest.mark.parametrize(("progress", "epsilon"), [(0, 0.9), (0.25, 0.6), (0.9, 0.3)])
def test_epsilon_falls_linearly_and_then_stays(progress, epsilon):
    schedule = {"epsilon_start": 0.9, "epsilon_end": 0.3, "epsilon_decay_fraction": 0.5}
    agent = small("dqn", n_step=2, correction="importance", **schedule)
    _, action, log_prob = explore(agent, CUE, progress=progress)
    assert_close(np.exp(log_prob.min()), epsilon / 3)
    assert_close(np.bincount(action).max() / 4000, 1 - 2 * epsilon / 3, atol=0.04)


def test_a_behaviour_policy_can_be_a_function_of_raw_observations():
    def mostly_right(obs):
        return Categorical(jnp.log(jnp.where(jnp.arange(3) == obs[0] - 100, 0.8, 0.1)))

    _, action, log_prob = explore(small("off_policy_a2c", behavior_policy=mostly_right), CUE)
    assert_close(np.bincount(action) / 4000, [0.8, 0.1, 0.1], atol=0.035)
    assert_close(np.exp(log_prob), np.where(action == 0, 0.8, 0.1))


def test_a_continuous_behaviour_policy_is_given_in_the_environments_units():
    def narrow(obs):
        return Gaussian(jnp.array([11.0, -2.25]), jnp.array([0.2, 0.01]))

    agent = small("off_policy_a2c", behavior_policy=narrow)
    _, action, log_prob = explore(agent, CONTINUOUS_CUE)
    z = (action - [11, -2.25]) / [0.2, 0.01]
    assert_close([z.mean(0), z.std(0)], [[0, 0], [1, 1]], atol=0.08)
    # It is the density of the unit action, as the learner's is.
    assert_close(log_prob, stats.norm.logpdf(z).sum(1) - np.log(0.1 * 0.02), atol=1e-3)


def test_off_policy_a2c_learns_the_opposite_of_a_trained_behaviour_policy():
    agent = small("off_policy_a2c", behavior_policy=trained("dqn").policy, gamma=0, n_step=2)
    run = rl.train(KEY, agent, rl.make_env(CUE, reward=-1), 8000, log_points=1)
    assert_close(run.metrics["episode_return"], -0.8 * 5, atol=0.15)
    assert 0 < run.metrics["effective_sample_size"] < 0.6
    assert (np.diag(run.policy.distribution(CUES).probs) < 0.1).all()


@pytest.mark.parametrize("space", [Box(-np.ones(2), np.ones(2), (2,), True), Discrete(2)])
def test_correlated_noise_keeps_each_steps_distribution(space):
    noise = Noise(space, 0.8)

    @jax.jit
    def walk(key):
        start = jax.tree.map(lambda x: jnp.stack([x] * 3000), noise.start())
        return jax.lax.scan(lambda *x: noise.next(*x)[::-1], start, noise.draw(key, (6, 3000)))[1]

    drawn, law = np.asarray(walk(KEY)), stats.norm if isinstance(space, Box) else stats.gumbel_r
    assert (stats.kstest(drawn[..., 0], law.cdf, axis=1).pvalue > 1e-6).all()
    lags = np.abs(np.subtract.outer(range(6), range(6)))
    assert_close(np.corrcoef(stats.norm.ppf(law.cdf(drawn[..., 0]))), 0.8**lags, atol=0.08)


def test_correlated_noise_starts_afresh_with_each_episode():
    agent = small("a2c", noise_correlation=0.9, num_envs=2000, rollout_length=7)
    _, batch = rl.example_batch(KEY, agent, CONTINUOUS_CUE)
    noise = np.reshape((batch.action - batch.policy.mean)[:, 0], (7, 2000))
    assert_close(np.diag(np.corrcoef(noise), 1), [0.9, 0.9, 0.9, 0.9, 0, 0.9], atol=0.1)
