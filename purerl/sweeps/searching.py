"""Searches for settings, which spend their steps on the runs that are doing well."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from purerl.base.rules import Count, Flag
from purerl.base.schedules import piecewise
from purerl.envs import EnvLike, make_env
from purerl.errors import UsageError
from purerl.jobs.cells import point_at, points_of
from purerl.jobs.grids import AgentLike, Grid, Label, drawn_at, random_shares
from purerl.jobs.job import Job, Point, Selection
from purerl.jobs.options import Options
from purerl.reports.comparison import task_of
from purerl.reports.statistics import Interval
from purerl.reports.sweep import Sweep
from purerl.reports.text import label_text, score_text
from purerl.sweeps.earlier import with_source
from purerl.sweeps.fitting import run_points
from purerl.sweeps.results import FittedRun
from purerl.sweeps.selections import Halving, Population, ranking
from purerl.training.evaluation import EPISODES
from purerl.training.state import as_key

_SEARCH_EPISODES = 32
_DRAWS_STREAM, _FRESH_STREAM = 2**31 - 2, 2**31 - 3


@dataclass(frozen=True)
class Search:
    """What a search found. If it was stopped early, it has only its `runs`.

    Attributes:
        runs: The search's own, as a sweep.
        best: The winning point. Of `pbt`, its values are the schedules that the winner followed.
        run: The winner's first run.
        fresh: The winning point, trained again from new seeds and scored on new episodes.
    """

    runs: Sweep
    best: Label | None = None
    run: FittedRun | None = None
    fresh: Sweep | None = None

    @property
    def score(self) -> Interval:
        """The interquartile mean of the `fresh` runs, which owes nothing to the search's luck."""
        row = self.fresh.statistics()[0] if self.fresh and self.fresh.finished.all() else {}
        return Interval(*(row.get(name, np.nan) for name in ("iqm", "iqm_low", "iqm_high")))

    @property
    def steps(self) -> int:
        """All that were taken, with the `fresh` runs'."""
        return sum(int(x.steps_by_run.sum()) for x in (self.runs, self.fresh) if x is not None)

    def __repr__(self) -> str:
        if self.best is None or self.fresh is None:
            return f"Search({self.runs.title}, stopped after {self.steps:,} steps)"
        value, low, high = map(score_text, self.score)
        return (
            f"Search({self.runs.title}, {self.steps:,} steps in all)\n"
            f"best: {label_text(self.best)}\n"
            f"on {self.fresh.seeds} fresh seeds: {value} [{low}, {high}]"
        )


def successive_halving(
    key: jax.Array,
    agent: AgentLike | str,
    env: EnvLike,
    grid: Grid,
    seeds: int = 1,
    steps: int | None = None,
    tuned: bool = False,
    rounds: int = 3,
    factor: int = 4,
    fresh_seeds: int = 8,
    **options: Any,
) -> Search:
    """A sweep in which only the best points go on after each round.

    Args:
        key, agent, env, grid, seeds, steps, tuned: As in `sweep`. All points have one task.
        rounds: The last ends at `steps`, and each ends `factor` times later than the one before.
        factor: One point in so many goes on.
        fresh_seeds: Runs of the winner from new seeds, which give its score.
        **options: Those of `sweep`. Each round ends in an evaluation, by default of 32 episodes.
    """
    halving = Halving(Count(2)("factor", factor), Count(2, 20)("rounds", rounds))
    points = points_of(grid, agent, env, steps, Flag()("tuned", tuned))
    if len({task_of(point.label) for point in points}) > 1:
        raise UsageError("returns on different tasks cannot be compared, so search on each apart")
    stops = [halving.factor**i for i in range(halving.rounds)]
    plan = _Plan(as_key(key), options, Count()("fresh_seeds", fresh_seeds))
    runs, job = plan.search(points, Count()("seeds", seeds), stops, halving)
    if not runs.finished.all():
        return Search(runs)
    winner = _winner(job, runs)
    return Search(runs, points[winner].label, runs.run(winner), plan.again(points[winner]))


def pbt(
    key: jax.Array,
    agent: AgentLike | str,
    env: EnvLike,
    space: Mapping[str, Any],
    members: int = 16,
    steps: int | None = None,
    rounds: int = 10,
    fresh_seeds: int = 8,
    **options: Any,
) -> Search:
    """Population-based training (Jaderberg et al., 2017), which finds a schedule for each setting.

    After each round, the worst quarter of the members take the state of one of the best quarter,
    and its settings, each moved by up to a fifth of its range.

    Args:
        key, agent, env, steps: As in `sweep`.
        space: As in `random_search`, of real-valued settings, weights and coefficients.
        members: The runs of the population.
        rounds: Of equal length.
        fresh_seeds: Runs from new seeds that follow the winner's schedules, and give its score.
        **options: Those of `sweep`. Each round ends in an evaluation, by default of 32 episodes.
    """
    if not isinstance(space, Mapping) or not space:
        raise UsageError('space must be a dict such as {"learning_rate": log_uniform(1e-4, 1e-2)}')
    plan = _Plan(as_key(key), options, Count()("fresh_seeds", fresh_seeds))
    shares = random_shares(
        jax.random.fold_in(plan.key, _DRAWS_STREAM), space, Count(2)("members", members)
    )
    made = partial(point_at, agent=agent, env=make_env(env), steps=steps)
    points, population = [made(drawn_at(space, x)) for x in shares], Population(space, shares, made)
    for name in space:
        _check_can_change(name, points[0], made)
    last = Count(2, 1_000)("rounds", rounds) - 1
    runs, job = plan.search(points, 1, range(1, last + 2), population)
    if not runs.finished.all():
        return Search(runs)
    winner = _winner(job, runs)
    past = population.pasts(job, runs.records, last)[winner]
    best = {name: piecewise([label[name] for label in past]) for name in space}
    run = dataclasses.replace(runs.run(winner), agent=made(past[-1]).agent)
    return Search(runs, best, run, plan.again(made(best)))


def _check_can_change(name: str, point: Point, made: Any) -> None:
    if task_of({name: 0}):
        raise UsageError(f"{name} changes the task, on which the members' returns are compared")
    try:
        made(point.label | {name: piecewise([point.label[name]] * 2)})
    except UsageError as error:
        raise UsageError(
            f"pbt changes real-valued settings, and {name} cannot change in a run ({error})"
        ) from None


def _winner(job: Job, runs: Sweep) -> int:
    winner = ranking(job, runs.records, len(job.options.stops) - 1)[0]
    if runs.diverged[winner].any():
        raise UsageError("the search has no winner: runs of all its last points have diverged")
    return winner


@dataclass(frozen=True)
class _Plan:
    key: jax.Array
    options: Mapping[str, Any]
    fresh_seeds: int

    def search(
        self, points: Sequence[Point], seeds: int, stops: Sequence[int], selection: Selection
    ) -> tuple[Sweep, Job]:
        for name in ("eval_every", "target_return"):
            if self.options.get(name) is not None:
                raise UsageError(f"a search evaluates after each round, and takes no {name}")
        if (fewest := min(point.budget.iterations for point in points)) < stops[-1]:
            raise UsageError(
                f"these rounds need at least {stops[-1]} iterations, and the budget has {fewest}; "
                "raise steps, or lower rounds"
            )
        episodes = self.options.get("eval_episodes") or _SEARCH_EPISODES
        options = Options.of(**{**self.options, "eval_episodes": episodes})
        options = dataclasses.replace(options, stops=tuple(stops))
        with_source(points, self.fresh_seeds, options)  # which must not refuse only at the end
        runs = run_points(self.key, points, seeds, options, selection)
        return runs, Job(self.key, points, seeds, options)

    def again(self, point: Point) -> Sweep:
        options = Options.of(**{**self.options, "eval_episodes": EPISODES, "callback": None})
        if options.out is not None:
            options = dataclasses.replace(options, out=Path(options.out) / "winner")
        key = jax.random.fold_in(self.key, _FRESH_STREAM)
        return run_points(key, [point], self.fresh_seeds, options)
