"""The points of a sweep: grids, random search, and the agent and environment at a point."""

import dataclasses
import inspect
import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import numpy as np

from purerl.agents import Agent
from purerl.agents.rules import Count
from purerl.envs import Env, EnvLike, make_env
from purerl.errors import UsageError, brief, resolve
from purerl.experiments.job import Point
from purerl.loop.state import as_key, plan
from purerl.pytrees import is_traced
from purerl.updates.terms import Term, as_coefficient, term

Label = dict[str, Any]
Grid = Mapping[str, Iterable[Any]] | Iterable[Mapping[str, Any]]
AgentLike = Agent | Callable[..., Agent]

ENV, LOSS, ADVANTAGE = "env.", "loss.", "with_advantage"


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


def point_at(label: Label, agent: AgentLike, env: EnvLike, steps: Any) -> Point:
    made, env = agent_at(label, agent), env_at(label, env)
    budget = plan(made, env, label.get("steps", steps))
    return Point(label, made, env, budget, arguments_of(agent, made, label))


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
    return key.startswith((LOSS, ADVANTAGE))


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
    for name, value in _with_prefix(LOSS, label).items():
        agent = _with_loss(agent, name, value)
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


def _with_loss(agent: Agent, key: str, value: Any) -> Agent:
    """`key` is a term's name, for its weight, or "name.coefficient"."""
    name, _, coefficient = (key, "", "") if key in agent.losses else key.partition(".")
    if coefficient in ("", "weight"):
        return agent.with_losses(**{name: value})
    old = agent.losses[name := resolve("loss term", name, agent.losses)]
    if coefficient == "on":
        new = dataclasses.replace(old, on=term(old.function, on=value).on)
        return agent.with_losses(**{name: new})
    return agent.with_losses(**{name: _with_coefficient(old, name, coefficient, value)})


def _with_coefficient(old: Term, owner: str, name: str, value: Any) -> Term:
    name = resolve(f"coefficient of {owner}", name, old.coefficients)
    is_array = getattr(old.coefficients[name], "ndim", 0) > 0  # which a file holds as a list
    value = as_coefficient(name, np.asarray(value) if is_array else value)
    return dataclasses.replace(old, coefficients={**old.coefficients, name: value})


@dataclasses.dataclass(frozen=True)
class uniform:
    """A range for `random_search`."""

    low: float
    high: float

    def __post_init__(self) -> None:
        _check_static(self)
        if not -math.inf < self.low < self.high < math.inf:
            raise UsageError(f"{self} needs finite bounds with low < high")

    def __call__(self, share: float) -> float:
        return self.low + share * (self.high - self.low)


@dataclasses.dataclass(frozen=True)
class log_uniform:
    """A range for `random_search` in which each factor of ten is as likely as the next."""

    low: float
    high: float

    def __post_init__(self) -> None:
        _check_static(self)
        if not 0 < self.low < self.high < math.inf:
            raise UsageError(f"{self} needs finite bounds with 0 < low < high")

    def __call__(self, share: float) -> float:
        return self.low * (self.high / self.low) ** share


def _check_static(span: uniform | log_uniform) -> None:
    if is_traced(span.low) or is_traced(span.high):
        raise UsageError(f"a {type(span).__name__} is static, so it cannot be traced or vmapped")


def random_search(key: jax.Array, space: Mapping[str, Any], points: int) -> list[Label]:
    """Random points for `sweep`.

    Args:
        key: The same key gives the same points.
        space: For each setting a list to choose from, `uniform(low, high)`,
            `log_uniform(low, high)`, or any function of a number that is uniform in [0, 1).
        points: How many to draw.
    """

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

    shares = jax.random.uniform(as_key(key), (Count()("points", points), len(space))).tolist()
    return [{name: pick(name, x) for name, x in zip(space, row, strict=True)} for row in shares]
