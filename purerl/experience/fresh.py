"""Experience that is used once, straight from the rollout."""

from dataclasses import dataclass
from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from purerl.errors import UsageError
from purerl.experience.batch import Batch
from purerl.experience.clock import Budget, Clock
from purerl.pytrees import Tree
from purerl.spaces import Task


class _Unstored:
    updates_per_iteration: ClassVar[int] = 1

    def init(self, step: Batch, budget: Budget) -> Tree:
        return ()

    def add(self, store: Tree, rollout: Batch, clock: Clock) -> Tree:
        return store

    def sample(self, key: Array, store: Tree, rollout: Batch, clock: Clock) -> Batch:
        return rollout

    def warming_up(self, clock: Clock) -> bool:
        return False

    def ready(self, clock: Clock) -> bool:
        return True

    def iterations_per_batch(self, num_envs: int) -> int:
        return 1


@dataclass(frozen=True)
class Fresh(_Unstored):
    """The next `length` steps of each environment.

    `keep` names outputs of the acting networks to record, so that the learner need not compute
    them again. Each becomes the `Batch` field of that name.
    """

    length: int
    keep: tuple[str, ...] = ("policy",)
    restarts: ClassVar[bool] = False

    def rollout_length(self, task: Task) -> int:
        return self.length

    def counted(self, rollout: Batch) -> Batch:
        return rollout


@dataclass(frozen=True)
class Episodes(_Unstored):
    """Complete episodes, from environments that restart at each iteration.

    A rollout is twice the episode limit, and counts the episodes that begin in its first half.
    All of those finish. Counting whichever episodes happen to finish would favour short ones.
    """

    keep: ClassVar[tuple[str, ...]] = ("policy",)
    restarts: ClassVar[bool] = True

    def rollout_length(self, task: Task) -> int:
        if task.max_steps is None:
            raise UsageError("learning from complete episodes needs max_steps_in_episode")
        return 2 * task.max_steps

    def counted(self, rollout: Batch) -> Batch:
        length = len(rollout.reward)
        time = jnp.arange(length)[:, None]
        # The last counted episode is the one under way at half time.
        closing = rollout.ended & (time >= length // 2)
        last_ending = jnp.where(rollout.ended, time, -1).max(0)  # if an env overruns its limit
        last = jnp.where(closing.any(0), jnp.argmax(closing, 0), last_ending)
        return rollout.replace(weight=(time <= last).astype(jnp.float32))
