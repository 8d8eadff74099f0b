"""What `fit` and `sweep` are asked to do: points, each trained from some seeds."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import jax
import numpy as np

from purerl.agents import Agent
from purerl.base.pytrees import Tree
from purerl.envs import Env
from purerl.experience import Budget
from purerl.jobs.options import Options
from purerl.jobs.records import Record, under
from purerl.training.log import window_ends

Row = dict[str, Any]


@dataclass(frozen=True)
class Point:
    """One setting of a sweep. Its `label` holds the values that were swept."""

    label: dict[str, Any]
    agent: Agent
    env: Env
    budget: Budget
    arguments: dict[str, Any] | None = None  # of the user's function that made the agent
    tuned: bool = False  # whether it starts from the settings that are tuned for its task
    eval_env: Env | None = None
    random_return: float | None = None  # on `scored_on`, if that was measured ahead

    @property
    def scored_on(self) -> Env:
        return self.env if self.eval_env is None else self.eval_env


class Selection(Protocol):
    """What a search does whenever all its runs have come to one of the options' `stops`."""

    @property
    def described(self) -> dict[str, Any]:
        """In plain values, by which a folder knows its search."""

    def finalists(self, points: int) -> int:
        """How many of so many points train to the end."""

    def points(self, job: "Job", records: Mapping[int, Record], stop: int) -> Sequence[Point]:
        """Those that train towards this stop."""

    def changes(self, job: "Job", records: Mapping[int, Record], stop: int) -> dict[int, Record]:
        """New records for some runs. After a kill it is asked again, at any later time."""


@dataclass(frozen=True)
class Timeline:
    """When a run logs and evaluates, counted in iterations done."""

    budget: Budget
    options: Options

    @functools.cached_property
    def window_ends(self) -> np.ndarray:
        return window_ends(self.budget, self.options.log_points)

    @functools.cached_property
    def evaluations(self) -> np.ndarray:
        """The first iteration at or after each multiple of `eval_every`, and the last."""
        budget, options = self.budget, self.options
        if options.eval_episodes is None:
            return np.zeros(0, np.int64)
        if options.stops:
            return np.array([-(-budget.iterations * x // options.stops[-1]) for x in options.stops])
        period = max(options.eval_every or budget.steps, budget.steps_per_iteration)
        due = -(-np.arange(period, budget.steps, period) // budget.steps_per_iteration)
        return np.union1d(due, [budget.iterations]).astype(np.int64)

    def steps(self, iterations: Any) -> Any:
        return iterations * self.budget.steps_per_iteration

    def next_multiple(self, period_steps: int, done: int) -> int:
        """The first iteration after `done` that reaches a multiple of the period."""
        due = (self.steps(done) // period_steps + 1) * period_steps
        return -(-due // self.budget.steps_per_iteration)

    def metric_rows(self, record: Record, since: int = 0) -> Iterator[Row]:
        """A row for each window that has ended after `since`, unless it held no iteration."""
        ends = self.window_ends
        return self._rows(record, "metrics/", ends, np.diff(ends, prepend=0) > 0, since)

    def evaluation_rows(self, record: Record, since: int = 0) -> Iterator[Row]:
        return self._rows(record, "evaluations/", self.evaluations, True, since)

    def _rows(
        self, record: Record, part: str, times: np.ndarray, real: Any, since: int
    ) -> Iterator[Row]:
        due = np.flatnonzero(real & (times > since) & (times <= record["iterations"]))
        columns = under(part, record) if len(due) else {}
        for i in due:
            yield {"steps": self.steps(int(times[i])), **{k: x[i] for k, x in columns.items()}}


@dataclass(frozen=True)
class Job:
    """Run number `point * seeds + seed` is that point trained from that seed.

    A lone run has `seeds=None`, and trains from `key` itself.
    """

    key: jax.Array
    points: Sequence[Point]
    seeds: int | None
    options: Options
    source: Tree = None  # a State or weights that every run starts from, or a list with each run's
    selection: Selection | None = None

    @property
    def runs_per_point(self) -> int:
        return self.seeds or 1

    @property
    def run_count(self) -> int:
        return len(self.points) * self.runs_per_point

    @functools.cached_property
    def timelines(self) -> list[Timeline]:
        return [Timeline(point.budget, self.options) for point in self.points]

    def point_of(self, run: int) -> Point:
        return self.points[run // self.runs_per_point]

    def timeline_of(self, run: int) -> Timeline:
        return self.timelines[run // self.runs_per_point]

    def point_groups(self) -> list[list[int]]:
        """The points that can share a compiled program, as they differ only in traced values."""
        groups: dict[Any, list[int]] = {}
        for i, point in enumerate(self.points):
            leaves, structure = jax.tree.flatten((point.agent, point.env, point.eval_env))
            types = tuple(
                (np.shape(x), x.dtype if hasattr(x, "dtype") else type(x)) for x in leaves
            )
            groups.setdefault((structure, types, point.budget), []).append(i)
        return list(groups.values())

    def groups(self) -> list[list[int]]:
        """The runs of each of those groups."""
        seeds = self.runs_per_point
        return [[i * seeds + j for i in x for j in range(seeds)] for x in self.point_groups()]
