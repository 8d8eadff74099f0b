"""What each kind of search does at its stops.

Every choice follows from the key and the recorded evaluations, so a resumed search makes the same.
"""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from purerl.jobs.grids import Label, drawn_at
from purerl.jobs.job import Job, Point
from purerl.jobs.records import Record
from purerl.jobs.values import plain
from purerl.reports.statistics import interquartile_mean

Records = Mapping[int, Record]

_KEY = "state/key/data"
_REPLACED = 4  # one member in so many
_BELOW_ONE = 1 - 2**-24
_LARGEST_MOVE = 0.2  # as a share of a setting's range


def ranking(job: Job, records: Records, stop: int) -> list[int]:
    """The points that have come to the stop, the best first. One with a diverged run is last."""
    scores = {}
    for point, timeline in enumerate(job.timelines):
        runs = [records[point * job.runs_per_point + seed] for seed in range(job.runs_per_point)]
        if all(run["iterations"] >= timeline.evaluations[stop] for run in runs):
            found = np.array([run["evaluations/eval_return"][stop] for run in runs], float)
            is_sound = np.isfinite(found).all()
            scores[point] = (interquartile_mean(found), found.mean()) if is_sound else (-np.inf,)
    return sorted(scores, key=scores.__getitem__, reverse=True)


@dataclass(frozen=True)
class Halving:
    """At each stop, one point in `factor` goes on."""

    factor: int
    rounds: int

    @property
    def described(self) -> dict[str, Any]:
        return {"kind": "successive_halving", "factor": self.factor}

    def finalists(self, points: int) -> int:
        return math.ceil(points / self.factor ** (self.rounds - 1))

    def points(self, job: Job, records: Records, stop: int) -> Sequence[Point]:
        return job.points

    def changes(self, job: Job, records: Records, stop: int) -> dict[int, Record]:
        kept, seeds = math.ceil(len(job.points) / self.factor ** (stop + 1)), job.runs_per_point
        dropped = (x * seeds + i for x in ranking(job, records, stop)[kept:] for i in range(seeds))
        return {
            run: {**records[run], "finished": np.array(True)}
            for run in dropped
            if not records[run]["finished"]
        }


@dataclass(frozen=True)
class Population:
    """At each stop the worst members become copies of the best, with their settings moved."""

    space: Mapping[str, Any]
    first_shares: np.ndarray  # [members, settings]
    point_at: Callable[[Label], Point]

    @property
    def described(self) -> dict[str, Any]:
        ends = (drawn_at(self.space, np.full(len(self.space), x)) for x in (0, 0.5, _BELOW_ONE))
        return {"kind": "pbt", "space": plain(list(ends))}

    def finalists(self, points: int) -> int:
        return points

    def points(self, job: Job, records: Records, stop: int) -> Sequence[Point]:
        labels = (past[-1] for past in self.pasts(job, records, stop))
        return [
            dataclasses.replace(old, agent=new.agent, env=new.env)
            for old, new in zip(job.points, map(self.point_at, labels), strict=True)
        ]

    def pasts(self, job: Job, records: Records, stop: int) -> list[list[Label]]:
        """For each member, the settings that its weights have in each round up to the stop."""
        pasts = [[shares] for shares in self.first_shares]
        for earlier in range(stop):
            parents, moves = self._draw(job, records, earlier)
            pasts = [
                [*pasts[parent], np.clip(pasts[parent][-1] + move, 0, _BELOW_ONE)]
                for parent, move in zip(parents, moves, strict=True)
            ]
        return [[drawn_at(self.space, shares) for shares in past] for past in pasts]

    def changes(self, job: Job, records: Records, stop: int) -> dict[int, Record]:
        if any(x["iterations"] > job.timelines[0].evaluations[stop] for x in records.values()):
            return {}  # they were made, and training has gone on
        return {
            member: records[member] | _inherited(records[parent], [member, stop])
            for member, parent in enumerate(self._draw(job, records, stop)[0])
            if parent != member
        }

    def _draw(self, job: Job, records: Records, stop: int) -> tuple[list[int], np.ndarray]:
        """Whose weights each member goes on with, and how far its settings move from theirs."""
        random = np.random.default_rng([*jax.random.key_data(job.key).tolist(), stop])
        order = ranking(job, records, stop)
        count = math.ceil(len(order) / _REPLACED)
        parents, moves = np.arange(len(order)), np.zeros_like(self.first_shares)
        parents[order[-count:]] = random.choice(order[:count], count)
        moves[order[-count:]] = random.uniform(-_LARGEST_MOVE, _LARGEST_MOVE, moves[:count].shape)
        return parents.tolist(), moves


def _inherited(record: Record, place: list[int]) -> Record:
    """A copy gets a key of its own, so that it takes other steps than its parent."""
    key = record[_KEY]
    new_key = np.random.SeedSequence([*key.tolist(), *place]).generate_state(len(key))
    return {k: x for k, x in record.items() if k.startswith("state/")} | {_KEY: new_key}
