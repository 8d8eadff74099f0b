"""Runs that are on the devices together, all at the same iteration."""

from collections.abc import Mapping, Sequence

import jax
import numpy as np

from purerl.base.pytrees import Tree, by_path
from purerl.jobs.records import (
    EVALUATED,
    OTHER_WAY,
    Record,
    row,
    stack,
    under,
    unflatten,
)
from purerl.sweeps.groups import Group
from purerl.sweeps.hosts import fetch


class Wave:
    """Spare lanes repeat the last run, and are never reported."""

    failure: Exception | None = None  # of an environment on the host

    def __init__(self, group: Group, runs: Sequence[int], saved: Mapping[int, Record]) -> None:
        self.group, self.options = group, group.job.options
        self.timeline = group.job.timeline_of(runs[0])
        self.live = {run: lane for lane, run in enumerate(runs)}
        lanes = [*runs, *[runs[-1]] * (group.layout.lanes - len(runs))]
        self._inputs = group.inputs(lanes)
        if runs[0] in saved:
            stacked = stack([{OTHER_WAY: np.float32(np.nan), **saved[run]} for run in lanes])
            self.done = int(stacked["iterations"][0])
            self._carry = group.layout.place(
                unflatten(jax.eval_shape(group.layout.stacked, group.carry), stacked)
            )
            carried = ("state/", "log/")
            self._told = {
                name: x.copy() for name, x in stacked.items() if not name.startswith(carried)
            }
        else:
            self.done = 0
            self._carry = self._begin(lanes)
            unscored = np.full((len(lanes), len(self.timeline.evaluations)), np.nan, np.float32)
            names = EVALUATED if unscored.size else ()
            self._told = {f"evaluations/{name}": unscored.copy() for name in names}
            self._told[OTHER_WAY] = np.full(len(lanes), np.nan, np.float32)

    def _begin(self, runs: Sequence[int]) -> Tree:
        return self.group.begin(self._inputs, runs)

    def advance(self, count: int) -> None:
        span = self.group.layout.replicate(np.array([self.done, count], np.int32))
        self._carry, report = self.group.advance(span, self._inputs, self._carry)
        self._moved_on(count, report)

    def _moved_on(self, count: int, report: Tree) -> None:
        self._told.update(by_path(fetch(report)))
        self.done += count
        lanes = self.group.layout.lanes
        self._told["iterations"] = np.full(lanes, self.done)
        self._told["finished"] = np.full(lanes, self.done == self.timeline.budget.iterations)

    def evaluate_if_due(self) -> None:
        options, told = self.options, self._told
        if self.done not in self.timeline.evaluations:
            return
        means, policies = self._score(options.eval_greedy)
        index = np.searchsorted(self.timeline.evaluations, self.done)
        for name, values in fetch(means).items():
            told[f"evaluations/{name}"][:, index] = values
        scores = np.nan_to_num(told["evaluations/eval_return"][:, : index + 1], nan=-np.inf)
        if options.eval_every:
            best = (scores[:, -1] >= scores.max(1)) & (scores[:, -1] > -np.inf)
            for name, new in by_path({"best": fetch(policies)}).items():
                told.setdefault(name, new)[best] = new[best]
        if options.target_return is not None:
            told["finished"] |= scores[:, -1] >= options.target_return
        if options.both_ways and self.finished():
            other = fetch(self._score(not options.eval_greedy)[0])["eval_return"]
            told[OTHER_WAY] = np.where(told["finished"], other, np.nan)

    def _score(self, greedy: bool) -> tuple[Tree, Tree]:
        when = self.group.scoring_at(self.done, greedy)
        return self.group.score(when, self._inputs, self._carry["state"])

    def reports(self) -> dict[int, Record]:
        """Each live run's record without its state. Later chunks write into these arrays."""
        return {run: row(self._told, lane) for run, lane in self.live.items()}

    def finished(self) -> list[int]:
        return [run for run, lane in self.live.items() if self._told["finished"][lane]]

    def latest_return(self) -> float:
        """The mean over the live runs, in the last window in which an episode ended."""
        returns = under("metrics/", self._told)["episode_return"][list(self.live.values())]
        seen = np.flatnonzero(np.isfinite(returns).any(0))
        return float(np.nanmean(returns[:, seen[-1]])) if len(seen) else np.nan

    def snapshot(self, runs: Sequence[int]) -> Record:
        """The whole records of these runs, stacked."""
        lanes = [self.live[run] for run in runs]
        carried = by_path(self.group.layout.stacked(fetch(self._carry)))
        if len(lanes) < self.group.layout.lanes:
            carried = jax.tree.map(lambda x: x[lanes], carried)
        return {**carried, **{name: x[lanes] for name, x in self._told.items()}}
