"""Experience that is used once, straight from the rollout."""

from dataclasses import dataclass

import jax.numpy as jnp

from purerl.errors import UsageError
from purerl.experience.batch import Batch
from purerl.experience.protocol import Experience
from purerl.spaces import Task


@dataclass(frozen=True)
class Fresh(Experience):
    """The next `length` steps of each environment.

    `keep` names outputs of the acting networks to record, so that the learner need not compute
    them again. Each becomes the `Batch` field of that name.
    """

    length: int
    keep: tuple[str, ...] = ("policy",)

    def rollout_length(self, task: Task) -> int:
        return self.length


@dataclass(frozen=True)
class Episodes(Experience):
    """Complete episodes, from environments that restart at each iteration.

    A rollout is twice the episode limit, and counts the episodes that begin in its first half.
    All of those finish. Counting whichever episodes happen to finish would favour short ones.
    """

    keep = ("policy",)
    restarts = True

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
