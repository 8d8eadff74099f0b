"""An auxiliary head teaches the actor's torso what a noisy reward cannot.

The right answer is the product of four of ten signs, so no one sign says anything about it.
The info gives it away after each step. A head learns to predict it from the actor's features, and
that trains the torso too.
"""

import jax
from flax import linen as nn

import purerl as rl


def reset(key, params):
    signs = jax.random.rademacher(key, (10,), float)
    return signs, signs


def step(key, signs, action, params):
    answer = signs[:4].prod()
    reward = (2 * action - 1) * answer + 3 * jax.random.normal(key)
    return signs, signs, reward, True, {"answer": answer}


def prediction_error(out, batch):
    return (out.apply("head", out.features)[:, 0] - batch.info["answer"]) ** 2


env = rl.env_from_functions(reset, step, rl.spaces.Discrete(2), max_steps_in_episode=1)
plain = rl.ppo()
helped = plain.with_networks(head=nn.Dense(1)).with_losses(
    predict=rl.term(prediction_error, on=("actor", "head"))
)


def score(key, agent):
    run = rl.train(key, agent, env, steps=60_000)
    return rl.evaluate(key, run.policy, env, episodes=10_000).returns.mean()


keys = jax.random.split(jax.random.key(0), 8)
without, with_head = (jax.vmap(score, (0, None))(keys, agent) for agent in (plain, helped))
print(f"Return, of at most 1: {without.mean():.2f}, and {with_head.mean():.2f} with the head")
