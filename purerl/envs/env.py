"""What the loop needs of an environment."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array

from purerl.envs.tracing import explained
from purerl.errors import UsageError
from purerl.own_code import up_to_date
from purerl.pytrees import Tree, pytree, size_in_bytes, static, strongly_typed
from purerl.spaces import Task


class Outcome(NamedTuple):
    """One step. When the episode ends, `obs` and `state` already belong to the next one."""

    obs: Tree
    state: Tree
    reward: Array
    terminated: Array
    truncated: Array
    final_obs: Tree  # where the step led, before any reset


class Transition(NamedTuple):
    """One step with no reset after it. Once the episode has ended, `state` is of no use."""

    obs: Tree
    state: Tree
    reward: Array
    terminated: Array
    truncated: Array

    @classmethod
    def of(
        cls, obs: Tree, state: Tree, reward: Any, terminated: Any, truncated: Any = False
    ) -> "Transition":
        """From whichever types an environment returns."""
        return cls(
            *strongly_typed((obs, state)),
            _scalar("reward", reward, jnp.float32),
            _scalar("terminated", terminated, bool),
            _scalar("truncated", truncated, bool),
        )

    @property
    def ended(self) -> Array:
        return self.terminated | self.truncated

    def then(self, obs: Tree, state: Tree) -> Outcome:
        """The whole step, given where play goes on."""
        return Outcome(obs, state, self.reward, self.terminated, self.truncated, self.obs)


class Simulator(Protocol):
    """The adapter of one suite. It must be hashable, and equal for equal dynamics."""

    @property
    def name(self) -> str: ...

    @property
    def truncates_only_at_limit(self) -> bool:
        """Whether truncations are known to lie `max_steps` or more apart."""

    @property
    def settings(self) -> Mapping[str, Any]:
        """The static keywords that `make_env` was given, besides the limit."""

    def observation_space(self, params: Tree) -> Any:
        """As it was declared, or None."""

    def with_fields(self, env: "Env", fields: Mapping[str, Any]) -> "Env":
        """This simulator's `env` with other parameters, or another `max_steps_in_episode`."""

    def reset(self, key: Array, params: Tree) -> tuple[Tree, Tree]:
        """The first observation and state."""

    def draw(self, key: Array, params: Tree) -> Tree:
        """The part of a step that needs only its key. The key itself will always do."""

    def step(self, draw: Tree, state: Tree, action: Tree, params: Tree) -> Outcome: ...

    def transition(self, key: Array, state: Tree, action: Tree, params: Tree) -> Transition:
        """A step for a wrapper, which does its own resets."""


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

    @up_to_date
    @explained()
    def reset(self, key: Array) -> tuple[Tree, Tree]:
        """The first observation and state of an episode."""
        obs, state = strongly_typed(self.simulator.reset(key, self.params))
        now, then = (
            {path: re.sub(r"64(?=\[)", "32", kind) for path, kind in _types(x).items()}
            for x in (obs, self.task.observations.map(lambda field: field))
        )
        if now != then:
            raise UsageError(
                f"the observation of {self.name} was {_listed(then)} when the environment was "
                f"made, and is now {_listed(now)}; make the environment again"
            )
        return obs, state

    @up_to_date
    def step(self, key: Array, state: Tree, action: Tree) -> Outcome:
        """Take an action that is in the environment's own units."""
        return self.step_with(self.draw(key), state, action)

    def draw(self, key: Array) -> Tree:
        """The randomness of one step, which a rollout draws for all its steps at once."""
        return self.simulator.draw(key, self.params)

    @explained()
    def step_with(self, draw: Tree, state: Tree, action: Tree) -> Outcome:
        outcome = self.simulator.step(draw, state, action, self.params)
        step = Transition.of(*outcome[:-1])
        check_unchanged("state", strongly_typed(state), step.state)
        if self.time_limit_terminates:
            step = step._replace(terminated=step.ended)
        return Outcome(*step, strongly_typed(outcome.final_obs))

    def __repr__(self) -> str:
        return f"Env({self.name!r}, {self.params})"


def _scalar(name: str, value: Array, dtype: jax.typing.DTypeLike) -> Array:
    if jnp.size(value) != 1:
        raise UsageError(f"the environment's {name} must be a scalar, got shape {jnp.shape(value)}")
    return jnp.asarray(value, dtype).reshape(())


def is_small(tree: Tree) -> bool:
    """Whether there is memory to keep such a tree for each step of a whole rollout."""
    return size_in_bytes(tree) <= 2048


def _types(tree: Tree) -> dict[str, str]:
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path): f"{x.dtype}{list(x.shape)}" for path, x in leaves}


def _listed(types: Mapping[str, str]) -> str:
    return ", ".join(f"{path} {kind}".strip() for path, kind in types.items())


def check_unchanged(name: str, after_reset: Tree, after_step: Tree) -> None:
    """Raise unless a step keeps the layout, shapes and dtypes, as a compiled loop needs."""
    before, after = _types(after_reset), _types(after_step)
    for field in {**before, **after}:
        if before.get(field) != after.get(field):
            raise UsageError(
                f"the environment's {name}{field} is {before.get(field, 'missing')} after reset "
                f"and {after.get(field, 'missing')} after step; they must be the same"
            )
    layouts = [jax.tree.structure(tree) for tree in (after_reset, after_step)]
    if layouts[0] != layouts[1]:  # type: ignore[operator]
        raise UsageError(
            f"the environment's {name} is laid out as {layouts[0]} after reset and as "
            f"{layouts[1]} after step; they must be the same"
        )
