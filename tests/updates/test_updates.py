"""Gradient steps, minibatches, target networks, trust regions and penalties."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import stats

import purerl as rl
from purerl.agents.learners.policy_gradient import AdaptivePenalty
from purerl.distributions import Categorical
from purerl.experience import Batch, Budget, Clock
from purerl.testing import Cue
from purerl.testing.subject import distance
from purerl.training.state import parts_at
from purerl.updates import Epochs, LearnerState, Optimizer, TargetNetworks, TrustRegion
from purerl.updates.epochs import permutations
from tests.helpers import KEY, assert_close, assert_same, small

orders = jax.jit(permutations, static_argnums=(1, 2))


@pytest.mark.parametrize("size", [1, 2, 3, 12, 97, 512, 1000, 2 * 1009, 2**17])
def test_permutations_are_bijections(size):
    assert (np.sort(orders(KEY, 3, size)) == np.arange(size)).all()


@pytest.mark.parametrize("size", [4, 7, 16, 2 * 31, 101, 512])
def test_permutations_put_each_sample_anywhere(size):
    place = np.argsort(orders(KEY, 4000, size))
    for sample in (0, size - 1):
        assert stats.chisquare(np.bincount(place[:, sample], minlength=size)).pvalue > 1e-6


@pytest.mark.parametrize(("size", "minibatches"), [(4, 2), (16, 4), (62, 2), (62, 31), (512, 4)])
def test_permutations_put_a_sample_in_a_minibatch_with_any_other(size, minibatches):
    count, samples = 4000, size // minibatches
    minibatch = np.argsort(orders(KEY, count, size)) // samples
    together = (minibatch[:, :1] == minibatch[:, 1:]).sum(0)
    chance = (samples - 1) / (size - 1)
    np.testing.assert_allclose(together, count * chance, atol=6 * np.sqrt(count * chance))


class Recorder:
    """In place of a context: its "weights" are the minibatches that it has been given."""

    def trained(self, params):
        return list(params)

    def gradient_step(self, learning, batch, group):
        seen = learning.params[group]
        seen = jnp.concatenate([seen[1:], batch.reward[None]])
        return learning.replace(params={group: seen}), {"kl": 0.1 * (seen[:, 0] >= 0).sum()}


def minibatches_of(rule, samples, sequence_length=1):
    ids = jnp.arange(samples, dtype=jnp.float32)
    batch = Batch(ids, ids, ids, ids, ids, ids, sequence_length=sequence_length)
    unseen = np.full((rule.epochs * rule.minibatches, samples // rule.minibatches), -1, np.float32)
    learning, metrics = jax.jit(lambda x: rule(KEY, x, batch, Recorder()))(
        LearnerState({"actor": unseen}, {})
    )
    return np.asarray(learning.params["actor"], int), metrics


def test_each_epoch_uses_each_sample_once_in_a_new_order():
    epochs = minibatches_of(Epochs(3, 4), 60)[0].reshape(3, 60)
    assert (np.sort(epochs) == np.arange(60)).all()
    assert all((a != b).any() for a, b in itertools.combinations(epochs, 2))


def test_minibatches_keep_sequences_whole_and_in_order():
    seen = minibatches_of(Epochs(2, 3), 5 * 6, sequence_length=5)[0].reshape(2, 3, 5, 2)
    assert (np.diff(seen, axis=2) == 6).all()
    assert (np.sort(seen[:, :, 0].reshape(2, 6)) == np.arange(6)).all()


@pytest.mark.parametrize(("target_kl", "steps"), [(0.05, 1), (0.25, 3), (9.0, 8)])
def test_no_step_follows_a_minibatch_above_the_target_kl(target_kl, steps):
    seen, metrics = minibatches_of(Epochs(2, 4, target_kl), 8)
    assert (seen[:, 0] >= 0).sum() == steps
    assert tuple(metrics["minibatch_fraction"]) == (steps, 8)


@pytest.mark.parametrize("name", ["ppo", "ppo_kl", "trpo", "pqn"])
def test_a_rollout_that_does_not_divide_is_refused_with_the_nearest_sizes(name):
    with pytest.raises(rl.UsageError, match=r"65 samples.*1 or 5 minibatches.*64 or 68 samples"):
        small(name, num_envs=5, rollout_length=13, minibatches=4)
    with pytest.raises(rl.UsageError, match=r"6 envs.*3 or 6 minibatches.*4 or 8 envs"):
        small(name, num_envs=6, rollout_length=8, minibatches=4, torso=rl.networks.GRU(4))


@pytest.mark.parametrize(
    ("limit", "step"), [(1.0, [0.6, 0.8]), (10.0, [3, 4]), (None, [3, 4]), (np.inf, [3, 4])]
)
def test_gradient_clipping(limit, step):
    optimizer, params = Optimizer(1.0, limit, optax.sgd), [jnp.zeros(()), jnp.zeros(())]
    grads = [jnp.float32(3), jnp.float32(4)]
    moved, _, norm = optimizer.step(params, optimizer.init(params), grads)
    assert_close([-x for x in moved], step)
    assert norm == 5


def test_the_built_in_optimiser_is_adam():
    def descend(optimizer):
        params = {"a": jnp.ones((2, 3)), "b": jnp.arange(2.0)}
        state = optimizer.init(params)
        for _ in range(3):
            params, state, _ = optimizer.step(params, state, params)
        return params

    ours, theirs = (
        jax.jit(descend, static_argnums=0)(Optimizer(0.1, None, x)) for x in (None, optax.adam)
    )
    jax.tree.map(assert_close, ours, theirs)


@pytest.mark.parametrize("updates", [1, 3])
def test_a_copy_every_500_steps_of_7_envs_makes_14_in_7000_steps(updates):
    targets, clock = TargetNetworks(1.0, 500), Clock(0, Budget(1000, 7), 0, updates)

    def update(target, number):
        target = targets.update(target, {"critic": number}, clock)
        return target, target.params["critic"]

    numbers = jnp.arange(1.0, 1000 * updates + 1)
    copied = jax.lax.scan(update, targets.init({"critic": jnp.zeros(())}), numbers)[1]
    assert len(np.unique(copied[copied > 0])) == 14


def test_target_networks_move_their_share_of_the_way():
    targets = TargetNetworks(0.25)
    moved = targets.update(targets.init({"a": 4.0}), {"a": 8.0, "b": 1.0}, Clock(0, Budget(1, 1)))
    assert moved.params == {"a": 5.0}


@jax.jit
def trust_region_step(logits, advantages, max_kl, penalty=0.0):
    old = Categorical(logits)

    def loss(x):
        return -Categorical(x).probs @ advantages + penalty * jnp.square(x - logits).sum(), {}

    moved, metrics = TrustRegion(max_kl).step(logits, loss, lambda x: old.kl(Categorical(x)))
    return moved, old.kl(Categorical(moved)), metrics


@pytest.mark.parametrize("max_kl", [1e-3, 0.05, 2.0])
def test_an_accepted_trust_region_step_improves_and_meets_its_bound(max_kl):
    moved, kl, metrics = trust_region_step(jnp.array([1.0, 0.0]), jnp.array([-1.0, 1.0]), max_kl)
    assert metrics["step_accepted"]
    assert moved[1] - moved[0] > -1
    assert max_kl / 4 < kl <= max_kl
    assert_close(metrics["kl"], kl)


@pytest.mark.parametrize(
    ("logits", "advantages", "penalty"),
    [
        ([1, 0], [0, 0], 0),
        ([50, -50], [1, -1], 0),
        ([1, 0], [-1, 1], 1e6),
        ([1, 0], [np.nan, 1], 0),
    ],
    ids=["no advantage", "saturated", "no step passes", "NaN"],
)
def test_a_rejected_trust_region_step_changes_nothing_and_says_so(logits, advantages, penalty):
    logits = np.float32(logits)
    moved, _, metrics = trust_region_step(logits, np.float32(advantages), 0.01, float(penalty))
    assert not metrics["step_accepted"]
    assert_same((moved, metrics["kl"]), (logits, 0))


def test_a_trust_region_step_from_a_saturated_wrong_policy_is_finite():
    moved, kl, _ = trust_region_step(np.float32([50, -50]), np.float32([-1, 1]), 0.01, 0.0)
    assert np.isfinite(moved).all()
    assert kl <= 0.01


def test_the_penalty_halves_and_doubles_outside_its_band():
    kl = jnp.array([0.0066, 0.0067, 0.0149, 0.0151])
    assert_close(jax.vmap(AdaptivePenalty(1, 0.01).adapt)(jnp.ones(4), kl), [0.5, 1, 1, 2])
    assert AdaptivePenalty(1, None).adapt(3.0, kl[0]) == 3


def test_ppo_kl_adapts_to_the_kl_of_its_update_and_stops_at_its_target():
    env, base = rl.make_env(Cue()), small("ppo_kl", kl_weight=4, target_kl=9, value_clip=0.2)
    state = rl.init(KEY, base, env, 1000)
    for desired_kl, weight in [(1e-9, 8), (10, 2)]:
        after, metrics = rl.advance(state, base.replace(desired_kl=desired_kl), env, 0, 1)
        assert (metrics["kl_weight"], after.learning.extra) == (4, weight)
        assert metrics["minibatch_fraction"] == 1
    # The first of four minibatches has a KL of 0, and the second is above the target.
    _, metrics = rl.advance(state, base.replace(target_kl=1e-6), env, 0, 1)
    assert metrics["minibatch_fraction"] == 0.5


def test_ppos_first_ratios_are_one_with_memory_clipped_actions_and_normalised_observations():
    """Against the log-probabilities of the rollout, which steps one observation at a time."""

    @rl.algorithm()
    def recording(shared):
        parts = small("ppo", initial_std=2).algorithm
        exploration = rl.agents.Exploration(keeps_log_prob=True)
        return rl.Algorithm(**{**vars(parts), "exploration": exploration})

    agent = recording(num_envs=4, normalize_observations=True, torso=rl.networks.GRU(4))
    env = rl.make_env(Cue(continuous=True), max_steps_in_episode=3)
    state = rl.init(KEY, agent, env, 1000)
    # A new policy hardly depends on its input. This one does, and starts in mid-episode.
    params = jax.tree.map(
        lambda x: np.where(x.ndim > 1, np.sign(x), x), jax.device_get(state.params)
    )
    memory = jax.tree.map(jnp.ones_like, state.episodes.memory)
    state = state.replace(
        learning=state.learning.replace(params=params),
        episodes=state.episodes.replace(memory=memory),
    )
    out, batch = rl.example_batch(KEY, agent, env, state)
    assert (np.abs(batch.action) > 1).any()
    assert batch.truncated.any()
    assert np.std(out.policy.mean) > 0.1
    assert_close(np.exp(out.policy.log_prob(batch.action) - batch.log_prob), 1, rtol=0, atol=1e-5)


def test_td3_moves_its_actor_and_targets_once_in_so_many_updates():
    env = rl.make_env(Cue(continuous=True))
    agent = small("td3", actor_period_updates=3, warmup_steps=0)
    state = rl.init(KEY, agent, env, 1000)
    _, batch = rl.example_batch(KEY, agent, env)

    @jax.jit
    def update(iteration):
        _, context = parts_at(iteration, state, agent, env)
        return agent.algorithm.learner.update(KEY, state.learning, batch, context)[0]

    for iteration in range(5):
        before, after = state.learning, update(iteration)
        assert distance(before.params["critic"], after.params["critic"]) > 0
        assert (distance(before.params["actor"], after.params["actor"]) > 0) == (iteration % 3 == 0)
        assert (distance(before.extra, after.extra) > 0) == (iteration % 3 == 0)


def test_ddpg_without_replay_or_target_networks_is_plain_dpg_and_learns():
    options = {"num_envs": 16, "buffer_size": 16, "batch_size": 16, "rollout_length": 1}
    agent = small("ddpg", target_rate=1, warmup_steps=0, gamma=0, **options)
    agent = agent.replace(hidden_sizes=(32,), activation="tanh", exploration_noise=0.4)
    agent = agent.replace(learning_rate=1e-3, critic_learning_rate=1e-2)
    run = rl.train(KEY, agent, Cue(continuous=True), 40_000)
    assert_same(run.state.learning.extra.params, run.params)
    assert all(x.shape[:2] == (1, 16) for x in run.state.experience)
    action = run.policy.act(KEY, np.float32([[100], [101]]))
    assert (np.abs(action - np.array([[11, -2.75], [13, -2.25]])) < [0.5, 0.125]).all(), action


def test_rates_decay_over_the_budget_and_the_critics_follows_unless_set():
    task, budget = rl.make_env(Cue()).task, Budget(10**9, 10)

    def rates(iteration, **settings):
        agent = small("a2c", learning_rate=1, **settings)
        context = agent.algorithm.context(task, None, Clock(jnp.int32(iteration), budget))
        return [context.optimizer(group).rate for group in ("actor", "critic")]

    assert_close(rates(0, learning_rate_decay=1, critic_learning_rate=None), [1, 1])
    assert_close(rates(75 * 10**7, learning_rate_decay=1, critic_learning_rate=2), [0.25, 0.5])
    assert_close(rates(5 * 10**8, learning_rate_decay=0.5, critic_learning_rate=None), [0.75] * 2)
