"""A curriculum on an environment's parameter: the way to the goal grows as the agent learns.

Each step along a ledge has one safe move in three, and only its end pays. Random moves cross all
16 steps once in 43 million tries. Evaluation has the parameter's final value, so both agents are
scored on the whole way.
"""

import jax
import jax.numpy as jnp

import purerl as rl

LENGTH = 16
SAFE_MOVES = jax.random.randint(jax.random.key(1), (LENGTH + 1,), 0, 3)


def reset(key, params):
    left = jnp.round(params["distance"]).astype(int)
    return left, left


def step(key, left, action, params):
    safe = action == SAFE_MOVES[left]
    arrived = safe & (left == 1)
    return left - 1, left - 1, arrived, arrived | ~safe


moves, places = rl.spaces.Discrete(3), rl.spaces.Discrete(LENGTH + 1)
ledge = rl.env_from_functions(reset, step, moves, places, params={"distance": float(LENGTH)})
growing = rl.make_env(ledge, distance=rl.linear(1, LENGTH, fraction=0.8))


def score(key, env):
    run = rl.train(key, rl.ppo(learning_rate_decay=0, entropy_weight=0.03), env, steps=100_000)
    return rl.evaluate(key, run.policy, env).returns.mean()


keys = jax.random.split(jax.random.key(0), 4)
without, with_curriculum = (jax.vmap(score, (0, None))(keys, env) for env in (ledge, growing))
print(f"Success: {without.mean():.0%}, and {with_curriculum.mean():.0%} with the curriculum")
