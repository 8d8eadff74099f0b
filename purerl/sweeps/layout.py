"""How runs lie on devices."""

import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, SingleDeviceSharding
from jax.sharding import PartitionSpec as P

from purerl.base.devices import ENV_AXIS, Devices, default_device, present_devices
from purerl.base.pytrees import Tree, path_name
from purerl.errors import UsageError, brief
from purerl.experience.replay import is_ring
from purerl.jobs.records import REPLAY

_RUN_AXIS = "runs"


def choose_devices(wanted: Any, lone_run: bool) -> Devices:
    """By default a sweep takes all devices, and a lone run takes one."""
    present = present_devices()
    if wanted is None and lone_run:
        return (default_device(),)
    if wanted is None or wanted == "all":
        wanted = present
    elif isinstance(wanted, numbers.Integral) and 1 <= int(wanted) <= len(present):
        wanted = present[: int(wanted)]
    if not (wanted and isinstance(wanted, Sequence) and isinstance(wanted[0], jax.Device)):
        raise UsageError(
            f'devices must be "all", a list of devices or a count up to {len(present)}, '
            f"got {brief(wanted)}"
        )
    hosts = {device.process_index for device in wanted}
    if hosts != {jax.process_index()} and len(hosts) != jax.process_count():
        raise UsageError("devices must be this process's own, or include some of every process")
    return tuple(wanted)


@dataclass(frozen=True)
class Layout:
    """`width` runs side by side on each device or, if `split`, one run's envs over all devices.

    Arrays have a leading axis of `lanes` runs. Only the replay rings of runs that have a device
    each lie end to end instead: XLA can copy a whole ring to drop an axis of size 1.
    """

    devices: Devices
    width: int = 1
    split: bool = False

    @property
    def lanes(self) -> int:
        return 1 if self.split else self.width * len(self.devices)

    def map(
        self, function: Callable[[Tree, Tree], Tree], shared: Tree, runs: Tree, out_like: Tree = ()
    ) -> Tree:
        """`function(shared, run)` for each run. A split layout needs the output's structure."""

        def on_device(shared: Tree, runs: Tree) -> Tree:
            if self.width > 1:
                return jax.vmap(function, (None, 0))(shared, runs)
            return self.of_only_run(function(shared, self.only_run(runs)))

        if len(self.devices) == 1:
            return on_device(shared, runs)
        return jax.shard_map(
            on_device,
            mesh=self._mesh,
            in_specs=(P(), self._specs(runs)),
            out_specs=self._specs(out_like) if self.split else P(_RUN_AXIS),
            check_vma=False,
        )(shared, runs)

    def only_run(self, runs: Tree) -> Tree:
        """A device's run, at a width of 1."""
        return _map_leaves(runs, others=lambda x: x[0])

    def of_only_run(self, run: Tree) -> Tree:
        return _map_leaves(run, others=lambda x: x[None])

    def shardings(self, tree: Tree) -> Tree:
        return jax.tree.map_with_path(lambda path, _: self._sharding(self._spec(path)), tree)

    def shapes(self, tree: Tree) -> Tree:
        """To trace with, in place of arrays that lie on the devices."""
        return jax.tree.map(
            lambda x, sharding: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding),
            tree,
            self.shardings(tree),
        )

    def place(self, tree: Tree) -> Tree:
        """From the host, where every process has all of the tree, to the devices."""
        if self.width == 1:
            tree = _map_leaves(tree, rings=lambda x: x.reshape(-1, *x.shape[2:]))
        return jax.tree.map(_place, tree, self.shardings(tree))

    def stacked(self, tree: Tree) -> Tree:
        """A tree from the devices, with the axis of runs on its rings too."""
        if self.width > 1:
            return tree
        return _map_leaves(tree, rings=lambda x: x.reshape(self.lanes, -1, *x.shape[1:]))

    def replicate(self, tree: Tree) -> Tree:
        return jax.tree.map(lambda x: _place(x, self._sharding(P())), tree)

    @property
    def _mesh(self) -> Mesh:
        return Mesh(np.array(self.devices), (ENV_AXIS if self.split else _RUN_AXIS,))

    def _sharding(self, spec: P) -> jax.sharding.Sharding:
        if len(self.devices) == 1:
            return SingleDeviceSharding(self.devices[0])
        return NamedSharding(self._mesh, spec)

    def _specs(self, tree: Tree) -> Tree:
        return jax.tree.map_with_path(lambda path, _: self._spec(path), tree)

    def _spec(self, path: jax.tree_util.KeyPath) -> P:
        if not self.split:
            return P(_RUN_AXIS)
        per_env = path_name(path).startswith(("state/episodes/", REPLAY))
        return P(None, ENV_AXIS) if per_env else P()


def _map_leaves(tree: Tree, rings: Any = lambda x: x, others: Any = lambda x: x) -> Tree:
    return jax.tree.map(
        lambda x: jax.tree.map(rings, x) if is_ring(x) else others(x), tree, is_leaf=is_ring
    )


def _place(array: Any, sharding: jax.sharding.Sharding) -> jax.Array:
    array = np.asarray(array)
    return jax.make_array_from_callback(array.shape, sharding, lambda index: array[index])
