"""What the loop needs of an environment."""

from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array

from purerl.errors import UsageError
from purerl.pytrees import Tree, pytree, static, strongly_typed
from purerl.spaces import Task


class Outcome(NamedTuple):
    """One step. When the episode ends, `obs` and `state` already belong to the next one."""

    obs: Tree
    state: Tree
    reward: Array
    terminated: Array
    truncated: Array
    final_obs: Tree  # where the step led, before any reset


class Simulator(Protocol):
    """The adapter of one suite. It must be hashable, and equal for equal dynamics."""

    @property
    def name(self) -> str: ...

    @property
    def truncates_only_at_limit(self) -> bool:
        """Whether truncations are known to lie `max_steps` or more apart."""

    def reset(self, key: Array, params: Tree) -> tuple[Tree, Tree]:
        """The first observation and state."""

    def draw(self, key: Array, params: Tree) -> Tree:
        """The part of a step that needs only its key. The key itself will always do."""

    def step(self, draw: Tree, state: Tree, action: Tree, params: Tree) -> Outcome: ...


@pytree
class Env:
    """An environment with its parameters, which JAX traces. `make_env` builds one."""

    params: Tree
    task: Task
    simulator: Simulator = static()
    time_limit_terminates: bool = static()

    @property
    def name(self) -> str:
        return self.simulator.name

    def reset(self, key: Array) -> tuple[Tree, Tree]:
        """The first observation and state of an episode."""
        return strongly_typed(self.simulator.reset(key, self.params))

    def step(self, key: Array, state: Tree, action: Tree) -> Outcome:
        """Take an action that is in the environment's own units."""
        return self.step_with(self.draw(key), state, action)

    def draw(self, key: Array) -> Tree:
        """The randomness of one step, which a rollout draws for all its steps at once."""
        return self.simulator.draw(key, self.params)

    def step_with(self, draw: Tree, state: Tree, action: Tree) -> Outcome:
        outcome = self.simulator.step(draw, state, action, self.params)
        terminated = _scalar("terminated", outcome.terminated, bool)
        truncated = _scalar("truncated", outcome.truncated, bool)
        return strongly_typed(
            outcome._replace(
                reward=_scalar("reward", outcome.reward, jnp.float32),
                terminated=terminated | truncated if self.time_limit_terminates else terminated,
                truncated=truncated,
            )
        )

    def __repr__(self) -> str:
        return f"Env({self.name!r}, {self.params})"


def _scalar(name: str, value: Array, dtype: jax.typing.DTypeLike) -> Array:
    if jnp.size(value) != 1:
        raise UsageError(f"the environment's {name} must be a scalar, got shape {jnp.shape(value)}")
    return jnp.reshape(value, ()).astype(dtype)
