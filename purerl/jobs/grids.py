"""The points of a sweep: grids, random search, and the agent and environment at a point."""

import dataclasses
import inspect
import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import numpy as np

from purerl.agents import Agent
from purerl.agents.changes import ONE_OF, applied
from purerl.base.pytrees import by_path
from purerl.base.rules import Count
from purerl.base.schedules import is_schedule, resolved, schedules_in
from purerl.envs import Env, EnvLike, make_env
from purerl.errors import UsageError, brief, resolve
from purerl.networks.added import AddedNetwork, network
from purerl.training.state import as_key
from purerl.updates.weighted import Term, as_coefficient, term

Label = dict[str, Any]
Grid = Mapping[str, Iterable[Any]] | Iterable[Mapping[str, Any]]
AgentLike = Agent | Callable[..., Agent]

ENV, REPORT, ADVANTAGE = "env.", "env.report", "with_advantage"
PREFIXES = {"networks": "network.", "losses": "loss.", "rewards": "reward.", "metrics": "metric."}
"""How the keys start that name each kind of an agent's parts."""


class Named(str):
    """The name under which a grid's agent or environment is shown. `value` is the object."""

    value: Any


def labels_of(grid: Grid | None) -> list[Label]:
    """Every combination of a grid's values, the last key fastest; or a list of points as it is."""
    if grid is None:
        return [{}]
    if isinstance(grid, Mapping):
        for name, values in grid.items():
            if isinstance(values, str) or not np.iterable(values):
                raise UsageError(f"the grid needs a list of values for {name}, got {brief(values)}")
        grid = [dict(zip(grid, x, strict=True)) for x in itertools.product(*grid.values())]
    points = list(grid) if np.iterable(grid) else [grid]
    if not all(isinstance(point, Mapping) for point in points):
        raise UsageError(f"a grid is a dict of lists, or a list of dicts, got {brief(grid)}")
    if not points:
        raise UsageError("the grid has no points")
    return [{str(name): _python(x) for name, x in point.items()} for point in points]  # type: ignore[union-attr]


def _python(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray | jax.Array) and value.ndim == 0:
        return float(str(value)) if value.dtype.kind == "f" else value.item()
    return tuple(value) if isinstance(value, list) else value


def arguments_of(maker: Any, agent: Agent, values: Label) -> Label | None:
    """What a function of the user's was called with, which its agent's settings need not show."""
    is_function = callable(maker) and maker is not agent.factory
    return settings_in(values) if is_function else None


def settings_in(values: Label) -> Label:
    """Those that go to the agent's function."""
    return {
        k: x for k, x in values.items() if k != "steps" and not (k.startswith(ENV) or is_term(k))
    }


def is_term(key: str) -> bool:
    return key.startswith((*PREFIXES.values(), ADVANTAGE))


def env_at(label: Label, env: EnvLike) -> Env:
    return make_env(env, **_with_prefix(ENV, label))


def agent_at(label: Label, agent: AgentLike) -> Agent:
    settings = settings_in(label)
    if isinstance(agent, Agent):
        agent = agent.replace(**settings) if settings else agent
    elif callable(agent):
        _check_call(agent, settings)
        agent = agent(**settings)
    if not isinstance(agent, Agent):
        raise UsageError(f"expected an agent, or a function that returns one, got {brief(agent)}")
    for kind, prefix in PREFIXES.items():
        for key, value in _with_prefix(prefix, label).items():
            change = (
                _network_change(agent, key, value)
                if kind == "networks"
                else _term_change(agent, kind, key, value)
            )
            agent = getattr(agent, f"with_{kind}")(**change)
    for name, value in _with_prefix(ADVANTAGE, label).items():
        if agent.changed_advantage is None:
            raise UsageError(f"{ADVANTAGE}{name} needs an agent with an estimator of your own")
        estimator = _with_coefficient(agent.changed_advantage, ADVANTAGE, name[1:], value)
        agent = agent.with_advantage(estimator)
    return agent


def _check_call(factory: Callable[..., Any], settings: Label) -> None:
    signature = inspect.signature(factory)
    try:
        signature.bind(**settings)
    except TypeError as error:
        for name in settings.keys() - signature.parameters.keys():
            resolve("grid key", name, signature.parameters)
        raise UsageError(f"the grid does not fit the agent's function: {error}") from None


def _with_prefix(prefix: str, label: Label) -> Label:
    return {name[len(prefix) :]: x for name, x in label.items() if name.startswith(prefix)}


def _network_change(agent: Agent, key: str, value: Any) -> dict[str, Any]:
    """`key` is a network's name, or "name.learning_rate" or "name.optimizer"."""
    networks: dict[str, Any] = {**agent.algorithm.networks, **agent.changed_networks}
    name, _, setting = key.partition(".")
    if not setting:
        return {name: value}
    old = networks[name := resolve("network", name, agent.algorithm.networks)]
    _check_keeps_schedules(agent, "networks", name, setting)
    old = old if isinstance(old, AddedNetwork) else network(old)
    own: dict[str, Any] = {"learning_rate": old.learning_rate, "optimizer": old.optimizer}
    return {name: network(old.module, **own | {resolve("network setting", setting, own): value})}


def _term_change(agent: Agent, kind: str, key: str, value: Any) -> dict[str, Any]:
    """`key` is a term's name, for its weight, or "name.coefficient"."""
    terms = getattr(agent.algorithm, kind)
    name, _, coefficient = (key, "", "") if key in terms else key.partition(".")
    if coefficient in ("", "weight"):
        return {name: value}
    name = resolve(ONE_OF[kind], name, terms)
    old = applied(kind, terms, agent.changes[kind])[name]  # with its schedules
    _check_keeps_schedules(agent, kind, name, f"coefficients/{coefficient}")
    if coefficient == "on":
        return {name: old.replace(on=term(old.function, on=value).on)}
    return {name: _with_coefficient(old, name, coefficient, value)}


def _check_keeps_schedules(agent: Agent, kind: str, name: str, changing: str) -> None:
    """A part that the agent's function makes is copied for a change, with its final values."""
    change = agent.changes[kind].get(name)
    steady = agent.is_built_in and not schedules_in(agent.traced)
    if steady or isinstance(change, Term | AddedNetwork):
        return
    final, *earlier = (
        by_path(getattr(agent.at_progress(progress).algorithm, kind)[name])
        for progress in (None, 0.0, 0.3, 0.7)
    )
    for path in final.keys() - {"", changing, "" if change is None else "weight"}:
        if not all(np.array_equal(values[path], final[path]) for values in earlier):
            raise UsageError(
                f"the {path} of {PREFIXES[kind]}{name} follows a schedule inside {agent.name}, "
                "which this key would drop; change a setting of the agent instead"
            )


def _with_coefficient(old: Term, owner: str, name: str, value: Any) -> Term:
    name = resolve(f"coefficient of {owner}", name, old.coefficients)
    is_array = getattr(resolved(old.coefficients[name]), "ndim", 0) > 0
    as_array = is_array and not is_schedule(value)  # a file holds it as a list
    value = as_coefficient(name, np.asarray(value) if as_array else value)
    return dataclasses.replace(old, coefficients={**old.coefficients, name: value})


def random_search(key: jax.Array, space: Mapping[str, Any], points: int) -> list[Label]:
    """Random points for `sweep`.

    Args:
        key: The same key gives the same points.
        space: For each setting a list to choose from, `uniform(low, high)`,
            `log_uniform(low, high)`, or any function of a number that is uniform in [0, 1).
        points: How many to draw.
    """
    return [drawn_at(space, row) for row in random_shares(key, space, points)]


def random_shares(key: jax.Array, space: Mapping[str, Any], points: int) -> np.ndarray:
    """[points, settings], each uniform in [0, 1)."""
    return np.array(jax.random.uniform(as_key(key), (Count()("points", points), len(space))), float)


def drawn_at(space: Mapping[str, Any], shares: np.ndarray) -> Label:
    """The point that lies at these shares of each setting's range."""

    def pick(name: str, share: float) -> Any:
        options = space[name]
        if callable(options):
            return options(share)
        if not isinstance(options, list) or not options:
            raise UsageError(
                f"{name} needs a list of choices, uniform(low, high) or log_uniform(low, high), "
                f"got {brief(options)}"
            )
        return options[int(share * len(options))]

    return {name: pick(name, x) for name, x in zip(space, shares.tolist(), strict=True)}
