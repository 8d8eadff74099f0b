"""A point as plain values, and back: what config files hold, and what folders compare.

A description is a flat dict: "agent", "env", "steps", each setting, "env.<parameter>" and
"loss.<term>". Whatever only Python can pass stands as "<own code: its name>".
"""

import dataclasses
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
import optax

from purerl import networks
from purerl.agents import AGENTS, Agent
from purerl.agents.rules import Count, Flag, Sizes
from purerl.agents.settings import describe as describe_setting
from purerl.envs import Env, make_env
from purerl.errors import UsageError, resolve
from purerl.experiments.config import dotted
from purerl.experiments.fingerprints import array_digest, env_digest
from purerl.experiments.grids import ADVANTAGE, ENV, LOSS, agent_at, env_at, is_term, settings_in
from purerl.experiments.job import Point
from purerl.experiments.records import flatten
from purerl.networks.torsos import ACTIVATIONS, Recurrent
from purerl.updates import Term

Description = dict[str, Any]

_OWN_CODE = "<own code: "
_TORSOS = {name: getattr(networks, name) for name in ("MLP", "CNN", "GRU", "LSTM")}
_MAX_LISTED = 64  # numbers of an array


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
    if agent.changed_losses:
        usual = dataclasses.replace(agent, changed_losses={}).losses
        for name, change in agent.changed_losses.items():
            described.update(_describe_term(LOSS + name, change, usual.get(name)))
    if agent.changed_advantage is not None:
        described.update(_describe_term(ADVANTAGE, agent.changed_advantage, None))
    return described


def _describe_term(key: str, change: Any, usual: Term | None) -> Description:
    if not isinstance(change, Term):
        return {key: plain(change)}
    numbers = {
        f"{key}.{k}": plain(x) for k, x in {**change.coefficients, "weight": change.weight}.items()
    }
    if usual is not None and _code_of(usual) == _code_of(change):
        return numbers
    return {key: own_code(change.function), **numbers, f"{key}.on": change.on}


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
        if env is default:
            return {"env": env.name}
        usual = _parameters(default)
        changed = {"env": env.name, **{k: x for k, x in values.items() if x != usual.get(k)}}
        if _rebuilds(changed, env):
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
    values = {**env.simulator.settings, **flatten(env.params), **limit}
    return {ENV + name: plain(x) for name, x in values.items()}


def _rebuilds(description: Description, env: Env) -> bool:
    try:
        rebuilt = build_env(description)
    except UsageError:  # parameters that the built-in environment of this name does not have
        return False
    if array_digest(rebuilt.params) != array_digest(env.params):
        return False
    # gymnax environments compare by identity, so one from `gymnax.make` is judged by its code.
    return rebuilt.simulator == env.simulator or env_digest(rebuilt) == env_digest(env)


def own_code(thing: Any) -> str:
    thing = getattr(thing, "func", thing)
    name = thing if isinstance(thing, str) else getattr(thing, "__name__", type(thing).__name__)
    return f"{_OWN_CODE}{name}>"


def is_own_code(value: Any) -> bool:
    return isinstance(value, str) and value.startswith(_OWN_CODE)


def plain(value: Any) -> Any:
    """The value in JSON's types."""
    if isinstance(value, np.generic | np.ndarray | jax.Array):
        array = np.asarray(value)
        if array.size > _MAX_LISTED:
            return own_code(f"array {array_digest(array)}")
        # By way of text, so that a float32 0.001 is 0.001.
        return (array.astype(str).astype(float) if array.dtype.kind == "f" else array).tolist()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, tuple | list):
        return [plain(x) for x in value]
    if isinstance(value, dict):
        return {str(name): plain(x) for name, x in value.items()}
    for name, function in ACTIVATIONS.items():
        if value is function:
            return name
    if getattr(optax, name := getattr(value, "__name__", ""), None) is value:
        return name
    if (torso := _plain_torso(value)) is not None:
        return torso
    arrays = [
        x for x in jax.tree.leaves(value) if isinstance(x, np.generic | np.ndarray | jax.Array)
    ]
    return own_code(f"{type(value).__name__} {array_digest(arrays)}" if arrays else value)


def _plain_torso(torso: Any) -> dict[str, Any] | None:
    if type(torso) in (networks.MLP, networks.CNN):
        names = [f.name for f in dataclasses.fields(torso) if f.name not in ("parent", "name")]
        fields = {name: plain(getattr(torso, name)) for name in names}
        described = {
            "type": type(torso).__name__,
            **{k: x for k, x in fields.items() if x is not None},
        }
        return None if any(map(is_own_code, fields.values())) else described
    if isinstance(torso, Recurrent) and (encoder := _plain_torso(torso.encoder)):
        size = getattr(torso.cell, "features", 0)
        for name in ("GRU", "LSTM"):
            if _TORSOS[name](size, torso.encoder) == torso:
                return {"type": name, "size": size, "encoder": encoder}
    return None


def from_plain(name: str, value: Any) -> Any:
    """The setting that a plain value stands for."""
    if name == "optimizer" and isinstance(value, str):
        return getattr(optax, resolve("Optax optimizer", value, _optimizers()))
    if name in ("torso", "encoder") and isinstance(value, str | Mapping):
        fields = {"type": value} if isinstance(value, str) else dict(value)
        torso = _TORSOS[resolve("torso", str(fields.pop("type", "")), _TORSOS)]
        known = [x for x in inspect.signature(torso).parameters if x not in ("parent", "name")]
        fields = {resolve("torso setting", key, known): x for key, x in fields.items()}
        return torso(**{key: _torso_field(key, x) for key, x in fields.items()})
    return tuple(value) if isinstance(value, list) else value


def _torso_field(name: str, value: Any) -> Any:
    if name == "encoder":
        return from_plain(name, value)
    rules: dict[str, Any] = {
        "channels": Sizes(),
        "size": Count(),
        "kernel_size": Count(),
        "stride": Count(),
        "channels_first": Flag(),
    }
    return (rules.get(name) or describe_setting(name, value).rule)(name, value)


def _optimizers() -> list[str]:
    functions = {name: x for name, x in vars(optax).items() if inspect.isfunction(x)}
    return [
        k
        for k, x in functions.items()
        if [*inspect.signature(x).parameters][:1] == ["learning_rate"]
    ]


def own_parts(description: Description, of_env: bool) -> list[str]:
    """The user's own code in the environment, or in the agent, as "key = name"."""
    return [
        f"{key} = {value.removeprefix(_OWN_CODE).removesuffix('>')}"
        for key, value in description.items()
        if is_own_code(value) and (key == "env" or key.startswith(ENV)) == of_env
    ]


def build_agent(description: Description) -> Agent:
    """ "agent" is a name, or already an agent or its factory."""
    if parts := own_parts(description, of_env=False):
        raise UsageError(f"the agent has code of your own ({', '.join(parts)}); pass it as agent=")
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
    return env_at(description, description["env"])
