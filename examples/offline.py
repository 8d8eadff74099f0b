"""Offline Q-learning: balance the pole from stored steps of a policy that never could.

The steps here are of random actions, and could as well come from a file. The agent that learns
from them takes no step in the environment.
"""

import jax

import purerl as rl

env, key = rl.make_env("CartPole-v1"), jax.random.key(0)


def random_step(carry, key):
    (obs, state), (action_key, key) = carry, jax.random.split(key)
    action = jax.random.randint(action_key, (), 0, 2)
    step = env.step(key, state, action)
    record = (obs, action, step.reward, step.terminated, step.truncated, step.final_obs)
    return (step.obs, step.state), record


_, records = jax.lax.scan(random_step, env.reset(key), jax.random.split(key, 50_000))
data = rl.as_steps(*records)
random_return = data.reward.sum() / (data.terminated | data.truncated).sum()

# With one environment and rollouts of one step, the budget counts updates.
agent, updates = rl.dqn(num_envs=1), 20_000


def score(key):
    def learn(iteration, state):
        state, _ = rl.update(state, agent, env, data, iteration)
        return state

    state = jax.lax.fori_loop(0, updates, learn, rl.init(key, agent, env, steps=updates))
    return rl.evaluate(key, rl.Policy.of(state, agent, env), env).returns.mean()


learned = jax.vmap(score)(jax.random.split(key, 4))
print(f"Return: {random_return:.0f} in the data, and {learned.mean():.0f} after learning from it")
