"""An agent written from public parts passes `check_agent`, and broken ones fail it."""

import dataclasses
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import purerl as rl
from purerl.experience import Fresh
from purerl.networks.models import action_values
from purerl.testing import PROMISES, BrokenPromise, Cue, check_agent
from purerl.testing.contract import check_promise
from purerl.testing.subject import Subject
from tests.helpers import KEY, small

pytestmark = pytest.mark.slow

FAULTS = ("none", "cuts at the limit", "bootstraps always", "reads the reset", "leaks")


@dataclass(frozen=True)
class ExpectedSarsa:
    """Expected SARSA(lambda). The fault is traced, so that all the faults share their programs."""

    gae_lambda: float
    fault: float

    def init(self, params, context):
        return context.start(params)

    def prepare(self, key, learning, steps, context):
        _, cuts, always, reads_reset, leaks = self.fault == jnp.arange(len(FAULTS))
        samples = steps.as_samples()
        following = jnp.where(reads_reset, jnp.roll(steps.obs, -1, 0), steps.next_obs)
        after = context.next_outputs(
            learning.params, steps.replace(next_obs=following).as_samples()
        )
        next_value = (after.policy.probs * after.q_values).sum(-1).reshape(steps.reward.shape)
        terminated = jnp.where(cuts, steps.ended, steps.terminated & ~always)
        target = rl.returns.lambda_returns(
            steps.reward,
            next_value,
            terminated,
            steps.truncated & ~leaks,
            context.gamma,
            self.gae_lambda,
        )
        return samples.replace(target=target.ravel())

    def update(self, key, learning, batch, context):
        return context.gradient_step(learning, batch, "critic")


def squared_error(out, batch):
    return rl.losses.value(out.q(batch.action), batch.target)


@rl.algorithm(num_envs=4, hidden_sizes=(8,), learning_rate=1e-2, gamma=0.5)
def expected_sarsa(shared, *, epsilon=0.2, gae_lambda=0.8, fault=0.0):
    return rl.Algorithm(
        model=lambda architecture, task: action_values(architecture, task, epsilon),
        experience=Fresh(4),
        learner=ExpectedSarsa(gae_lambda, fault),
        losses={"value": rl.term(squared_error, on="critic")},
    )


@pytest.mark.xdist_group("own agent")
def test_a_users_own_agent_passes_and_each_fault_in_its_targets_is_named():
    check_agent(expected_sarsa())
    subject = Subject(expected_sarsa())
    for fault, message in [
        ("cuts at the limit", "does not bootstrap from its next_obs"),
        ("bootstraps always", "bootstraps after an episode has terminated"),
        ("reads the reset", "does not bootstrap from its next_obs"),
        ("leaks", "before a truncation depend on the next episode"),
    ]:
        subject.agent = expected_sarsa(fault=FAULTS.index(fault))
        with pytest.raises(BrokenPromise, match=rf"expected_sarsa.*'time_limits'.*{message}"):
            check_promise(subject, "time_limits")


def test_a_users_own_agent_learns_under_vmap_over_its_own_setting():
    def train(epsilon):
        return rl.train(KEY, expected_sarsa(epsilon=epsilon), Cue(), 16_000, log_points=2)

    returns = jax.vmap(train)(jnp.array([0.3, 0.9])).metrics["episode_return"][:, -1]
    np.testing.assert_allclose(returns, [5 * 0.8, 5 * 0.4], atol=0.2)


def changed(**parts):
    @rl.algorithm(num_envs=2, hidden_sizes=(), learning_rate=1e-2)
    def broken(shared):
        return dataclasses.replace(expected_sarsa().algorithm, **parts)

    return broken()


def test_host_callbacks_and_growing_state_are_both_named():
    class Hoarder(ExpectedSarsa):
        def init(self, params, context):
            return context.start(params, jnp.zeros(context.clock.budget.iterations, bool))

        def update(self, key, learning, batch, context):
            jax.debug.callback(lambda x: None, batch.reward)
            return super().update(key, learning, batch, context)

    with pytest.raises(BrokenPromise, match=r"'stays_on_device'.*\n.*'bounded_metrics'.*bytes"):
        check_agent(
            changed(learner=Hoarder(0.8, 0)), promises=["stays_on_device", "bounded_metrics"]
        )


def test_runs_that_mix_under_vmap_are_named():
    @jax.custom_batching.custom_vmap
    def pooled(x):
        return x

    pooled.def_vmap(lambda size, batched, x: (jnp.broadcast_to(x.mean(0), x.shape), True))

    class Mixer(ExpectedSarsa):
        def update(self, key, learning, batch, context):
            return super().update(
                key, learning, batch.replace(target=pooled(batch.target)), context
            )

    with pytest.raises(BrokenPromise, match=r"'independent_runs'.*batched and solo runs part"):
        check_agent(changed(learner=Mixer(0.8, 0)), promises="independent_runs")


def test_python_control_flow_on_a_setting_is_named():
    @rl.algorithm()
    def branching(shared, *, bonus=0.1):
        return small("a2c", entropy_weight=bonus if bonus > 0 else 0).algorithm

    with pytest.raises(BrokenPromise, match=r"'traced_settings'.*jnp\.where") as caught:
        check_agent(branching(), promises=["traced_settings"])
    assert isinstance(caught.value.__cause__, jax.errors.ConcretizationTypeError)


def test_a_real_number_in_a_static_setting_is_named():
    @rl.algorithm()
    def mixed(shared, *, schedule=("linear", 0.5)):
        return small("a2c").algorithm

    with pytest.raises(BrokenPromise, match=r"'traced_settings'.*static in schedule"):
        check_agent(mixed(), promises=["traced_settings"])


def test_it_takes_an_environment_that_the_agents_torso_needs():
    agent = small("a2c", torso=rl.networks.GRU(4, rl.networks.CNN((2,), hidden_sizes=())))
    check_agent(agent, "Catch-bsuite", promises=["time_limits", "whole_policy"])


def test_mistakes_in_the_call_are_refused():
    with pytest.raises(rl.UsageError, match="did you mean 'time_limits'"):
        check_agent(small("a2c"), promises=["time_limit"])
    with pytest.raises(rl.UsageError, match=r"such as purerl\.ppo\(\)"):
        check_agent(rl.ppo, promises=PROMISES)


@dataclass(frozen=True)
class Curious(ExpectedSarsa):
    def prepare(self, key, learning, steps, context):
        moved = jnp.tanh(steps.next_obs - steps.obs).sum(-1)
        shaping = context.gamma * jnp.tanh(steps.next_obs / 100).sum(-1)
        steps = steps.replace(reward=steps.reward + moved**2 + shaping)
        return super().prepare(key, learning, steps, context)


@rl.algorithm(num_envs=4, hidden_sizes=(8,), learning_rate=1e-2, gamma=0.5)
def curious(shared, *, fault=0.0):
    return dataclasses.replace(expected_sarsa().algorithm, learner=Curious(0.8, fault))


def test_a_bonus_may_read_the_final_observation_and_hides_no_fault():
    subject = Subject(curious())
    check_promise(subject, "time_limits")
    for fault, message in [
        ("cuts at the limit", "does not bootstrap from its next_obs"),
        ("bootstraps always", "bootstraps after an episode has terminated"),
        ("reads the reset", "does not bootstrap from its next_obs"),
    ]:
        subject.agent = curious(fault=FAULTS.index(fault))
        with pytest.raises(BrokenPromise, match=message):
            check_promise(subject, "time_limits")
