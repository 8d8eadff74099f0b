"""PPO with random network distillation (Burda et al., 2019), on a task that needs exploration.

DeepSea pays only for one sequence of 12 moves, and charges for each of them. The error of a
predictor on a fixed random network is large in states that are new, and is added to the reward.
"""

import gymnax
import jax
from flax import linen as nn

import purerl as rl


def novelty(out, batch):
    x = out.normalize(batch.next_obs).reshape(len(batch.reward), -1)
    return ((out.apply("predictor", x) - out.apply("target", x)) ** 2).mean(-1)


env = rl.make_env(gymnax.make("DeepSea-bsuite", size=12))
plain = rl.ppo()
curious = (
    plain.with_networks(predictor=nn.Dense(32), target=nn.Dense(32))
    .with_losses(predict=rl.term(novelty, on="predictor"))
    .with_rewards(novelty=rl.term(novelty, weight=0.1))
)


def score(key, agent):
    run = rl.train(key, agent, env, steps=40_000)
    return rl.evaluate(key, run.policy, env).returns.mean()


keys = jax.random.split(jax.random.key(0), 4)
without, with_novelty = (jax.vmap(score, (0, None))(keys, agent) for agent in (plain, curious))
print(f"Return, of at most 0.99: {without.mean():.2f}, and {with_novelty.mean():.2f} with RND")
