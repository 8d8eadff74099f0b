"""What the loop needs of an environment."""

import re
from collections.abc import Callable, Mapping
from dataclasses import field
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array

from purerl.base.pytrees import (
    Replaceable,
    Tree,
    Unpacks,
    first_mismatch,
    pytree,
    select,
    size_in_bytes,
    static,
    strongly_typed,
    types_of,
)
from purerl.envs.info import Info, Report, Tally, as_info
from purerl.envs.tracing import explained
from purerl.errors import UsageError
from purerl.own_code import edition, up_to_date
from purerl.spaces import Task


@pytree
class Outcome(Unpacks):
    """One step. When the episode ends, `obs` and `state` already belong to the next one.

    It unpacks as its first six fields.
    """

    obs: Tree
    state: Tree
    reward: Array
    terminated: Array
    truncated: Array
    final_obs: Tree  # where the step led, before any reset
    info: Info = field(default_factory=dict)
    tally: Tally | None = None  # of the info, over all the steps that this one stands for
    _fields = ("obs", "state", "reward", "terminated", "truncated", "final_obs")

    @property
    def ended(self) -> Array:
        return self.terminated | self.truncated


class Transition(NamedTuple):
    """One step with no reset after it. Once the episode has ended, `state` is of no use."""

    obs: Tree
    state: Tree
    reward: Array
    terminated: Array
    truncated: Array
    info: Info
    tally: Tally

    @classmethod
    def of(
        cls,
        obs: Tree,
        state: Tree,
        reward: Any,
        terminated: Any,
        truncated: Any = False,
        info: Any = None,
        tally: Tally | None = None,
    ) -> "Transition":
        """From whichever types an environment returns."""
        return cls(
            *strongly_typed((obs, state)),
            _scalar("reward", reward, jnp.float32),
            _scalar("terminated", terminated, bool),
            _scalar("truncated", truncated, bool),
            info := as_info(info),
            tally or Tally.of(info),
        )

    @property
    def ended(self) -> Array:
        return self.terminated | self.truncated

    def then(self, obs: Tree, state: Tree) -> Outcome:
        """The whole step, given where play goes on."""
        return Outcome(obs, state, *self[2:5], self.obs, self.info, self.tally)

    def restarting_from(self, obs: Tree, state: Tree) -> Outcome:
        """The whole step, given the start of the next episode, in case this one has ended."""
        self.check_like(obs, state)
        return self.then(*select(self.ended, (obs, state), (self.obs, self.state)))

    def check_like(self, first_obs: Tree, first_state: Tree) -> None:
        check_unchanged("obs", first_obs, self.obs)
        check_unchanged("state", first_state, self.state)


def repeated(step: Callable[[Array, Tree], Transition], keys: Array, state: Tree) -> Transition:
    """A `step(key, state)` for each key, or until the episode ends, as one.

    Rewards and the info's numbers are added up. A flag in the info is set if it was in any step.
    """

    def again(carry: tuple[Transition, Array], key: Array) -> tuple[Tree, None]:
        so_far, is_first = carry
        new = step(key, so_far.state)
        joined = new._replace(
            reward=so_far.reward + new.reward,
            info=jax.tree.map(_added, so_far.info, new.info),
            tally=so_far.tally.then(new.tally),
        )
        return (select(so_far.ended, so_far, select(is_first, new, joined)), jnp.array(False)), None

    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(step, keys[0], state)._replace(state=None))
    return jax.lax.scan(again, (blank._replace(state=state), jnp.array(True)), keys)[0][0]


def _added(earlier: Array, later: Array) -> Array:
    return later if jnp.issubdtype(later.dtype, jax.dtypes.extended) else earlier + later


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
class Env(Replaceable):
    """An environment with its parameters, which JAX traces. `make_env` builds one."""

    params: Tree
    task: Task
    simulator: Simulator = static()
    time_limit_terminates: bool = static()
    report: Report = static(default=())
    usual_report: Report = static(default=())  # a suite's own
    # The parameters that follow a schedule or differ by parallel environment. For those, `params`
    # has the final value or the first environment's.
    varying: dict[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.simulator.name

    def with_fields(self, fields: Mapping[str, Any]) -> "Env":
        """With plain values for some parameters, and for any that follow from those."""
        changed = self.simulator.with_fields(self, fields) if fields else self
        return changed.replace(
            report=self.report, usual_report=self.usual_report, varying=self.varying
        )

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
        """All of a step that follows from its key alone, such as the next episode's start."""
        return self.simulator.draw(key, self.params)

    @explained()
    def step_with(self, draw: Tree, state: Tree, action: Tree) -> Outcome:
        outcome = self.simulator.step(draw, state, action, self.params)
        step = Transition.of(*outcome[:5], info=outcome.info, tally=outcome.tally)  # type: ignore[misc]
        check_unchanged("state", strongly_typed(state), step.state)
        if self.time_limit_terminates:
            step = step._replace(terminated=step.ended)
        tally = Tally.empty(self.report).then(step.tally) if self.report else None
        return Outcome(*step[:5], strongly_typed(outcome.final_obs), step.info, tally)

    def info_shapes(self) -> Info:
        """The shape and dtype of each entry of a step's info."""
        with edition(self):
            return _first_info.eval_shape(self.replace(report=(), varying={}))

    def __repr__(self) -> str:
        return f"Env({self.name!r}, {self.params})"


@jax.jit
def _first_info(env: Env) -> Info:
    key, actions = jax.random.key(0), env.task.actions
    return env.step(key, env.reset(key)[1], actions.to_env(actions.example())).info


def _scalar(name: str, value: Array, dtype: jax.typing.DTypeLike) -> Array:
    if jnp.size(value) != 1:
        raise UsageError(f"the environment's {name} must be a scalar, got shape {jnp.shape(value)}")
    return jnp.asarray(value, dtype).reshape(())


def is_small(tree: Tree) -> bool:
    """Whether there is memory to keep such a tree for each step of a whole rollout."""
    return size_in_bytes(tree) <= 2048


def _types(tree: Tree) -> dict[str, str]:
    return types_of(tree, jax.tree_util.keystr)


def _listed(types: Mapping[str, str]) -> str:
    return ", ".join(f"{path} {kind}".strip() for path, kind in types.items())


def check_unchanged(name: str, after_reset: Tree, after_step: Tree) -> None:
    """Raise unless a step keeps the layout, shapes and dtypes, as a compiled loop needs."""
    if mismatch := first_mismatch(_types(after_reset), _types(after_step)):
        path, before, after = mismatch
        raise UsageError(
            f"the environment's {name}{path} is {before} after reset and {after} after step; "
            "they must be the same"
        )
    layouts = [jax.tree.structure(tree) for tree in (after_reset, after_step)]
    if layouts[0] != layouts[1]:  # type: ignore[operator]
        raise UsageError(
            f"the environment's {name} is laid out as {layouts[0]} after reset and as "
            f"{layouts[1]} after step; they must be the same"
        )
