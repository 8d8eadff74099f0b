"""The agent: a pytree of settings, and the parts that those settings choose."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol, Self

from jax import Array

from purerl.agents.exploration import Exploration
from purerl.agents.rules import Real
from purerl.agents.settings import Shared
from purerl.errors import UsageError, unknown
from purerl.experience import Batch, Clock, Experience, Replay
from purerl.metrics import Metrics
from purerl.networks.model import Model
from purerl.networks.network import Architecture
from purerl.pytrees import Scalar, Tree, pytree, static
from purerl.spaces import Task
from purerl.updates import Context, Learning, Optimizer, Term, term


class Learner(Protocol):
    """Turns experience into new weights."""

    def init(self, params: dict[str, Tree], context: Context) -> Learning: ...

    def prepare(self, key: Array, learning: Learning, steps: Batch, context: Context) -> Batch:
        """From [time, env] steps to the flat batch, with targets, that the loss terms get."""

    def update(
        self, key: Array, learning: Learning, batch: Batch, context: Context
    ) -> tuple[Learning, Metrics]: ...


@dataclass(frozen=True)
class Algorithm:
    """The parts that make one algorithm differ from another."""

    model: Callable[[Architecture, Task], Model]
    experience: Experience
    learner: Learner
    losses: Mapping[str, Term]
    advantage: Term | None = None
    exploration: Exploration = Exploration()
    diagnostics: Mapping[str, Term] = field(default_factory=dict)  # logged, and not trained on


@pytree
class Agent:
    """An algorithm's settings, which read as attributes. It holds no weights."""

    factory: Callable[..., Any] = static()
    fixed: tuple[tuple[str, Any], ...] = static()
    traced: dict[str, Any]
    # A term, a new weight for the algorithm's own term, or None to remove it.
    changed_losses: dict[str, Term | Scalar | None] = field(default_factory=dict)
    changed_advantage: Term | None = None

    @property
    def name(self) -> str:
        return self.factory.__name__

    @property
    def settings(self) -> dict[str, Any]:
        values = {**dict(self.fixed), **self.traced}
        return {name: values[name] for name in inspect.signature(self.factory).parameters}

    @property
    def shared(self) -> Shared:
        settings = self.settings
        return Shared(**{f.name: settings[f.name] for f in dataclasses.fields(Shared)})

    @property
    def algorithm(self) -> Algorithm:
        """The parts, with the user's changes to them."""
        own = {name: x for name, x in self.settings.items() if name not in Shared.__annotations__}
        parts = self.factory.__wrapped__(self.shared, **own)  # type: ignore[attr-defined]
        losses = dict(parts.losses)
        for name, change in self.changed_losses.items():
            if change is None:
                losses.pop(name, None)
            elif isinstance(change, Term):
                losses[name] = change
            elif name in losses:
                losses[name] = _weighted(losses[name], change)
            else:
                raise UsageError(f"these settings leave no loss term {name!r} to give a weight to")
        advantage = self.changed_advantage or parts.advantage
        return dataclasses.replace(parts, losses=losses, advantage=advantage)

    @property
    def losses(self) -> Mapping[str, Term]:
        return self.algorithm.losses

    def check(self) -> None:
        """Raise if the settings do not fit together."""
        experience = self.algorithm.experience
        if isinstance(experience, Replay):
            experience.check(self.shared.num_envs, self.shared.architecture.recurrent)

    def replace(self, **settings: Any) -> Self:
        """The same agent with some settings changed."""
        plain = self.factory(**{**self.settings, **settings})
        agent = dataclasses.replace(self, fixed=plain.fixed, traced=plain.traced)
        agent.check()
        return agent

    def with_losses(self, **changes: Term | Callable[..., Array] | Scalar | None) -> Self:
        """Replace, add, weight or remove loss terms, by name.

        A `term` or a plain function replaces the term of that name, or adds one. A number is
        the new weight of a term, and None removes it.
        """
        losses, changed = self.losses, dict(self.changed_losses)
        own = dataclasses.replace(self, changed_losses={}).losses
        for name, change in changes.items():
            if callable(change):
                new = change if isinstance(change, Term) else term(change)
                _check_call(f"loss term {name!r}", new, "out", "batch")
                Real()(f"the weight of {name}", new.weight)
                replaced = losses.get(name) or own.get(name)
                on = new.on or (replaced.on if replaced else None)
                if on == "temperature" and all(old.on != on for old in losses.values()):
                    raise UsageError(
                        f"{self.name} has no temperature for the term {name!r} to train"
                    )
                changed[name] = dataclasses.replace(new, on=on)
            elif name not in losses:
                raise unknown("loss term", name, losses)
            elif change is None:
                changed[name] = None
            else:
                weight, earlier = Real()(name, change), changed.get(name)
                changed[name] = _weighted(earlier, weight) if isinstance(earlier, Term) else weight
        return dataclasses.replace(self, changed_losses=changed)

    def with_advantage(self, estimator: Callable[..., Any], **coefficients: Any) -> Self:
        """Replace the advantage estimator with `estimator(steps, gamma, **coefficients)`.

        `steps` is a `Batch` of [time, env] arrays with `value`, `next_value` and `ratio` filled
        in. It returns the advantages, and the critic's target is then advantage + value; or it
        returns the pair (advantages, targets).
        """
        if self.algorithm.advantage is None:
            raise UsageError(f"{self.name} uses no advantages; the policy-gradient agents do")
        new = estimator if isinstance(estimator, Term) else term(estimator, **coefficients)
        _check_call("the advantage estimator", new, "steps", "gamma")
        return dataclasses.replace(self, changed_advantage=new)

    def model(self, task: Task, normalize: Callable[[Tree], Tree]) -> Model:
        model = self.algorithm.model(self.shared.architecture, task)
        return dataclasses.replace(model, normalize=normalize)

    def context(self, task: Task, normalize: Callable[[Tree], Tree], clock: Clock) -> Context:
        shared, parts = self.shared, self.algorithm

        def optimizer(group: str) -> Optimizer:
            rate = shared.learning_rate
            if group == "critic" and shared.critic_learning_rate is not None:
                rate = shared.critic_learning_rate
            left = 1.0 - shared.learning_rate_decay * clock.progress
            return Optimizer(rate * left, shared.max_grad_norm, shared.optimizer)

        model = self.model(task, normalize)
        own = self.changed_losses if self.factory.__module__.startswith("purerl.") else parts.losses
        terms = (parts.losses, parts.diagnostics, parts.advantage)
        return Context(model, clock, shared.gamma, optimizer, *terms, own_terms=own)

    def __getattr__(self, name: str) -> Any:
        values = {**dict(vars(self).get("fixed", ())), **vars(self).get("traced", {})}
        if name not in values:
            raise AttributeError(name if name[0] == "_" else str(unknown("setting", name, values)))
        return values[name]

    def __repr__(self) -> str:
        parameters = inspect.signature(self.factory).parameters
        shown = [
            f"{name}={value!r}" if isinstance(value, str) else f"{name}={value!s}"
            for name, value in self.settings.items()
            if str(value) != str(parameters[name].default)
        ]
        text = f"{self.name}({', '.join(shown)})"
        if self.changed_losses:
            changes = ", ".join(f"{name}={x!s}" for name, x in self.changed_losses.items())
            text += f".with_losses({changes})"
        return text + (
            f".with_advantage({self.changed_advantage})" if self.changed_advantage else ""
        )


def _check_call(what: str, term: Term, *arguments: str) -> None:
    try:
        inspect.signature(term.function, follow_wrapped=False).bind(*arguments, **term.coefficients)
    except TypeError as error:
        call = ", ".join([*arguments, *(f"{name}=..." for name in term.coefficients)])
        raise UsageError(f"{what} is called with ({call}): {error}") from None


def _weighted(term: Term, weight: Scalar) -> Term:
    return dataclasses.replace(term, weight=weight)
