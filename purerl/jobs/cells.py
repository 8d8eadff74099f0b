"""From a grid's values in Python to the agent, the environments and the budget of a point."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Mapping
from typing import Any

import jax

from purerl.agents import AGENTS, Agent
from purerl.base.rules import Count
from purerl.envs import Env, EnvLike, make_env
from purerl.envs.hosted import is_hosted
from purerl.errors import UsageError, resolve
from purerl.jobs.descriptions import describe_env
from purerl.jobs.grids import ENV, Grid, Label, Named, agent_at, arguments_of, env_at, labels_of
from purerl.jobs.job import Point
from purerl.jobs.tuning import tuned_beside
from purerl.jobs.values import from_plain, is_own_code, plain
from purerl.training.state import plan


def named_labels(grid: Grid | None) -> list[Label]:
    """The grid's points, with a name in the place of each agent and environment."""
    labels = labels_of(grid)
    for key in ("agent", "env"):
        having = [label for label in labels if key in label]
        names = _names(key, {id(label[key]): label[key] for label in having})
        for label in having:
            label[key] = names[id(label[key])]
    return labels


def _names(key: str, values: Mapping[int, Any]) -> dict[int, str]:
    """Those that would share a name are told apart by their settings, or else by a number."""
    names = {i: x for i, x in values.items() if isinstance(x, str)}
    made = {i: make_env(x) if key == "env" else x for i, x in values.items() if i not in names}
    short = {i: getattr(x, "name", None) or getattr(x, "__name__", key) for i, x in made.items()}
    # Objects that are equal, as two calls of `ppo()` give, are one.
    kinds = {
        i: (text, jax.tree.structure(x)) if (text := _with_settings(x)) else i
        for i, x in made.items()
    }
    firsts = {kind: i for i, kind in reversed(kinds.items())}
    uses = Counter([*set(names.values()), *(short[i] for i in firsts.values())])
    for i, x in made.items():
        text = _with_settings(x) or short[i] if uses[short[i]] > 1 else short[i]
        options = itertools.chain([text], (f"{text} ({n})" for n in itertools.count(2)))
        unused = (option for option in options if option not in names.values())
        names[i] = name = Named(names.get(firsts[kinds[i]]) or next(unused))
        name.value = values[i]
    return names


def _with_settings(made: Any) -> str | None:
    if isinstance(made, Env) and not is_own_code((described := describe_eval_env(made)).pop("env")):
        changes = ", ".join(f"{name}={x}" for name, x in described.items())
        return f"{made.name}({changes})".removesuffix("()")
    return repr(made).removesuffix("()") if isinstance(made, Agent) else None


def points_of(grid: Grid | None, agent: Any, env: Any, steps: Any, tuned: bool) -> list[Point]:
    made: dict[int, Env] = {}  # once, so that the points of one environment share their program
    labels = named_labels(grid)
    for chosen in (_chosen("env", label, env) for label in labels):
        if id(chosen) not in made:
            made[id(chosen)] = make_env(chosen)
    return [point_at(x, agent, made[id(_chosen("env", x, env))], steps, tuned) for x in labels]


def point_at(label: Label, agent: Any, env: EnvLike, steps: Any, tuned: bool = False) -> Point:
    if isinstance(agent := _chosen("agent", label, agent), str):
        agent = AGENTS[resolve("agent", agent, AGENTS)]
    values = {"steps": steps} | {k: x for k, x in label.items() if k not in ("agent", "env")}
    if values["steps"] is not None:
        values["steps"] = Count()("steps", values["steps"])
    name = next((name for name, factory in AGENTS.items() if factory is agent), None)
    found = tuned_beside(values, name, make_env(env).name) if tuned and name else {}
    steps = values["steps"] or found.get("steps")
    values = {k: from_plain(k, x) for k, x in found.items()} | values
    made, env = agent_at(values, agent), env_at(values, env)
    if tuned and steps is None:
        raise UsageError(f"{made.name} has no tuned budget for {env.name}, so give steps")
    budget = plan(made, env, steps)
    return Point(label, made, env, budget, arguments_of(agent, made, values), bool(found))


def _chosen(key: str, label: Label, usual: Any) -> Any:
    if (chosen := label.get(key, usual)) is None:
        raise UsageError(f"give the {key}, as an argument or in each point of the grid")
    return chosen.value if isinstance(chosen, Named) else chosen


def with_eval_env(point: Point, given: Any) -> Point:
    """`given` is an environment, or a dict of parameters, in which "env" can name another."""
    if given is None:
        return point
    fields = dict(given) if isinstance(given, Mapping) else {"env": given}
    env = make_env(fields.pop("env", point.env), **{k: from_plain(k, x) for k, x in fields.items()})
    if is_hosted(env) and not is_hosted(point.env):
        raise UsageError(
            f"eval_env={env.name} runs on the host, and {point.env.name} does not; "
            "call purerl.evaluate after training"
        )
    if env.task.shapes != point.env.task.shapes:
        raise UsageError(
            f"eval_env={env.name} has {env.task.shapes}, "
            f"but {point.env.name} has {point.env.task.shapes}"
        )
    return dataclasses.replace(point, eval_env=env)


def describe_eval_env(given: Any) -> dict[str, Any]:
    """As a dict for `with_eval_env`, in plain values."""
    fields = dict(given) if isinstance(given, Mapping) else {"env": given}
    env: Env | None = make_env(fields.pop("env")) if "env" in fields else None
    described = {} if env is None else describe_env(env)
    return {name.removeprefix(ENV): x for name, x in described.items()} | plain(fields)
