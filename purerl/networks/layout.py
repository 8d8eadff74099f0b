"""A distribution over actions as the environment takes them."""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from purerl.base.pytrees import Tree, pytree, repeat
from purerl.distributions import Distribution
from purerl.spaces import ActionSpace, Box, Discrete, MultiDiscrete, flat_action


def in_env_units(policy: Distribution, space: ActionSpace, samples: int) -> Distribution:
    if not isinstance(space, Box):
        return policy
    return policy.rescaled(*repeat(space.center_and_unit, samples))  # type: ignore[union-attr]


def in_env_layout(flat: Distribution, space: ActionSpace) -> Any:
    """The distribution itself, wherever its actions are already the environment's."""
    if isinstance(space, Discrete):
        same = space.start == 0
    elif isinstance(space, MultiDiscrete):
        same = space.structure is None and len(space.shape) == 1 and not any(space.starts)
    else:
        same = len(space.shape) == 1 and not space.pinned
    return flat if same else InEnvLayout(flat, space)


@pytree
class InEnvLayout:
    """Actions have the environment's shape and structure, and are counted from its starts.

    Other attributes, such as `mean` and `probs`, are those of the `flat` distribution. A dimension
    whose bounds are equal always has that value, and adds nothing to a density or an entropy.
    """

    flat: Any
    space: ActionSpace

    def sample(self, key: Array) -> Tree:
        return self._laid_out(self.flat.sample(key))

    def mode(self) -> Tree:
        return self._laid_out(self.flat.mode())

    def log_prob(self, action: Tree) -> Array:
        if not isinstance(self.space, Box):
            return self.flat.log_prob(self.space.from_env(action))
        action, shape = jnp.asarray(action), self.flat.mean.shape
        if action.shape != shape:
            action = flat_action(action, self.space.shape)
        return self._summed(lambda flat, action: flat.log_prob(action), action)

    def entropy(self) -> Array:
        return self._summed(lambda flat: flat.entropy())

    def kl(self, other: Self) -> Array:
        return self._summed(lambda flat, other: flat.kl(other), getattr(other, "flat", other))

    def _summed(self, function: Callable[..., Array], *others: Any) -> Array:
        """Over the dimensions that can vary."""
        if not isinstance(self.space, Box):
            return function(self.flat, *others)
        each = function(*jax.tree.map(lambda x: x[..., None], (self.flat, *others)))
        return jnp.where(self.space.low < self.space.high, each, 0.0).sum(-1)

    def _laid_out(self, action: Array) -> Tree:
        space = self.space
        if isinstance(space, Box):
            action = jnp.where(space.low < space.high, action, space.low)
            return action.reshape((*action.shape[:-1], *space.shape))
        to_env = space.to_env
        for _ in range(action.ndim - space.example().ndim):
            to_env = jax.vmap(to_env)
        return to_env(action)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "flat":
            raise AttributeError(name)
        return getattr(self.flat, name)
