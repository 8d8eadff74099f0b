"""From a config, in which flags have already won over the file, to the points to train."""

import inspect
from collections.abc import Collection
from typing import Any

from purerl.agents import AGENTS, Agent
from purerl.base.rules import Count
from purerl.cli import values
from purerl.cli.arguments import COMMAND_LINE_ONLY, CONFIG_KEYS
from purerl.cli.names import named_env, own_object, with_own_schedule
from purerl.errors import UsageError, brief, resolve, unknown
from purerl.jobs.config import NONE, Config, dotted
from purerl.jobs.descriptions import build_agent, build_env, describe_agent
from purerl.jobs.grids import ENV, Label, arguments_of, is_term
from purerl.jobs.job import Point
from purerl.jobs.tuning import tuned_beside
from purerl.jobs.values import is_own_code
from purerl.training.state import plan

DEFAULT_STEPS = 100_000

_OTHER_NAMES = [*CONFIG_KEYS, *COMMAND_LINE_ONLY, "grid", "points"]
_OTHER_NAMES += ["settings", "env_params", "losses", "rewards", "networks", "agent", "env"]


def point_from(config: Config, label: Label, use_tuned: bool, flags: Collection[str] = ()) -> Point:
    """`flags` names the entries of the config that were typed on the command line."""
    typed = {*flags, *(() if "arguments" in label else label)}
    for name in (label.keys() & set(_OTHER_NAMES)) - {"agent", "env", "steps"}:
        raise UsageError(f"{name} is for the whole sweep, and cannot vary; --seeds K gives K seeds")
    given = {**config, **label}
    arguments = given.pop("arguments", None)
    if not isinstance(arguments, dict | None):
        raise UsageError(f"arguments must be a table, got {arguments!r}")
    label = {k: x for k, x in {**label.get("arguments", {}), **label}.items() if k != "arguments"}
    for name in ("agent", "env"):
        if not isinstance(given.get(name), str):
            raise UsageError(f"name the {name}, as in `purerl train ppo CartPole-v1`")
        if is_own_code(given[name]):
            raise UsageError(f"the {name} is {given[name]}; give it as module:name")
    agent, env = given["agent"], given["env"]
    if ":" in agent:
        given["agent"] = own_object(agent)
        if arguments is not None:
            given = _as_first_given(given, arguments, typed)
    else:
        agent = resolve("agent", agent, AGENTS)
        given["agent"] = AGENTS[agent]
    given = {name: with_own_schedule(x) for name, x in given.items()}
    _check_names(given)
    given["env"] = named_env(env)
    given["steps"] = _steps(given.get("steps"))
    env_id = env if ":" in env else given["env"]
    tuned = tuned_beside(given, agent, env_id) if use_tuned else {}
    given["steps"] = given["steps"] or tuned.get("steps", DEFAULT_STEPS)
    try:
        return _point({**tuned, **given}, label, bool(tuned))
    except UsageError as error:
        involved = [name for name in tuned.keys() - given.keys() if name in str(error)]
        if not involved:
            raise
        raise UsageError(
            f"{error} ({involved[0]} is a tuned setting; --no-tuned drops those)"
        ) from None


def _point(description: Config, label: Label, tuned: bool) -> Point:
    agent, env = build_agent(description), build_env(description)
    values = {k: x for k, x in description.items() if k not in ("agent", "env")}
    arguments = arguments_of(description["agent"], agent, values)
    return Point(label, agent, env, plan(agent, env, description["steps"]), arguments, tuned)


def _as_first_given(given: Config, arguments: Config, typed: Collection[str]) -> Config:
    """A folder's config lists all of an agent. The user's code gets only what it got at first."""
    maker = given["agent"]
    if not isinstance(maker, Agent) and hasattr(maker, "__signature__"):
        return given  # a factory takes every setting
    arguments = {} if isinstance(maker, Agent) else arguments
    made = dotted(describe_agent(build_agent({"agent": maker, **arguments})))
    made = {k: None if x == NONE else x for k, x in made.items()}  # as a file gives it back
    return arguments | {k: x for k, x in given.items() if k in typed or made.get(k, ...) != x}


def _steps(steps: Any) -> int | None:
    if isinstance(steps, str):
        steps = values.number(steps) or steps
    return None if steps is None else Count()("steps", steps)


def _check_names(given: Config) -> None:
    agent = given["agent"]
    if not isinstance(agent, Agent) and not callable(agent):
        raise UsageError(f"expected an agent, or a function that returns one, got {brief(agent)}")
    parameters = inspect.signature(agent.factory if isinstance(agent, Agent) else agent).parameters
    if any(x.kind is x.VAR_KEYWORD for x in parameters.values()):
        return
    for name in given:
        if name in (*parameters, "agent", "env", "steps") or name.startswith(ENV) or is_term(name):
            continue
        others = [x for x, f in AGENTS.items() if name in inspect.signature(f).parameters]
        own_name = agent.name if isinstance(agent, Agent) else getattr(agent, "__name__", "agent")
        if others:
            raise UsageError(f"{own_name} has no setting {name!r}; it is for {', '.join(others)}")
        raise unknown("setting", name, [x for x in (*parameters, *_OTHER_NAMES) if x != name])
