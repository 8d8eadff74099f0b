"""The agent: a pytree of settings, and of the user's changes to the parts that those choose."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from dataclasses import field
from typing import Any, Self

import numpy as np
from jax import Array

from purerl.agents.algorithm_parts import Algorithm
from purerl.agents.changes import Change, applied, check_call, checked_network, checked_terms
from purerl.agents.settings import SHARED, Shared
from purerl.base.pytrees import Scalar, is_traced, pytree, static
from purerl.base.schedules import END, resolved, schedules_in
from purerl.errors import UsageError, brief, unknown
from purerl.networks.added import AddedNetwork
from purerl.updates import Term, term

KINDS = ("networks", "losses", "rewards", "metrics")
"""The parts that are changed by name. Each has its `with_` method and its `changed_` field."""

TermLike = Term | Callable[..., Array] | Scalar | None


@pytree
class Agent:
    """An algorithm's settings, which read as attributes. It holds no weights."""

    factory: Any = static()
    fixed: tuple[tuple[str, Any], ...] = static()
    traced: dict[str, Any]
    changed_losses: dict[str, Change] = field(default_factory=dict)
    changed_advantage: Term | None = None
    changed_networks: dict[str, AddedNetwork | None] = field(default_factory=dict)
    changed_rewards: dict[str, Change] = field(default_factory=dict)
    changed_metrics: dict[str, Change] = field(default_factory=dict)
    _progress: Any = None

    @property
    def name(self) -> str:
        return self.factory.__name__

    @property
    def settings(self) -> dict[str, Any]:
        values = {**dict(self.fixed), **self.traced}
        return {name: values[name] for name in inspect.signature(self.factory).parameters}

    @property
    def shared(self) -> Shared:
        return self.algorithm.shared

    @property
    def losses(self) -> Mapping[str, Term]:
        return self.algorithm.losses

    @property
    def changes(self) -> dict[str, dict[str, Any]]:
        return {kind: getattr(self, f"changed_{kind}") for kind in KINDS}

    @property
    def is_built_in(self) -> bool:
        """Whether its algorithm is one of ours, whatever has been changed in it."""
        return self.factory.__module__.startswith("purerl.")

    @property
    def may_read_info(self) -> bool:
        """Ours read none of an environment's info, unless their terms have been changed."""
        return not self.is_built_in or bool(self.changed_advantage or any(self.changes.values()))

    def at_progress(self, progress: Any) -> Self:
        """The agent whose `algorithm` has each schedule's value at this share of the budget."""
        return dataclasses.replace(self, _progress=progress)

    @property
    def algorithm(self) -> Algorithm:
        """The parts, with the user's changes to them, and by default each schedule's last value."""
        parts = self._assembled()
        changed = {kind: applied(kind, getattr(parts, kind), x) for kind, x in self.changes.items()}
        changed["advantage"] = self.changed_advantage or parts.advantage  # type: ignore[assignment]
        own = self.changed_losses if self.is_built_in else changed["losses"]
        return parts.replace(
            **{kind: resolved(x, self._progress) for kind, x in changed.items()}, own_terms=set(own)
        )

    def _assembled(self) -> Algorithm:
        recipe, base = self.factory.__wrapped__, self.factory.base
        values = {**dict(self.fixed), **resolved(self.traced, self._progress)}
        own = {name: values[name] for name in self.factory.own_settings}
        if base is None:
            first: Any = Shared(**{name: values[name] for name in SHARED})
        else:
            inherited = inspect.signature(base).parameters
            fixed = tuple(item for item in self.fixed if item[0] in inherited)
            traced = {name: x for name, x in self.traced.items() if name in inherited}
            first = Agent(
                base, fixed, traced, _progress=END if self._progress is None else self._progress
            )
        made = recipe(first, **own)
        if isinstance(made, Agent) and base is not None:
            return made.at_progress(self._progress).algorithm
        if not isinstance(made, Algorithm):
            wanted = "an Algorithm" if base is None else "an agent or an Algorithm"
            raise UsageError(f"{self.name} must return {wanted}, got {brief(made)}")
        return made.replace(shared=first if base is None else first.shared)

    def check(self) -> None:
        """Raise if the settings do not fit together."""
        parts = self.algorithm
        parts.experience.check(parts.shared.num_envs, parts.shared.architecture.recurrent)
        for name in parts.first_values:
            for schedule in schedules_in(self.traced.get(name)):
                values = schedule.samples()
                if any(map(is_traced, values)) or np.ptp(values) > 0:
                    raise UsageError(
                        f"{name} is only the first value of something that {self.name} then "
                        "learns, so it cannot follow a schedule"
                    )

    def replace(self, **settings: Any) -> Self:
        """The same agent with some settings changed."""
        plain = self.factory(**{**self.settings, **settings})
        agent = dataclasses.replace(self, fixed=plain.fixed, traced=plain.traced)
        agent.check()
        return agent

    def with_losses(self, /, **changes: TermLike) -> Self:
        """Replace, add, weight or remove loss terms, by name.

        A `term` or a plain function replaces the term of that name, or adds one. A number or a
        schedule is the new weight of a term, and None removes it.
        """
        return self._with_terms("losses", changes)

    def with_rewards(self, /, **changes: TermLike) -> Self:
        """Add terms to the reward that the agent learns from, or change them as in `with_losses`.

        Each gives a reward per sample, in the environment's units, before any target is worked
        out. Its mean is logged as `reward/<name>`. Episode returns stay the environment's own.
        """
        return self._with_terms("rewards", changes)

    def with_metrics(self, /, **changes: TermLike) -> Self:
        """Log the mean of each term under its name. Nothing is trained on them."""
        return self._with_terms("metrics", changes)

    def with_networks(self, /, **networks: Any) -> Self:
        """Add networks, which terms call with `out.apply(name, ...)`. None removes one.

        Each is a Linen module, `from_nnx(...)`, or `network(...)` for a rate of its own. It gets
        its weights from the run's key and the shapes of its first call. The loss terms that are
        `on` it train it, with an optimiser of its own, and without any it stays as it starts.
        """
        known = self.algorithm.networks
        new = {name: checked_network(name, x, known) for name, x in networks.items()}
        return dataclasses.replace(self, changed_networks=self.changed_networks | new)

    def with_advantage(self, estimator: Callable[..., Any], **coefficients: Any) -> Self:
        """Replace the advantage estimator with `estimator(steps, gamma, **coefficients)`.

        `steps` is a `Batch` of [time, env] arrays with `value`, `next_value` and `ratio` filled
        in. It returns the advantages, and the critic's target is then advantage + value; or it
        returns the pair (advantages, targets).
        """
        if self.algorithm.advantage is None:
            raise UsageError(f"{self.name} uses no advantages; the policy-gradient agents do")
        new = estimator if isinstance(estimator, Term) else term(estimator, **coefficients)
        check_call("the advantage estimator", new, "steps", "gamma")
        return dataclasses.replace(self, changed_advantage=new)

    def _with_terms(self, kind: str, changes: Mapping[str, TermLike]) -> Self:
        changed = checked_terms(
            kind, changes, self.changes[kind], self.algorithm, self._assembled()
        )
        return dataclasses.replace(self, **{f"changed_{kind}": changed})  # type: ignore[arg-type]

    def __getattr__(self, name: str) -> Any:
        values = {**dict(vars(self).get("fixed", ())), **vars(self).get("traced", {})}
        if name not in values:
            raise AttributeError(name if name[0] == "_" else str(unknown("setting", name, values)))
        return values[name] if self._progress is None else resolved(values[name], self._progress)

    def __repr__(self) -> str:
        parameters = inspect.signature(self.factory).parameters
        shown = [
            f"{name}={value!r}" if isinstance(value, str) else f"{name}={value!s}"
            for name, value in self.settings.items()
            if str(value) != str(parameters[name].default)
        ]
        text = f"{self.name}({', '.join(shown)})"
        for kind, changes in self.changes.items():
            if changes:
                text += f".with_{kind}({', '.join(f'{k}={x!s}' for k, x in changes.items())})"
        return text + (
            f".with_advantage({self.changed_advantage})" if self.changed_advantage else ""
        )
