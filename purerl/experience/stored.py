"""Steps that the user brings, as an agent's experience."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from purerl.base.pytrees import Replaceable, Tree, pytree, split_axis
from purerl.errors import UsageError
from purerl.experience.batch import Batch
from purerl.experience.clock import Clock
from purerl.experience.protocol import Experience
from purerl.experience.replay import Replay
from purerl.spaces import Box, Discrete, Task

_STRETCH = (128, 2)  # the steps and envs that normalisers see in one update


@pytree
class Steps(Replaceable):
    """[time, env] arrays of raw observations, and of actions as the environment takes them."""

    obs: Tree
    action: Tree
    reward: Array
    terminated: Array
    truncated: Array
    next_obs: Tree
    info: dict[str, Any]
    log_prob: Array | None


def as_steps(
    obs: Tree,
    action: Tree,
    reward: Any,
    terminated: Any,
    truncated: Any,
    next_obs: Tree,
    info: dict[str, Any] | None = None,
    log_prob: Any = None,
) -> Steps:
    """Your own data, on the device, for `update` to learn from.

    All arrays start with the axes [time, env], or all with one axis of steps.

    Args:
        obs: Raw observations, as the environment gives them.
        action: Actions as the environment takes them.
        reward: The environment's own rewards.
        terminated: Whether the step ended the task.
        truncated: Whether the episode was cut off there.
        next_obs: Where each step led, before any reset.
        info: Entries for the agent's terms to read.
        log_prob: Of each action, under the policy that took it. Agents that correct for that
            policy need it. Without it, policy-gradient agents take the actions to be their own.
    """
    given = Steps(obs, action, reward, terminated, truncated, next_obs, info or {}, log_prob)
    steps = jax.tree.map(jnp.asarray, given, is_leaf=lambda x: isinstance(x, list))
    shape = steps.reward.shape
    if len(shape) not in (1, 2) or 0 in shape:
        raise UsageError(f"reward must have the shape [time, env] or [steps], got {shape}")
    for name, tree in vars(steps).items():
        one_number = name in ("terminated", "truncated", "log_prob")
        for x in jax.tree.leaves(tree):
            if (x.shape if one_number else x.shape[: len(shape)]) != shape:
                raise UsageError(f"{name} has shape {x.shape}, and reward has {shape}")
    return steps if len(shape) == 2 else jax.tree.map(lambda x: x[:, None], steps)


def as_batch(data: Steps | Batch, task: Task) -> Batch:
    """In the agent's units, and cut wherever a step does not start where the last one led."""
    steps = _converted(data, task) if isinstance(data, Steps) else data
    jumps = jnp.zeros_like(steps.truncated[1:])
    for reached, start in zip(*map(jax.tree.leaves, (steps.next_obs, steps.obs)), strict=True):
        jumps |= (reached[:-1] != start[1:]).any(tuple(range(2, start.ndim)))
    truncated = steps.truncated | (jnp.pad(jumps, ((0, 1), (0, 0))) & ~steps.terminated)
    taken = (steps.obs, steps.action, steps.reward, steps.terminated, truncated, steps.next_obs)
    return Batch(*taken, log_prob=steps.log_prob, info=steps.info)


def _converted(steps: Steps, task: Task) -> Batch:
    shape, space = steps.reward.shape, task.actions

    def seen(obs: Tree) -> Tree:
        flat, leading = task.observations.as_batch(obs)
        if leading != shape:
            raise UsageError(f"the steps have observations of shape {leading} for {shape} rewards")
        return split_axis(task.observations.narrow(flat), shape)

    action, reward = space.from_env(steps.action), steps.reward.astype(jnp.float32)
    if action.shape != (needed := shape + space.example().shape):
        raise UsageError(f"the steps' actions must have shape {needed}, got {action.shape}")
    log_prob = steps.log_prob
    if not isinstance(space, Box):  # an action that does not exist must not pass for one
        sizes = space.n if isinstance(space, Discrete) else np.array(space.sizes)
        exists = ((action >= 0) & (action < sizes)).reshape(*shape, -1).all(-1)
        reward = jnp.where(exists, reward, jnp.nan)
    elif log_prob is not None:  # a density of unit actions
        log_prob = log_prob + jnp.log(space.center_and_unit[1]).sum()
    ended = (steps.terminated.astype(bool), steps.truncated.astype(bool))
    obs, next_obs = seen(steps.obs), seen(steps.next_obs)
    return Batch(obs, action, reward, *ended, next_obs, log_prob=log_prob, info=steps.info)


@dataclass(frozen=True)
class StoredReplay(Experience):
    """Draws the windows of `replay` from `data`, and leaves the ring as it is."""

    data: Steps | Batch
    replay: Replay
    task: Task

    @property
    def updates_per_iteration(self) -> int:  # type: ignore[override]
        return self.replay.updates_per_iteration

    def sample(self, key: Array, store: Tree, rollout: Batch, clock: Clock) -> Batch:
        (length, envs), window = self.data.reward.shape, self.replay.window
        if length < window:
            raise UsageError(f"n_step={window} needs as many steps of time, and there are {length}")
        return self._from(self.replay.draw(key, length - window + 1, envs), window)

    def stretch(self, key: Array) -> Batch:
        """A few consecutive steps to stand for a rollout, at the same cost for data of any size."""
        length, envs = self.data.reward.shape
        window = min(length, _STRETCH[0])
        count = _STRETCH[0] * _STRETCH[1] // window
        most = jnp.array([[length - window + 1], [envs]])
        return self._from(jax.random.randint(key, (2, count), 0, most), window)

    def _from(self, places: Array, window: int) -> Batch:
        start, env = places
        time = start + jnp.arange(window)[:, None]
        return as_batch(jax.tree.map(lambda x: x[time, env], self.data), self.task)
