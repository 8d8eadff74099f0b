"""`fit` and `sweep`: the same training as `train`, driven from the host."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax

from purerl.agents import Agent
from purerl.base.pytrees import is_traced
from purerl.base.rules import Count, Flag
from purerl.envs import EnvLike, make_env
from purerl.errors import UsageError
from purerl.jobs.cells import points_of, with_eval_env
from purerl.jobs.grids import AgentLike, Grid
from purerl.jobs.job import Job, Point, Selection
from purerl.jobs.options import Options
from purerl.reports.comparison import task_of
from purerl.reports.sweep import Sweep
from purerl.storage.manifest import began_unevaluated, began_unreported
from purerl.sweeps.driver import execute
from purerl.sweeps.earlier import with_source
from purerl.sweeps.results import FittedRun
from purerl.training.evaluation import EPISODES, random_return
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
        eval_env: Another environment to evaluate on, or a dict of other parameters for this one.
        target_return: Stop at the first evaluation that reaches this.
        out: A folder for the config, logs and checkpoints. The same call resumes from it.
        checkpoint_every: Steps between checkpoints. By default there is one a minute.
        from_state: A run, its folder or a state, which this one goes on from. In `sweep` it can
            be a sweep, as the next two can: each run then starts from its own point and seed.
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
    agent: AgentLike | str | None = None,
    env: EnvLike = None,
    grid: Grid | None = None,
    seeds: int = 1,
    steps: int | None = None,
    tuned: bool = False,
    **options: Any,
) -> Sweep:
    """Train each point of a grid from several seeds, with one compile for each static shape.

    Args:
        key: Seed i of every point trains from `jax.random.fold_in(key, i)`.
        agent: An agent, its name, or a function such as `ppo` that takes a point's values.
        env: As in `train`.
        grid: A dict of lists, for all their combinations, or a list of points. Its keys are
            "agent", "env", the agent's settings, "env.<parameter>", "loss.<term>" for a term's
            weight, "loss.<term>.<coefficient>", the same two with "reward.",
            "network.<name>.learning_rate" and "steps".
        seeds: Runs of each point.
        steps: Each run's budget.
        tuned: Whether an agent that is given by its name or function starts from its tuned
            settings, where its task has some. Without `steps` it also takes their budget.
        **options: Those of `fit`. Here `devices` share out the runs, and all do by default. Each
            final policy is evaluated, for its score; `eval_episodes=None` puts that off until a
            score is asked for.
    """
    checked = Options.of(**options)
    if "eval_episodes" not in options and not began_unevaluated(checked.out):
        checked = Options.of(**options, eval_episodes=EPISODES)
    points = points_of(grid, agent, env, steps, Flag()("tuned", tuned))
    return run_points(key, points, Count()("seeds", seeds), checked)


def run_points(
    key: jax.Array,
    points: Sequence[Point],
    seeds: int | None,
    options: Options,
    selection: Selection | None = None,
) -> Sweep:
    if any(map(is_traced, jax.tree.leaves((key, [(x.agent, x.env) for x in points])))):
        raise UsageError("fit and sweep run on the host; under jit or vmap, use train")
    if (
        rows := len(points) * (seeds or 1) * options.log_points
    ) * BYTES_PER_WINDOW > free_on_host():
        raise UsageError(
            f"{rows:,} rows of metrics do not fit in memory; lower seeds or log_points"
        )
    if began_unreported(options.out):
        points = [_without_usual_report(point) for point in points]
    points = [with_eval_env(point, options.eval_env) for point in points]
    points, source = with_source(points, seeds, options)
    return execute(
        Job(as_key(key), _with_random_returns(points), seeds, options, source, selection)
    )


def _with_random_returns(points: Sequence[Point]) -> Sequence[Point]:
    """For a sweep over environments, whose folder is then drawn and ranked without their code."""
    if len({point.label.get("env") for point in points}) == 1:
        return points
    tasks = {task_of(point.label): point for point in points}
    found = {name: random_return(point.scored_on) for name, point in tasks.items()}
    return [dataclasses.replace(x, random_return=found[task_of(x.label)]) for x in points]


def _without_usual_report(point: Point) -> Point:
    env = point.env
    unasked = env.report and env.report == env.usual_report
    return dataclasses.replace(point, env=env.replace(report=())) if unasked else point
