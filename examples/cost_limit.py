"""PPO-Lagrangian (Ray et al., 2019): earn the most reward that a limit on a cost allows.

A cart earns its speed, and its info has the fuel that it burns. Fuel has a price, which the agent
pays out of its reward. The price is learned: it rises while the cart burns more than the limit.
"""

import jax
import jax.numpy as jnp
from flax import linen as nn

import purerl as rl

LENGTH, LIMIT = 20, 5.0  # an episode's steps, and the fuel that it may burn


def step(key, speed, throttle, params):
    speed = 0.5 * speed + 0.5 * throttle
    return speed, speed, speed[0], False, {"fuel": throttle[0] ** 2}


def reset(key, params):
    return jnp.zeros(1), jnp.zeros(1)


class Price(nn.Module):
    @nn.compact
    def __call__(self):
        return nn.softplus(self.param("raw", nn.initializers.zeros, ()))


def fuel_bill(out, batch, allowed=0.0):
    return -out.apply("price") * (batch.info["fuel"] - allowed)


env = rl.env_from_functions(reset, step, rl.spaces.Box(-1, 1, (1,)), max_steps_in_episode=LENGTH)
env = rl.make_env(env, report={"fuel": "sum"})
plain = rl.ppo(gamma=0.9)
limited = (
    plain.with_networks(price=rl.network(Price(), learning_rate=3e-3))
    .with_rewards(fuel=fuel_bill)
    .with_losses(price=rl.term(fuel_bill, allowed=LIMIT / LENGTH, on="price"))
)

key, fuel = jax.random.key(0), {}
for name, agent in {"plain": plain, "limited": limited}.items():
    result = rl.evaluate(key, rl.train(key, agent, env, 200_000).policy, env, greedy=False)
    fuel[name] = result.info["fuel"].mean()
    print(f"{name}: return {result.returns.mean():.1f}, fuel {fuel[name]:.1f} of {LIMIT}")
