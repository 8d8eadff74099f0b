"""From records to what `fit`, `sweep` and `load` return."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from purerl.base.pytrees import Tree, is_traced, pytree, static
from purerl.errors import UsageError
from purerl.jobs.descriptions import title
from purerl.jobs.job import Job, Point, Timeline
from purerl.jobs.records import REPLAY, Record, under, unflatten, with_keys
from purerl.reports import plots
from purerl.reports.sweep import Sweep
from purerl.reports.text import html_table, score_text
from purerl.sweeps.groups import state_shapes
from purerl.sweeps.programs import means_of, policy_arrays
from purerl.training import Policy, Run, evaluate
from purerl.training.evaluation import EPISODES, random_return


@pytree
class FittedRun(Run):
    """A `Run` with what the host has seen of it."""

    evaluated: dict[str, Any]
    evaluation_steps: tuple[int, ...] = static()
    best: Tree = None

    @property
    def evaluations(self) -> dict[str, Any]:
        """The "steps", "eval_return" and "eval_length" of each evaluation so far."""
        return {"steps": np.array(self.evaluation_steps, np.int64), **self.evaluated}

    @property
    def best_policy(self) -> Policy:
        """The policy with the highest evaluation: the latest one, among equals."""
        if self.best is None:
            raise UsageError("the best policy is kept at each evaluation, so it needs eval_every")
        policy = dataclasses.replace(self.policy, **self.best)
        if not is_traced(diverged := policy.diverged) and diverged:
            raise UsageError(
                "there is no best policy: the run diverged before its first evaluation"
            )
        return policy

    def plot(self, path: Any = None, metric: str = "episode_return") -> Any:
        """Its learning curve, as a Matplotlib figure."""
        return plots.plot(self, path=path, metric=metric)

    __repr__ = Run.__repr__

    def _repr_html_(self) -> str:
        rows = [["metric", "first", "last"]]
        for name, values in {**self.evaluated, **self.means}.items():
            seen = np.asarray(values)[np.isfinite(values)]
            rows.append([name, *(map(score_text, seen[[0, -1]]) if len(seen) else "--")])
        return html_table(repr(self), rows)


def sweep_of(job: Job, records: Mapping[int, Record]) -> Sweep:
    """The job's runs. A lone run is a sweep of one point and one seed."""

    def restore(point: int, record: Record) -> FittedRun:
        return _restore(record, job.points[point], job.timelines[point], job.key)

    @functools.cache
    def evaluate_now(number: int, greedy: bool) -> dict[str, Any]:
        run, point = restore(number // job.runs_per_point, records[number]), job.point_of(number)
        episodes = job.options.eval_episodes or EPISODES
        result = evaluate(jax.random.key(0), run.policy, point.scored_on, episodes, greedy)
        return jax.device_get(means_of(result))

    @functools.cache
    def at_random(point: int) -> float:
        known = job.points[point].random_return
        return random_return(job.points[point].scored_on) if known is None else known

    labels, tuned = [x.label for x in job.points], [x.tuned for x in job.points]
    runs = (title(job.points), labels, job.runs_per_point, job.timelines, records, restore)
    if job.options.eval_env is not None and job.points[0].eval_env is None:
        # It was loaded without the code of the environment that it is scored on.
        return Sweep(*runs, None, lambda point: job.points[point].random_return, tuned)
    return Sweep(*runs, evaluate_now, at_random, tuned)


def as_asked(job: Job, runs: Sweep) -> Any:
    return runs.run() if job.seeds is None else runs


def _restore(record: Record, point: Point, timeline: Timeline, key: jax.Array) -> FittedRun:
    like = state_shapes(key, point)
    if jax.tree.leaves(like.experience) and not under(REPLAY, record):
        like = like.replace(experience=None)
    state = with_keys(jax.device_put(unflatten({"state": like}, record)["state"]))
    best = None
    if under("best/", record):
        shapes = policy_arrays(state, point.agent, point.env)
        best = jax.device_put(unflatten({"best": shapes}, record)["best"])
    done = int(record["iterations"])
    times = timeline.evaluations[timeline.evaluations <= done]
    evaluated = {name: x[: len(times)] for name, x in under("evaluations/", record).items()}
    means = jax.device_put(under("metrics/", record))
    steps = tuple(timeline.steps(times).tolist())
    return FittedRun(state, means, point.agent, point.env, done, evaluated, steps, best)
