"""Settings, weights and coefficients that change over a run."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import purerl as rl
from purerl.agents import AGENTS
from tests.additions import counter, counter_for, falling
from tests.helpers import KEY, assert_close, small
from tests.host_helpers import compiles


def shown(out, batch, value):
    return jnp.full_like(batch.reward, value)


def test_each_kind_of_number_follows_its_schedule_and_new_ends_compile_nothing():
    def run(end):
        agent = small("ppo", clip=rl.linear(1e-9, 0), learning_rate=rl.linear(0.01, 0, 0.5))
        agent = agent.with_metrics(
            coefficient=rl.term(shown, value=rl.linear(1, end)),
            weight=rl.term(shown, value=1, weight=rl.schedule(falling)),
        )
        return rl.train(KEY, agent, "CartPole-v1", 64, log_points=4).metrics

    metrics = run(5)
    assert_close(metrics["coefficient"], [1, 2, 3, 4])
    assert_close(metrics["weight"], falling(np.arange(4) / 4))
    assert (metrics["kl"] > 1e-7).tolist() == [True, True, False, False]
    with compiles() as names:
        metrics = run(-3)
    assert names == []
    assert_close(metrics["coefficient"], [1, 0, -1, -2])


@pytest.mark.parametrize("name", AGENTS)
def test_every_real_setting_takes_a_schedule(name):
    agent = small(name)
    real = {k: rl.linear(x, x) for k, x in agent.traced.items()}
    run = jax.eval_shape(lambda: rl.train(KEY, agent.replace(**real), counter_for(name), 160))
    assert run.agent.traced.keys() == real.keys()


def test_outside_training_a_schedule_has_its_final_value():
    agent = rl.ppo(entropy_weight=rl.linear(0.5, 0.25))
    assert agent.losses["entropy"].weight == 0.25
    assert agent.at_progress(0.5).losses["entropy"].weight == 0.375
    assert repr(agent) == "ppo(entropy_weight=linear(0.5, 0.25))"


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: rl.ppo(clip=optax.linear_schedule(0.2, 0, 100)), "count of updates"),
        (lambda: rl.term(shown, value=falling), "purerl.schedule"),
        (lambda: rl.ppo(gamma=rl.linear(0.9, 1.1)), r"gamma must be in \[0, 1\]"),
        (lambda: rl.ppo(gamma=rl.schedule(lambda p: 5 * p * (1 - p))), "gamma must be in"),
        (lambda: rl.ppo(epochs=rl.linear(4, 1)), "cannot follow a schedule"),
        (lambda: rl.sac(initial_temperature=rl.linear(1, 0.1)), "only the first value"),
        (lambda: rl.ppo_kl(kl_weight=rl.linear(1, 2)), "only the first value"),
        (lambda: rl.schedule(lambda p: 1 if p < 0.5 else 0), "jnp.where"),
        (lambda: rl.linear(0, np.inf), "finite"),
        (lambda: rl.linear(0, 1, fraction=0), "fraction"),
    ],
)
def test_a_schedule_that_cannot_work_is_refused(make, message):
    with pytest.raises(rl.UsageError, match=message):
        make()


def test_an_edit_to_what_a_schedule_reads_is_noticed(monkeypatch):
    agent = small("a2c", hidden_sizes=())
    env = counter(pay=rl.schedule(lambda progress: PAY + 0 * progress))
    policy = rl.Policy.of(rl.init(KEY, agent, env, 1), agent, env)
    assert rl.evaluate(KEY, policy, env, 1).returns == 4
    monkeypatch.setitem(globals(), "PAY", 2.0)
    assert rl.evaluate(KEY, policy, env, 1).returns == 8


PAY = 1.0


def test_a_piecewise_schedule_gives_each_value_an_equal_share():
    for parts, iterations in [(3, 3), (10, 70), (7, 100), (4, 1_001)]:
        steps = np.arange(iterations + 1, dtype=np.int32)
        at = jax.vmap(lambda i, n=iterations, k=parts: rl.piecewise(np.arange(k)).at(i / n))
        assert_close(jax.jit(at)(steps), np.minimum(steps * parts // iterations, parts - 1))
