"""How an agent chooses actions while it trains."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from purerl.base.pytrees import Scalar, Tree, pytree, select
from purerl.base.schedules import Linear
from purerl.distributions import Distribution, epsilon_greedy
from purerl.errors import UsageError
from purerl.experience import Clock
from purerl.networks.layout import InEnvLayout
from purerl.networks.outputs import Outputs
from purerl.spaces import ActionSpace, Box, draw_noise, noise_from_normal, uniform_action

Behavior = Callable[[Outputs, Clock], Distribution]


def own_policy(out: Outputs, clock: Clock) -> Distribution:
    return out.policy


def decaying_epsilon(start: Scalar, end: Scalar, fraction: Scalar) -> Behavior:
    """Epsilon-greedy, with epsilon falling linearly over a `fraction` of the budget."""

    def behavior(out: Outputs, clock: Clock) -> Distribution:
        return epsilon_greedy(
            out.q_values, Linear(start, end, fraction).at(clock.progress), out.mask
        )

    return behavior


def given_policy(policy: Any) -> Behavior:
    """A trained `Policy`, or a function from one raw observation to a distribution."""

    def behavior(out: Outputs, clock: Clock) -> Distribution:
        task = out.model.task
        function = getattr(policy, "distribution", policy)
        distribution = jax.vmap(function)(task.observations.widen(out.obs))
        if isinstance(distribution, InEnvLayout):
            distribution = distribution.flat
        if not hasattr(distribution, "rescaled" if isinstance(task.actions, Box) else "logits"):
            raise UsageError(
                "behavior_policy must return a distribution of purerl.distributions that fits "
                f"the actions, got {type(distribution).__name__}"
            )
        if not isinstance(task.actions, Box):
            return task.actions.distribution(distribution.logits, out.mask)
        center, unit = task.actions.center_and_unit
        flat = jax.tree.map(lambda x: x.reshape(len(x), -1), distribution)
        return flat.rescaled(-center / unit, 1 / unit)

    return behavior


@dataclass(frozen=True)
class Exploration:
    behavior: Behavior = own_policy
    random_warmup: bool = False  # act uniformly at random while replay warms up
    keeps_log_prob: bool = False  # record it, for weights that correct for the behaviour

    def choose(
        self, out: Outputs, noise: Array, clock: Clock, warming_up: Array | bool
    ) -> tuple[Array, Array | None]:
        distribution = self.behavior(out, clock)
        action = distribution.sample_with(noise)
        chosen = (action, distribution.log_prob(action))
        if self.random_warmup:
            uniform = uniform_action(out.model.task.actions, noise, out.mask)
            chosen = select(jnp.asarray(warming_up), uniform, chosen)
        return chosen[0], chosen[1] if self.keeps_log_prob else None


@pytree
class LastNoise:
    normal: Array
    exists: Array  # not at an episode's first step


@dataclass(frozen=True)
class Noise:
    """The noise behind sampled actions, independent from step to step or correlated.

    Correlated noise follows z' = c z + sqrt(1 - c^2) e, a discrete Ornstein-Uhlenbeck process.
    Each z is standard normal, so a single step's noise is the same with any `correlation` c.
    """

    space: ActionSpace
    correlation: Scalar | None

    def start(self) -> Tree:
        if self.correlation is None:
            return ()
        return LastNoise(jnp.zeros(self.space.noise_shape, jnp.float32), jnp.array(False))

    def draw(self, key: Array, shape: tuple[int, ...]) -> Array:
        if self.correlation is None:
            return draw_noise(key, self.space, shape)
        return jax.random.normal(key, (*shape, *self.space.noise_shape), jnp.float32)

    def next(self, last: Tree, drawn: Array) -> tuple[Array, Tree]:
        """This step's noise, and what the next step needs of it."""
        if self.correlation is None:
            return drawn, ()
        kept = self.correlation * last.normal + jnp.sqrt(1 - self.correlation**2) * drawn
        normal = select(last.exists, kept, drawn)
        return noise_from_normal(self.space, normal), LastNoise(normal, jnp.ones_like(last.exists))
