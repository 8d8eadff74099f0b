"""Runs that share a compiled program, and how many of them go side by side."""

import functools
import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import jax
import numpy as np

from purerl.base.devices import Devices
from purerl.base.pytrees import Tree, size_in_bytes
from purerl.envs.hosted import stand_in
from purerl.errors import UsageError
from purerl.experience.replay import is_ring
from purerl.jobs.job import Job, Point
from purerl.jobs.records import stack, without_keys
from purerl.sweeps import programs
from purerl.sweeps.hosts import Hosts
from purerl.sweeps.layout import Layout
from purerl.training import State, memory
from purerl.training.starting import initial_state

# Wider batches are no faster on a CPU, as they fall out of its caches.
_MAX_CPU_WIDTH = 16
_SHARE_OF_FREE_MEMORY = 0.7


def state_shapes(key: jax.Array, point: Point) -> State:
    """One run's state as shapes, with its keys as bits."""
    state = initial_state.eval_shape(key, point.agent, stand_in(point.env), point.budget)
    return jax.eval_shape(without_keys, state)


@dataclass
class Group:
    job: Job
    runs: list[int]
    devices: Devices

    def __post_init__(self) -> None:
        """Refuse all that can be refused without compiling."""
        self.points = self.job.points  # a search can change their traced values
        self.point = self.point_of(self.runs[0])
        self.split = self.job.seeds is None and len(self.devices) > 1
        self.shares = len(self.devices) if self.split else 1
        if (num_envs := self.point.agent.shared.num_envs) % self.shares:
            raise UsageError(f"num_envs={num_envs} does not divide among {self.shares} devices")
        if not self.split and not Hosts(self.devices).many:
            self.devices = self.devices[: len(self.runs)]
        self.state = state_shapes(self.job.key, self.point)
        if self.split and not all(map(is_ring, jax.tree.leaves(self.state.experience, is_ring))):
            raise UsageError(
                "one run cannot be split over devices if its experience stores more than a replay "
                "ring; use devices=1"
            )
        self.free = self.job.options.max_memory_bytes or memory.free_on_each(self.devices)
        self.least = (
            memory.least_needed(self.point.agent, self.state) // self.shares + self._host_copy
        )
        if self.least > self.free:
            raise self._too_large(self.least)

    def compile(self, earlier_width: int | None) -> None:
        """Settle on the widest layout that fits.

        A resumed sweep keeps its `earlier_width`, so that each device does the same arithmetic
        as before, also where their number has changed.
        """
        if earlier_width and earlier_width * self.least <= self.free:
            width, room = earlier_width, self.free
        else:
            room = int(self.free * _SHARE_OF_FREE_MEMORY)
            width = self._even_width(room // self.least)
        while True:
            (width,) = Hosts(self.devices).least(width)
            self.layout = Layout(self.devices, width, self.split)
            self._compile_programs()
            needed = memory.needed_by(self.advance) + width * self._host_copy
            if width == 1 and needed > self.free:
                raise self._too_large(needed)
            if self.job.options.eval_episodes:
                scoring = memory.needed_by(self.score) + width * size_in_bytes(
                    self.state.experience
                )
                if width == 1 and scoring > self.free:
                    raise memory.refusal(scoring, self.free, "eval_episodes")
                needed = max(needed, scoring)
            (fitting,) = Hosts(self.devices).least(min(int(width * room / needed), width))
            if width in (1, fitting):
                return
            width = self._even_width(fitting)

    def point_of(self, run: int) -> Point:
        return self.points[run // self.job.runs_per_point]

    def inputs(self, runs: Sequence[int]) -> Tree:
        """The inputs of a wave, on its devices."""
        return self.layout.place(stack([self._input(run) for run in runs]))

    def begin(self, inputs: Tree, runs: Sequence[int]) -> Tree:
        return self._begin(self._source, inputs | self._own_sources(runs))

    def _own_sources(self, runs: Sequence[int]) -> dict[str, Tree]:
        if not isinstance(sources := self.job.source, list):
            return {}
        own = [sources[run] for run in runs]
        own = [x.replace(budget=self.point.budget) if isinstance(x, State) else x for x in own]
        return {"source": self.layout.place(stack(own))}

    def scoring_at(self, done: int, greedy: bool) -> Tree:
        """The first argument of `score`."""
        only_greedy = self.job.options.eval_greedy and not self.job.options.both_ways
        choice = {} if only_greedy else {"greedy": np.bool_(greedy)}
        return self.layout.replicate({"done": np.int32(done), **choice})

    def _compile_programs(self) -> None:
        """Each program compiles in a thread while the next one is traced."""
        layout, options = self.layout, self.job.options
        inputs = self.inputs(self.runs[:1] * layout.lanes)
        begin = self._trace_begin(inputs)
        span = layout.replicate(np.zeros(2, np.int32))
        advance = programs.advance.trace(span, inputs, self.carry, layout)
        if (least := memory.largest_product(advance.jaxpr) // layout.width) > self.free:
            raise self._too_large(least)
        # The processes of a cluster must compile in the same order.
        with ThreadPoolExecutor(1 if Hosts(self.devices).many else 3) as pool:
            compiling = [pool.submit(x.lower().compile) for x in (advance, begin)]
            if episodes := options.eval_episodes:
                when, state = self.scoring_at(0, options.eval_greedy), self.carry["state"]
                lowered = programs.score.trace(when, inputs, state, layout, episodes).lower()
                self.score = pool.submit(lowered.compile).result()
            self.advance, self._begin = (future.result() for future in compiling)

    def _trace_begin(self, inputs: Tree) -> jax.stages.Traced:
        """It also tells the shapes of the `carry`."""
        layout, log_points = self.layout, self.job.options.log_points
        own = self._own_sources(self.runs[:1] * layout.lanes)
        self._source, inputs = (
            layout.replicate(None if own else without_keys(self.job.source)),
            inputs | own,
        )
        begin = programs.begin.trace(self._source, inputs, layout, self.point.budget, log_points)
        self.carry = layout.shapes(begin.out_info)
        return begin

    def _input(self, run: int) -> Tree:
        point = self.point_of(run)
        key = jax.tree.map(lambda x: x[run % self.job.runs_per_point], self._keys)
        other = {} if point.eval_env is None else {"eval_env": stand_in(point.eval_env)}
        return {"key": key, "agent": point.agent, "env": stand_in(point.env), **other}

    @functools.cached_property
    def _keys(self) -> Tree:
        return jax.device_get(_seed_keys(self.job.key, self.job.seeds))

    @property
    def _host_copy(self) -> int:
        """The copies of a state that are written and read back, where they share its memory."""
        copies = (self.devices[0].platform == "cpu") * (1 if self.job.options.out is None else 2)
        return copies * size_in_bytes(self.state) // self.shares

    def _even_width(self, most: int) -> int:
        """The width that takes the fewest waves, and leaves them as full as it can."""
        if self.devices[0].platform == "cpu":
            most = min(most, _MAX_CPU_WIDTH)
            if (selection := self.job.selection) is not None:  # spare lanes cost a CPU their time
                last = selection.finalists(len(self.points)) * self.job.runs_per_point
                most = min(most, math.ceil(last / len(self.devices)))
        per_device = math.ceil(len(self.runs) / len(self.devices))
        return math.ceil(per_device / math.ceil(per_device / max(most, 1)))

    def _too_large(self, needed: int) -> UsageError:
        agent, state, shares = self.point.agent, self.state, self.shares
        return memory.too_large(agent, state, needed * shares, self.free * shares)


@functools.partial(jax.jit, static_argnames="seeds")
def _seed_keys(key: jax.Array, seeds: int | None) -> Tree:
    if seeds is None:
        return without_keys(key[None])
    return without_keys(jax.vmap(jax.random.fold_in, (None, 0))(key, np.arange(seeds)))
