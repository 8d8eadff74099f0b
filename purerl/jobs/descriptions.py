"""A point as plain values, and back: what config files hold, and what folders compare.

A description is a flat dict: "agent", "env", "steps", each setting, "env.<parameter>" and
keys such as "loss.<term>" for the changes to the agent's parts.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

from purerl.agents import AGENTS, Agent
from purerl.base.pytrees import by_path
from purerl.envs import Env, EnvLike, make_env
from purerl.envs.hosted import is_hosted
from purerl.errors import UsageError, resolve
from purerl.jobs.config import dotted
from purerl.jobs.fingerprints import array_digest, env_digest
from purerl.jobs.grids import (
    ADVANTAGE,
    ENV,
    PREFIXES,
    REPORT,
    agent_at,
    env_at,
    is_term,
    settings_in,
)
from purerl.jobs.job import Point
from purerl.jobs.values import OWN_CODE, from_plain, is_own_code, own_code, plain
from purerl.updates import Term

Description = dict[str, Any]


def title(points: Sequence[Point]) -> str:
    agents = dict.fromkeys(point.agent.name for point in points)
    return f"{', '.join(agents)} on {', '.join(dict.fromkeys(p.env.name for p in points))}"


def describe(point: Point) -> Description:
    agent = point.agent
    built_in = AGENTS.get(agent.name) is agent.factory
    return {
        "agent": agent.name if built_in else own_code(agent.name),
        **describe_env(point.env),
        "steps": point.budget.steps,
        **describe_agent(agent),
    }


def describe_agent(agent: Agent) -> Description:
    """Its settings, and the changes to its terms."""
    described = {name: plain(value) for name, value in agent.settings.items()}
    for kind, changes in agent.changes.items():
        unchanged = dataclasses.replace(agent, **{f"changed_{kind}": {}})  # type: ignore[arg-type]
        usual = getattr(unchanged.algorithm, kind) if changes else {}
        for name, change in changes.items():
            describe_part = _describe_network if kind == "networks" else _describe_term
            described.update(describe_part(PREFIXES[kind] + name, change, usual.get(name)))
    if agent.changed_advantage is not None:
        described.update(_describe_term(ADVANTAGE, agent.changed_advantage, None))
    return described


def _describe_network(key: str, added: Any, usual: Any) -> Description:
    if added is None:
        return {key: None}
    own = {f"{key}.{name}": plain(getattr(added, name)) for name in ("learning_rate", "optimizer")}
    same = added.module == getattr(usual, "module", usual)
    return own if same else {key: own_code(added.module), **own}


def _describe_term(key: str, change: Any, usual: Term | None) -> Description:
    if not isinstance(change, Term):
        return {key: plain(change)}
    numbers = {
        f"{key}.{k}": plain(x) for k, x in {**change.coefficients, "weight": change.weight}.items()
    }
    if usual is not None and _code_of(usual) == _code_of(change):
        return numbers
    return {key: own_code(change.function), **numbers, f"{key}.on": plain(change.on)}


def _code_of(term: Term) -> tuple[Any, ...]:
    return term.function, term.on, term.coefficients.keys()


def with_terms(agent: Agent, description: Description) -> Agent:
    """The agent with the description's weights and coefficients."""
    now = dotted(describe_agent(agent))
    wanted = dotted({k: x for k, x in description.items() if is_term(k) and not is_own_code(x)})
    return agent_at({k: from_plain(k, x) for k, x in wanted.items() if now.get(k, ...) != x}, agent)


def describe_env(env: Env) -> Description:
    values = _parameters(env)
    if (default := _by_name(env.name)) is not None:
        # Even a suite's usual report is written out, as a folder from before 0.2.0 has none.
        usual = {**_parameters(default), REPORT: None}
        changed = {"env": env.name, **{k: x for k, x in values.items() if x != usual.get(k)}}
        if env is default or _rebuilds(changed, env):
            return changed
    return {"env": own_code(env.name), **values}


def _by_name(name: str) -> Env | None:
    try:
        return make_env(name)
    except UsageError:
        return None


def _parameters(env: Env) -> Description:
    limit = {
        "max_steps_in_episode": env.task.max_steps,
        "time_limit_terminates": env.time_limit_terminates,
    }
    values = {**env.simulator.settings, **by_path(env.params), **env.varying, **limit}
    if env.report or env.usual_report:
        values["report"] = dict(env.report)
    return {ENV + name: plain(x) for name, x in values.items()}


def _rebuilds(description: Description, env: Env) -> bool:
    try:
        rebuilt = build_env(description)
    except UsageError:  # a schedule of the user's own, or parameters that this id does not have
        return False
    if array_digest(rebuilt.params) != array_digest(env.params):
        return False
    if is_hosted(env):  # no program shows what it does
        return rebuilt.simulator == env.simulator
    # gymnax environments compare by identity, so one from `gymnax.make` is judged by its code.
    return rebuilt.simulator == env.simulator or env_digest(rebuilt) == env_digest(env)


def own_parts(description: Description, of_env: bool) -> list[str]:
    """The user's own code in the environment, or in the agent, as "key = name"."""
    return [
        f"{key} = {value.removeprefix(OWN_CODE).removesuffix('>')}"
        for key, value in description.items()
        if is_own_code(value) and (key == "env" or key.startswith(ENV)) == of_env
    ]


def check_agent_is_built_in(description: Description) -> None:
    if parts := own_parts(description, of_env=False):
        raise UsageError(f"the agent has code of your own ({', '.join(parts)}); pass it as agent=")


def build_agent(description: Description) -> Agent:
    """ "agent" is a name, or already an agent or its factory."""
    check_agent_is_built_in(description)
    agent = description["agent"]
    if isinstance(agent, str):
        agent = AGENTS[resolve("agent", agent, AGENTS)]
    settings = {
        k: from_plain(k, x)
        for k, x in settings_in(description).items()
        if k not in ("agent", "env")
    }
    return with_terms(agent_at(settings, agent), description)


def build_env(description: Description) -> Env:
    if parts := own_parts(description, of_env=True):
        raise UsageError(f"the environment is code of your own ({parts[0]}); pass it as env=")
    return with_parameters(description["env"], description)


def with_parameters(env: EnvLike, description: Description) -> Env:
    return env_at({k: from_plain(k, x) for k, x in description.items() if k.startswith(ENV)}, env)
