"""An environment from a plain `reset` and `step`: we count the time and start the next episode."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array

from purerl.base.pytrees import Tree, strongly_typed
from purerl.envs import declared, parameters
from purerl.envs.env import Env, Outcome, Transition, is_small
from purerl.envs.info import scalars_of
from purerl.envs.make import make_env
from purerl.envs.parameters import LIMIT
from purerl.envs.restarts import restart_if
from purerl.envs.tracing import explained
from purerl.errors import UsageError
from purerl.own_code import edition
from purerl.spaces import Task


class Dynamics(Protocol):
    """One episode of a task. It must be hashable, and equal for equal dynamics."""

    @property
    def name(self) -> str: ...

    def reset(self, key: Array, params: Tree) -> tuple[Tree, Tree]:
        """The first observation and state."""

    def step(self, key: Array, state: Tree, action: Tree, params: Tree) -> tuple[Any, ...]:
        """The observation, state, reward and `terminated`, and optionally `truncated` and info."""


class Timed(NamedTuple):
    time: Array  # steps since the episode began
    inner: Tree


@dataclass(frozen=True)
class Episodic:
    """The simulator that plays one episode of its dynamics after another."""

    dynamics: Dynamics
    max_steps: int | None
    draws_resets: bool
    truncates_only_at_limit: bool
    declared: Any = dataclasses.field(compare=False)
    # Above 0, a rollout sees to the resets, and expects its episodes to last at least this long.
    steps_per_start: int = dataclasses.field(default=0, kw_only=True)
    restarts: bool = dataclasses.field(default=True, kw_only=True)

    @property
    def name(self) -> str:
        return self.dynamics.name

    @property
    def settings(self) -> Mapping[str, Any]:
        return {}

    def observation_space(self, params: Tree) -> Any:
        return self.declared

    def with_fields(self, env: Env, fields: Mapping[str, Any]) -> Env:
        fields = dict(fields)
        limit = parameters.whole_limit(fields.pop(LIMIT)) if LIMIT in fields else self.max_steps
        return dataclasses.replace(
            env,
            params=parameters.typed(parameters.changed(env.params, fields)),
            task=dataclasses.replace(env.task, max_steps=limit),
            simulator=dataclasses.replace(self, max_steps=limit),
        )

    def reset(self, key: Array, params: Tree) -> tuple[Tree, Timed]:
        obs, state = _reset(self.dynamics, key, params)
        return obs, Timed(jnp.zeros((), jnp.int32), state)

    def draw(self, key: Array, params: Tree) -> Tree:
        step_key, reset_key = jax.random.split(key)
        return step_key, self.reset(reset_key, params) if self.draws_resets else reset_key

    def step(self, draw: Tree, state: Timed, action: Tree, params: Tree) -> Outcome:
        key, start = draw
        step = self.transition(key, state, action, params)
        fresh = start if self.draws_resets else jax.eval_shape(self.reset, start, params)
        step._replace(state=step.state.inner).check_like(fresh[0], fresh[1].inner)
        if self.draws_resets:
            return step.restarting_from(*start)
        reached = (step.obs, step.state)
        if not self.restarts:
            return step.then(*reached)
        return step.then(*restart_if(step.ended, self.reset, (start, params), reached))

    def transition(self, key: Array, state: Timed, action: Tree, params: Tree) -> Transition:
        step, may_truncate = _step(self.dynamics.step(key, state.inner, action, params))
        if self.truncates_only_at_limit and may_truncate:
            raise UsageError(
                f"the step of {self.name} did not return `truncated` when the environment was "
                "made, and now does; make the environment again"
            )
        time = state.time + 1
        late = self.max_steps is not None and time >= self.max_steps
        return step._replace(state=Timed(time, step.state), truncated=step.truncated | late)


def _reset(dynamics: Dynamics, key: Array, params: Tree) -> tuple[Tree, Tree]:
    result = dynamics.reset(key, params)
    if not isinstance(result, tuple) or len(result) != 2:
        raise UsageError("the environment's reset must return (obs, state)")
    return strongly_typed(result)


def _step(result: Any) -> tuple[Transition, bool]:
    """A step's result, and whether a user's function gave a `truncated` of its own."""
    if isinstance(result, Transition):
        return result, False
    values = list(result) if isinstance(result, tuple) else []
    info = values.pop() if values and isinstance(values[-1], Mapping) else None
    if len(values) not in (4, 5):
        raise UsageError(
            "the environment's step must return (obs, state, reward, terminated), "
            "then truncated if it has one, and then a dict of info if it has one"
        )
    return Transition.of(*values, info=info), len(values) == 5  # type: ignore[misc]


def from_dynamics(
    dynamics: Dynamics,
    actions: Any,
    observations: Any = None,
    params: Tree = None,
    max_steps: int | None = None,
    usual_way: Callable[[str], str] | None = None,
) -> Env:
    """`env_from_functions`, for functions that are the methods of one object.

    With a `usual_way` to report an entry of the info, given its name, all entries are reported.
    """
    space, params = declared.action_space(actions), parameters.typed(params)
    max_steps = None if max_steps is None else parameters.whole_limit(max_steps)
    with edition(params, dynamics):
        obs, state, info, may_truncate = _first_step.eval_shape(dynamics, space, params)
    task = Task(space, declared.observations(obs, observations, binary=False), max_steps)
    task.check()
    small = is_small((obs, state))
    simulator = Episodic(dynamics, max_steps, small, not may_truncate, observations)
    usual = tuple((name, usual_way(name)) for name in sorted(scalars_of(info))) if usual_way else ()
    return Env(params, task, simulator, False, report=usual, usual_report=usual)


@functools.partial(jax.jit, static_argnums=0)  # traced once, however often it is built
@explained()
def _first_step(dynamics: Dynamics, space: Any, params: Tree) -> tuple[Tree, ...]:
    key = jax.random.key(0)
    obs, state = _reset(dynamics, key, params)
    step, may_truncate = _step(dynamics.step(key, state, space.to_env(space.example()), params))
    return obs, state, step.info, [step.truncated] if may_truncate else []


@dataclass(frozen=True)
class _Functions:
    name: str
    reset: Callable[..., Any]
    step: Callable[..., Any]


def env_from_functions(
    reset: Callable[[Array, Tree], tuple[Tree, Tree]],
    step: Callable[[Array, Tree, Tree, Tree], tuple[Any, ...]],
    actions: Any,
    observations: Any = None,
    *,
    params: Tree = None,
    max_steps_in_episode: int | None = None,
    name: str = "MyEnv",
    report: Mapping[str, str] | None = None,
) -> Env:
    """An environment from two pure functions, which need not count time or start over.

    Args:
        reset: `(key, params) -> (obs, state)`.
        step: `(key, state, action, params) -> (obs, state, reward, terminated)`. A fifth value
            is `truncated`, for an episode that is cut short by something other than the limit.
            A dict as the last value is the step's info.
        actions: A space of `purerl.spaces`, gymnax or Gymnasium.
        observations: Likewise, or a dict or tuple of spaces. It tells which integers are labels,
            and gives `check_env` the bounds.
        params: A dict, dataclass or named tuple of numbers and arrays. They are traced, and
            `make_env` and sweeps set them by name.
        max_steps_in_episode: The step at which an episode is truncated.
        name: What logs and plots call it.
        report: As in `make_env`.
    """
    functions: Any = _Functions(name, reset, step)
    params, varying = parameters.without_varying(params)
    env = from_dynamics(functions, actions, observations, params, max_steps_in_episode)
    return make_env(env, report=report, **varying)
