"""A task whose every number is known, and an agent with one of each addition."""

import jax.numpy as jnp
from flax import linen as nn

import purerl as rl
from purerl.spaces import Box, Discrete
from tests.helpers import CONTINUOUS_ONLY, small


def _reset(key, params):
    return jnp.zeros(1), 0


def _step(key, time, action, params):
    time += 1
    info = {"cost": 1.0 * time, "second": time == 2, "deep": {"pay": params["pay"]}}
    info |= {"wide": jnp.ones(50), "text": "ignored"}
    return jnp.float32(time)[None], time, params["pay"], False, info


def counter(continuous=False, **changes):
    """Episodes of four steps, which each pay `pay`, and cost 1, 2, 3 and 4."""
    actions = Box(10.0, 14.0, (1,)) if continuous else Discrete(2)
    env = rl.env_from_functions(_reset, _step, actions, params={"pay": 1.0}, max_steps_in_episode=4)
    return rl.make_env(env, **changes)


def counter_for(name, **changes):
    return counter(name in CONTINUOUS_ONLY, **changes)


def novelty(out, batch):
    x = out.normalize(batch.next_obs)
    return ((out.apply("predictor", x) - out.apply("target", x)) ** 2).mean(-1)


def cost(out, batch):
    return batch.info["cost"]


def probe_error(out, batch):
    return (out.apply("probe", out.features)[:, 0] - batch.info["cost"]) ** 2


def falling(progress):
    return 0.1 * (1 - progress) ** 2


def with_everything(name="ppo", **settings):
    probe = rl.network(nn.Dense(1), learning_rate=rl.linear(0.02, 0.01))
    return (
        small(name, critic_hidden_sizes=(6,), **settings)
        .with_networks(predictor=nn.Dense(3), target=nn.Dense(3), probe=probe)
        .with_losses(
            predict=rl.term(novelty, on="predictor"),
            probe=rl.term(probe_error, weight=rl.schedule(falling), on=("actor", "probe")),
        )
        .with_rewards(novelty=rl.term(novelty, weight=rl.linear(0.1, 0.0)))
        .with_metrics(spent=cost)
    )


def full_env(name="ppo"):
    return counter_for(name, pay=rl.per_env([1.0, 3.0]), report={"cost": "sum", "deep/pay": "last"})


@rl.algorithm(rl.a2c, num_envs=4, hidden_sizes=(8,), rollout_length=4)
def thrifty(agent, *, price=0.5):
    """A2C that pays for its costs."""
    return agent.with_rewards(cost=rl.term(cost, weight=-price))
