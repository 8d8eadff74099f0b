"""What the processes of a cluster must agree on. A lone process agrees with itself."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from purerl.base.devices import Devices
from purerl.base.pytrees import Tree
from purerl.errors import UsageError


@dataclass(frozen=True)
class Hosts:
    """The processes that share some devices. Each must make the same calls in the same order."""

    devices: Devices

    @property
    def many(self) -> bool:
        return any(device.process_index != jax.process_index() for device in self.devices)

    @property
    def leads(self) -> bool:
        """Whether this is the process that writes and reports."""
        return not self.many or jax.process_index() == 0

    def least(self, *values: int) -> list[int]:
        """Each value's minimum over the processes."""
        if not self.many:
            return list(values)
        return multihost_utils.process_allgather(np.array(values, np.int32)).min(0).tolist()

    def on_leader(self, action: Callable[[], Any]) -> None:
        """The others wait for the action, and fail if it does."""
        succeeded = False
        try:
            if self.leads:
                action()
            succeeded = True
        finally:
            (all_succeeded,) = self.least(succeeded)
        if not all_succeeded:
            raise UsageError("process 0 has stopped; its output gives the cause")


def fetch(tree: Tree) -> Tree:
    """A copy on the host of every process, which outlives the donation of the original."""
    if all(x.is_fully_addressable for x in jax.tree.leaves(tree)):
        return jax.tree.map(np.array, tree)
    return jax.tree.map(np.array, multihost_utils.process_allgather(tree, tiled=True))
