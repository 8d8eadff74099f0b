"""Agents, learners, heads and experience of one's own, from documented names."""

import dataclasses
import functools
import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn

import purerl as rl
from purerl.agents import PolicyGradient
from purerl.experience import Replay
from purerl.jobs.grids import agent_at
from purerl.networks import heads
from purerl.networks.models import action_values
from purerl.updates import Epochs
from tests.additions import counter, thrifty
from tests.helpers import KEY, assert_close, small


def test_an_agent_inherits_settings_their_checks_and_their_schedules():
    assert inspect.signature(thrifty).parameters.keys() == {*rl.a2c().settings, "price"}
    agent = thrifty(price=rl.linear(0, 2), entropy_weight=rl.linear(1, 0), gamma=0.5)
    parts = agent.at_progress(0.25).algorithm
    assert (parts.rewards["cost"].weight, parts.losses["entropy"].weight) == (-0.5, 0.75)
    assert (parts.shared.gamma, parts.shared.num_envs) == (0.5, 4)
    with pytest.raises(rl.UsageError, match="gae_lambda must be in"):
        thrifty(gae_lambda=2)
    with pytest.raises(rl.UsageError, match="did you mean 'num_envs'"):
        rl.algorithm(rl.a2c, num_env=3)


def test_a_recipe_can_change_a_shared_setting_of_its_base_and_be_a_base_itself():
    @rl.algorithm(thrifty, price=3.0)
    def myopic(agent, *, horizon=2.0):
        return agent.replace(gamma=1 - 1 / horizon)

    parts = myopic(horizon=4).algorithm
    assert (parts.shared.gamma, parts.rewards["cost"].weight) == (0.75, -3)


def test_an_own_setting_may_have_a_built_in_name():
    @rl.algorithm()
    def mine(shared, *, clip=(0.8, 1.2), advantage="mine", n_step=0.5, gamma=0.5, epochs=2):
        assert gamma == shared.gamma
        return rl.a2c().algorithm

    agent = mine(clip=(0.7, 1.1), advantage="other", n_step=0.25)
    assert (agent.advantage, agent.n_step, agent.shared.gamma) == ("other", 0.25, 0.5)
    with pytest.raises(rl.UsageError, match="epochs must be a whole number of at least 1"):
        mine(epochs=0)


@dataclasses.dataclass(frozen=True)
class Tagging(PolicyGradient):
    def init(self, params, context):
        return context.start(params, jax.random.uniform(context.key))

    def prepare(self, key, learning, steps, context):
        return super().prepare(
            key, learning, steps.with_fields(tag=2 * steps.info["cost"]), context
        )


@rl.algorithm(rl.ppo, num_envs=4, rollout_length=4, hidden_sizes=())
def tagging(agent):
    agent = agent.with_metrics(gap=lambda out, batch: abs(batch.tag - 2 * batch.next_obs[:, 0]))
    return agent.algorithm.replace(learner=Tagging(Epochs(2, 2)))


def test_a_learner_gets_a_key_and_its_own_fields_are_shuffled_with_the_batch():
    train = functools.partial(rl.train, agent=tagging(), env=counter(), steps=16, log_points=1)
    runs = jax.vmap(train)(jax.random.split(KEY))
    assert runs.metrics["gap"].tolist() == [[0], [0]]
    assert len(set(runs.state.learning.extra.tolist())) == 2


def test_a_field_needs_the_batch_s_axes_and_a_misspelt_replace_is_no_new_field():
    batch = rl.experience.Batch(*[jnp.zeros(3)] * 6)
    assert batch.with_fields(reward=1, mine=jnp.ones((3, 2))).mine.shape == (3, 2)
    with pytest.raises(rl.UsageError, match="axes"):
        batch.with_fields(mine=jnp.ones(2))
    with pytest.raises(TypeError, match="advantge"):
        batch.replace(advantge=1)


class Tallying(Replay):
    """Counts the updates that it has been told of, and keeps the last one's error."""

    def init(self, step, budget):
        return {"ring": super().init(step, budget), "told": jnp.zeros(()), "error": jnp.zeros(())}

    def add(self, store, rollout, clock):
        return store | {"ring": super().add(store["ring"], rollout, clock)}

    def sample(self, key, store, rollout, clock):
        window = super().sample(key, store["ring"], rollout, clock)
        return window.with_fields(one=jnp.ones_like(window.reward))

    def feedback(self, store, out, batch, clock):
        error = abs(out.q(batch.action) - batch.target).mean()
        return store | {"told": store["told"] + batch.one.mean(), "error": error}


class Quantiles(heads.ActionValues):
    @nn.compact
    def __call__(self, features):
        return nn.Dense(self.actions * 5)(features).reshape(-1, self.actions, 5)

    def each_q_values(self, out):
        return out.critic_output().mean(-1)


@rl.algorithm(rl.dqn, hidden_sizes=(8,), gamma=0.0, learning_rate=0.01, epsilon_end=1.0)
def listening(agent):
    model = functools.partial(action_values, epsilon=0.1, head=Quantiles)
    return agent.algorithm.replace(model=model, experience=Tallying(64, 8, 1, 8, 2))


def test_an_experience_is_told_of_each_update_and_a_head_answers_for_itself():
    runs = rl.sweep(KEY, listening(), counter(), steps=1_000, seeds=1, eval_episodes=None)
    store = runs.run().state.experience
    assert store["told"] == 2 * 249
    assert 0 < store["error"] < 0.05
    assert_close(runs.run().policy.q_values(np.float32([1])), [1, 1], atol=0.05)


def test_a_term_on_an_unknown_group_is_refused_in_an_own_algorithm_too():
    @rl.algorithm()
    def mine(shared):
        parts = small("a2c").algorithm
        return parts.replace(losses={"value": parts.losses["value"].replace(on="critc")})

    with pytest.raises(rl.UsageError, match="did you mean 'critic'"):
        jax.eval_shape(lambda: rl.train(KEY, mine(), counter(), 1))


@rl.algorithm(rl.a2c)
def fading(agent):
    scaled = rl.term(lambda out, batch, c: c * batch.reward, c=1, weight=0.5 * agent.entropy_weight)
    return agent.with_rewards(x=scaled)


def test_a_recipe_computes_with_a_scheduled_setting_and_no_grid_key_freezes_that():
    agent = fading(entropy_weight=rl.linear(1, 0))
    assert agent.at_progress(0.5).algorithm.rewards["x"].weight == 0.25
    with pytest.raises(rl.UsageError, match=r"weight of reward\.x follows a schedule"):
        agent_at({"reward.x.c": 2.0}, agent)
    assert agent_at({"reward.x.c": 2.0}, fading()).algorithm.rewards["x"].coefficients == {"c": 2}
