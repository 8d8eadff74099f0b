"""`fit` and `sweep`: the same training as `train`, driven from the host."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any

import jax

from purerl.agents import Agent
from purerl.base.pytrees import is_traced
from purerl.base.rules import Count
from purerl.envs import EnvLike, make_env
from purerl.errors import UsageError
from purerl.jobs.grids import AgentLike, Grid, labels_of, point_at
from purerl.jobs.job import Job, Point
from purerl.jobs.options import Options
from purerl.jobs.values import is_own_code
from purerl.reports.sweep import Sweep
from purerl.storage.manifest import began_unevaluated, began_unreported
from purerl.sweeps import sources
from purerl.sweeps.driver import execute
from purerl.sweeps.loading import load
from purerl.sweeps.results import FittedRun
from purerl.training.evaluation import EPISODES
from purerl.training.log import BYTES_PER_WINDOW
from purerl.training.memory import free_on_host
from purerl.training.state import as_key, plan


def fit(key: jax.Array, agent: Agent, env: EnvLike, steps: int, **options: Any) -> FittedRun:
    """Train as `train` does, with progress, evaluation, logs and checkpoints.

    Ctrl-C, SIGTERM, SIGHUP and an error in a callback save and stop. In a notebook, Ctrl-C
    returns the run so far.

    Args:
        key, agent, env, steps: As in `train`.

    Keyword Args:
        log_points: How many windows the metrics are means of; 100 by default.
        eval_every: Steps between evaluations. It also keeps `run.best_policy`.
        eval_episodes: Episodes per evaluation: 128 by default. Without `eval_every`, giving it
            asks for one evaluation, at the end.
        eval_greedy: Whether evaluations take the most likely action, as they do by default.
        target_return: Stop at the first evaluation that reaches this.
        out: A folder for the config, logs and checkpoints. The same call resumes from it.
        checkpoint_every: Steps between checkpoints. By default there is one a minute.
        from_state: A run, or its folder, whose whole state this one starts from.
        from_weights: A run, its folder or a policy, whose weights this one starts from.
        from_actor: The same for the actor alone, so the critic and the agent can be others.
        callback: A function that gets each row of metrics as a dict, a `Logger` such as `WandB`,
            or a list of those.
        tensorboard: Whether `out` gets TensorBoard logs, as it does by default.
        progress: Whether to show a bar. By default only terminals and notebooks get one.
        devices: "all", a count or a list of devices to split the environments over.
        max_memory_bytes: The memory to stay within on each device; by default, what is free.
    """
    checked, env = Options.of(**options), make_env(env)
    return run_points(key, [Point({}, agent, env, plan(agent, env, steps))], None, checked).run()


def sweep(
    key: jax.Array,
    agent: AgentLike,
    env: EnvLike,
    grid: Grid | None = None,
    seeds: int = 1,
    steps: int | None = None,
    **options: Any,
) -> Sweep:
    """Train each point of a grid from several seeds, with one compile for each static shape.

    Args:
        key: Seed i of every point trains from `jax.random.fold_in(key, i)`.
        agent: An agent, or a function such as `ppo` that takes a point's values as keywords.
        env: As in `train`.
        grid: A dict of lists, for all their combinations, or a list of points. Its keys are the
            agent's settings, "env.<parameter>", "loss.<term>" for a term's weight,
            "loss.<term>.<coefficient>", the same two with "reward.",
            "network.<name>.learning_rate" and "steps".
        seeds: Runs of each point.
        steps: Each run's budget.
        **options: Those of `fit`. Here `devices` share out the runs, and all do by default. Each
            final policy is evaluated, for its score; `eval_episodes=None` puts that off until a
            score is asked for.
    """
    checked, env = Options.of(**options), make_env(env)
    if "eval_episodes" not in options and not began_unevaluated(checked.out):
        checked = Options.of(**options, eval_episodes=EPISODES)
    points = [point_at(label, agent, env, steps) for label in labels_of(grid)]
    return run_points(key, points, Count()("seeds", seeds), checked)


def run_points(
    key: jax.Array, points: Sequence[Point], seeds: int | None, options: Options
) -> Sweep:
    if any(map(is_traced, jax.tree.leaves((key, [(x.agent, x.env) for x in points])))):
        raise UsageError("fit and sweep run on the host; under jit or vmap, use train")
    if (
        rows := len(points) * (seeds or 1) * options.log_points
    ) * BYTES_PER_WINDOW > free_on_host():
        raise UsageError(
            f"{rows:,} rows of metrics do not fit in memory; lower seeds or log_points"
        )
    source: Any = None
    if options.from_state is not None:
        earlier = _loaded("from_state", options.from_state)
        source = sources.whole_state(earlier)
        points = [sources.continuing(point, earlier) for point in points]
    elif options.from_weights is not None:
        source = sources.weights(_loaded("from_weights", options.from_weights))
    elif options.from_actor is not None:
        source = sources.actor(_loaded("from_actor", options.from_actor))
    if began_unreported(options.out):
        points = [_without_usual_report(point) for point in points]
    return execute(Job(as_key(key), points, seeds, options, source))


def _without_usual_report(point: Point) -> Point:
    env = point.env
    unasked = env.report and env.report == env.usual_report
    return dataclasses.replace(point, env=env.replace(report=())) if unasked else point


def _loaded(option: str, source: Any) -> Any:
    if is_own_code(source):
        raise UsageError(f"{option} was an object in Python, so repeat the call there")
    try:
        source = load(source) if isinstance(source, str | os.PathLike) else source
    except UsageError as error:
        text, needs_code, _ = str(error).partition("; pass it as ")
        advice = f"; in Python, give {option}=purerl.load(folder, agent, env)"
        raise UsageError(text + advice * bool(needs_code)) from None
    if isinstance(source, Sweep):
        raise UsageError(f"{option} takes one run; choose it with sweep.run(point, seed)")
    return source
