"""Tasks with one right answer, each of which a common fault gets wrong."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from gymnax.environments import spaces
from gymnax.environments.environment import Environment, EnvParams, EnvState


@struct.dataclass
class _Owed(EnvState):
    owed: jax.Array


class _OneState(Environment):
    limit = 1

    @property
    def default_params(self):
        return EnvParams(max_steps_in_episode=self.limit)

    def reset_env(self, key, params):
        return jnp.ones(1), EnvState(time=0)

    def step_env(self, key, state, action, params):
        reward, terminated = self.outcome(action)
        return jnp.ones(1), EnvState(time=state.time + 1), reward, terminated, {}

    def observation_space(self, params):
        return spaces.Box(0, 1, (1,))


class CashOut(_OneState):
    """Quit for 10, or stay for 1 a step, with a time limit of 5.

    Staying is worth 100 at gamma 0.99, but under 10 to an agent that takes the limit for the end.
    A policy that stays scores 5.
    """

    limit = 5

    def __init__(self, continuous):
        self.continuous = continuous

    def outcome(self, action):
        quits = jnp.squeeze(action) > 0
        return jnp.where(quits, 10.0, 1.0), quits

    def action_space(self, params):
        return spaces.Box(-1.0, 1.0, (1,)) if self.continuous else spaces.Discrete(2)


class Invest(CashOut):
    """Pay up to 0.5 now, to be paid twice that in the next state, with a time limit of 1.

    The pay-off is seen only through the bootstrap. Starts pay 0 to 1, so a policy that invests
    scores about 0, and one that does not, 0.5.
    """

    limit = 1

    def reset_env(self, key, params):
        state = _Owed(time=0, owed=jax.random.uniform(key))
        return state.owed[None], state

    def step_env(self, key, state, action, params):
        share = (jnp.squeeze(action) + 1) / 2 if self.continuous else 1.0 * action
        after = _Owed(time=state.time + 1, owed=share)
        return share[None], after, state.owed - share / 2, jnp.array(False), {}


class FarOptimum(_OneState):
    """One step, whose best action lies inside bounds that are far from zero and unlike each other.

    The reward is minus the squared distance to it, in half-widths of the bounds.
    """

    low, high, best = np.array([10.0, -300.0]), np.array([12.0, -100.0]), np.array([11.5, -260.0])

    def outcome(self, action):
        return -jnp.sum(jnp.square(2 * (action - self.best) / (self.high - self.low))), jnp.array(
            True
        )

    def action_space(self, params):
        return spaces.Box(self.low, self.high, (2,))
