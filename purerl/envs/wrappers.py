"""Environments made from others. Each starts afresh when an episode ends."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from purerl.base.pytrees import Tree, is_traced
from purerl.base.ranges import uniform
from purerl.envs import parameters
from purerl.envs.env import Env, Simulator, Transition, is_small, repeated
from purerl.envs.functions import Episodic
from purerl.envs.hosted import is_hosted
from purerl.envs.make import EnvLike, make_env
from purerl.envs.parameters import LIMIT, whole_number
from purerl.errors import UsageError, brief
from purerl.own_code import edition
from purerl.spaces import MASK_KEY, Field, Observations, Task, check_channels


def frame_stack(env: EnvLike, frames: int, channels_first: bool | None = None) -> Env:
    """Observe the last `frames` observations, oldest first. An episode's first one fills them all.

    Vectors and images are joined along their last axis, and scalars and matrices gain one.
    With `channels_first`, that is the first axis. An action mask is not stacked.
    """
    env, frames = make_env(env), whole_number("frames", frames)
    for field in env.task.observations.fields:
        check_channels("frame_stack", field.shape, channels_first)
    return _FrameStack.around(env, frames=frames, axis=0 if channels_first else -1)


def action_repeat(env: EnvLike, times: int) -> Env:
    """Take each action `times` times, or until the episode ends, and add up rewards and info.

    Budgets, episode lengths and the time limit then count the agent's decisions.
    """
    return _ActionRepeat.around(make_env(env), times=whole_number("times", times))


def time_limit(env: EnvLike, steps: int) -> Env:
    """Truncate each episode after `steps` steps, in place of any limit that it has."""
    env, steps = make_env(env), whole_number("steps", steps)
    if steps == env.task.max_steps:
        return env
    if is_hosted(env):
        return make_env(env, max_steps_in_episode=steps, time_limit_terminates=False)
    if steps > (env.task.max_steps or math.inf):
        return make_env(env, max_steps_in_episode=steps)
    # A cut before the task's own end is never that end.
    return _Wrapper.around(make_env(env, time_limit_terminates=False), steps)


def randomize(env: EnvLike, **ranges: tuple[float, float] | Callable[[Array], Any]) -> Env:
    """Draw some parameters anew for each episode. The agent does not see them.

    Each keyword gives a parameter a range `(low, high)`, or a function of a number that is
    uniform in [0, 1), such as `purerl.log_uniform(low, high)`.
    """
    draws = tuple((name, _as_draw(name, x)) for name, x in sorted(ranges.items()))
    for name in ranges.keys() & (env := make_env(env)).varying.keys():
        raise UsageError(f"{name} is {env.varying[name]}, so it cannot also be drawn")
    return _Randomized.around(env, draws=draws)


@dataclass(frozen=True)
class _Wrapper:
    """Dynamics that pass everything on to the inner environment, whose parameters they share."""

    inner: Simulator
    inner_observations: Observations
    inner_limit: int | None
    kind: ClassVar[str] = "time_limit"

    @classmethod
    def around(cls, env: Env, limit: int | None = None, **settings: Any) -> Env:
        if is_hosted(env):
            raise UsageError(
                f"{env.name} runs on the host, so {cls.kind} cannot wrap it; apply one of "
                "gymnasium.wrappers in the function that you give to from_gymnasium"
            )
        wrapper = cls(env.simulator, env.task.observations, env.task.max_steps, **settings)
        if limit is None and env.task.max_steps is not None:
            limit = math.ceil(env.task.max_steps / wrapper.inner_steps)
        with edition(env, *settings.values()):
            small = is_small(jax.eval_shape(lambda: wrapper.reset(jax.random.key(0), env.params)))
        spacing = 0 if small else getattr(env.simulator, "steps_per_start", 0)
        once = env.simulator.truncates_only_at_limit
        simulator = _Wrapped(wrapper, limit, small, once, None, steps_per_start=spacing)
        task = Task(env.task.actions, wrapper.observations, limit)
        return dataclasses.replace(env, task=task, simulator=simulator)

    @property
    def name(self) -> str:
        return f"{self.kind}({self.inner.name})"

    @property
    def observations(self) -> Observations:
        return self.inner_observations

    @property
    def inner_steps(self) -> int:
        """How many there are to one of its own."""
        return 1

    def inner_env(self, params: Tree, actions: Any, fields: Mapping[str, Any]) -> Env:
        task = Task(actions, self.inner_observations, self.inner_limit)
        return make_env(Env(params, task, self.inner, time_limit_terminates=False), **fields)

    def reset(self, key: Array, params: Tree) -> tuple[Tree, Tree]:
        return self.inner.reset(key, params)

    def step(self, key: Array, state: Tree, action: Tree, params: Tree) -> Transition:
        return self.inner.transition(key, state, action, params)


@dataclass(frozen=True)
class _Wrapped(Episodic):
    dynamics: _Wrapper

    @property
    def settings(self) -> Mapping[str, Any]:
        return self.dynamics.inner.settings

    def observation_space(self, params: Tree) -> Any:
        wrapper = self.dynamics
        same = wrapper.observations == wrapper.inner_observations
        return wrapper.inner.observation_space(params) if same else None

    def with_fields(self, env: Env, fields: Mapping[str, Any]) -> Env:
        wrapper, fields = self.dynamics, dict(fields)
        limit = parameters.whole_limit(fields.pop(LIMIT)) if LIMIT in fields else self.max_steps
        if limit != self.max_steps and limit and wrapper.inner_limit:
            fields[LIMIT] = limit * wrapper.inner_steps
        inner = wrapper.inner_env(env.params, env.task.actions, fields)
        inner = dataclasses.replace(inner, time_limit_terminates=env.time_limit_terminates)
        settings = {k: x for k, x in vars(wrapper).items() if not k.startswith("inner")}
        return wrapper.around(inner, limit, **settings)


@dataclass(frozen=True)
class _FrameStack(_Wrapper):
    frames: int
    axis: int
    kind = "frame_stack"

    @property
    def observations(self) -> Observations:
        def stacked(field: Field) -> Field:
            shape = list(self._frame_shape(field.shape))
            shape[self.axis] *= self.frames
            return dataclasses.replace(field, shape=tuple(shape))

        inner = self.inner_observations
        fields = _map_but_mask(stacked, inner.map(lambda field: field))
        return Observations(inner.structure, tuple(jax.tree.leaves(fields)))

    def reset(self, key: Array, params: Tree) -> tuple[Tree, Tree]:
        def fill(x: Array) -> Array:
            return jnp.concatenate([self._frame(x)] * self.frames, self.axis)

        obs, state = super().reset(key, params)
        stack = _map_but_mask(fill, obs)
        return stack, (stack, state)

    def step(self, key: Array, state: Tree, action: Tree, params: Tree) -> Transition:
        def push(new: Array, stack: Array) -> Array:
            frame = self._frame(new)
            kept = jax.lax.slice_in_dim(stack, frame.shape[self.axis], None, axis=self.axis)
            return jnp.concatenate([kept, frame], self.axis)

        step = super().step(key, state[1], action, params)
        stack = _map_but_mask(push, step.obs, state[0])
        return step._replace(obs=stack, state=(stack, step.state))

    def _frame_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        if len(shape) not in (0, 2):
            return shape
        return (1, *shape) if self.axis == 0 else (*shape, 1)

    def _frame(self, x: Array) -> Array:
        return jnp.reshape(x, self._frame_shape(jnp.shape(x)))


def _map_but_mask(function: Callable[..., Any], obs: Tree, *others: Tree) -> Tree:
    def apply(path: Any, x: Any, *rest: Any) -> Any:
        return x if path == (jax.tree_util.DictKey(MASK_KEY),) else function(x, *rest)

    return jax.tree.map_with_path(apply, obs, *others)


@dataclass(frozen=True)
class _ActionRepeat(_Wrapper):
    times: int
    kind = "action_repeat"

    @property
    def inner_steps(self) -> int:
        return self.times

    def step(self, key: Array, state: Tree, action: Tree, params: Tree) -> Transition:
        def once(key: Array, state: Tree) -> Transition:
            return self.inner.transition(key, state, action, params)

        return repeated(once, jax.random.split(key, self.times), state)


@dataclass(frozen=True)
class _Randomized(_Wrapper):
    draws: tuple[tuple[str, Callable[[Array], Any]], ...]
    kind = "randomize"

    def inner_env(self, params: Tree, actions: Any, fields: Mapping[str, Any]) -> Env:
        for name in fields.keys() & dict(self.draws).keys():
            # A run folder repeats every parameter, so the value that it already has must pass.
            given = parameters.changed(params, {name: fields[name]})
            if is_traced(fields[name]) or not jax.tree.all(
                jax.tree.map(np.array_equal, given, params)
            ):
                raise UsageError(f"{name} is drawn for each episode, so setting it has no effect")
        return super().inner_env(params, actions, fields)

    def reset(self, key: Array, params: Tree) -> tuple[Tree, Tree]:
        key, draw_key = jax.random.split(key)
        shares = jax.random.uniform(draw_key, (len(self.draws),), jnp.float32)
        drawn = {name: draw(share) for (name, draw), share in zip(self.draws, shares, strict=True)}
        obs, state = super().reset(key, self._with(drawn, params))
        return obs, {"drawn": drawn, "inner": state}

    def step(self, key: Array, state: Tree, action: Tree, params: Tree) -> Transition:
        step = super().step(key, state["inner"], action, self._with(state["drawn"], params))
        return step._replace(state={**state, "inner": step.state})

    def _with(self, drawn: Mapping[str, Array], params: Tree) -> Tree:
        # By way of the environment, as some of its parameters may follow from these.
        return super().inner_env(params, None, drawn).params


def _as_draw(name: str, values: Any) -> Callable[[Array], Any]:
    if any(map(is_traced, jax.tree.leaves(values))):
        raise UsageError(f"the range of {name} is static, so it cannot be traced or vmapped")
    if callable(values):
        return values
    pair = np.shape(values) == (2,) and np.asarray(values).dtype.kind in "iuf"
    if not (pair and -math.inf < values[0] <= values[1] < math.inf):
        raise UsageError(f"{name} needs a range (low, high) or a function, got {brief(values)}")
    return uniform(*map(float, values))
