"""A user's changes to an algorithm's named parts: checking them, and applying them."""

import inspect
from collections.abc import Mapping
from typing import Any

from purerl.agents.algorithm_parts import Algorithm
from purerl.base.pytrees import Scalar
from purerl.base.rules import Real
from purerl.base.schedules import Schedule
from purerl.errors import UsageError, resolve, unknown
from purerl.networks.added import AddedNetwork, network
from purerl.updates import Term, term

Change = Term | Scalar | Schedule | None
"""A term, a new weight for the algorithm's own term, or None to remove it."""

ONE_OF = {"losses": "loss term", "rewards": "reward term", "metrics": "metric"}
_OWN_GROUPS = ("actor", "critic", "temperature")
# The columns of logs and tables, and the families of metrics that purerl names.
_TAKEN = ("steps", "point", "seed", "diverged", "episode_return", "episode_length")
_TAKEN_STARTS = ("eval_", "loss/", "grad_norm/", "reward/", "episode/")


def applied(kind: str, own: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    parts = dict(own)
    for name, change in changes.items():
        if change is None:
            parts.pop(name, None)
        elif isinstance(change, Term | AddedNetwork):
            parts[name] = change
        elif name in parts:
            parts[name] = parts[name].replace(weight=change)
        else:
            raise UsageError(f"these settings leave no {ONE_OF[kind]} {name!r} to give a weight to")
    return parts


def checked_terms(
    kind: str,
    new: Mapping[str, Any],
    earlier: Mapping[str, Change],
    now: Algorithm,
    unchanged: Algorithm,
) -> dict[str, Change]:
    """The `earlier` changes to one kind of term, with the `new` ones over them."""
    what, terms, changed = ONE_OF[kind], getattr(now, kind), dict(earlier)
    for name, change in new.items():
        if callable(change):
            added = change if isinstance(change, Term) else term(change)
            check_call(f"{what} {name!r}", added, "out", "batch")
            Real()(f"the weight of {name}", added.weight)
            if kind == "losses":
                added = _on_known_groups(added, terms.get(name) or unchanged.losses.get(name), now)
            elif kind == "metrics":
                check_metric_name(name, now.diagnostics)
            changed[name] = added
        elif name not in terms:
            raise unknown(what, name, terms)
        elif change is None:
            changed[name] = None
        else:
            weight, before = Real()(name, change), changed.get(name)
            changed[name] = before.replace(weight=weight) if isinstance(before, Term) else weight
    return changed


def _on_known_groups(new: Term, replaced: Term | None, parts: Algorithm) -> Term:
    if new.on is None:
        return new.replace(on=replaced.on if replaced else None)
    in_use = [
        group
        for x in (*parts.losses.values(), replaced or new.replace(on=None))
        for group in x.groups
    ]
    known = dict.fromkeys(["actor", "critic", *in_use, *parts.networks])
    try:
        on = tuple(resolve("network", name, known) for name in new.groups)
    except UsageError as error:
        raise UsageError(f"{error} (with_networks adds one, and comes first)") from None
    return new.replace(on=on[0] if len(on) == 1 else on)


def check_metric_name(name: str, others: Mapping[str, Any]) -> None:
    if name in others or name in _TAKEN or name.startswith(_TAKEN_STARTS):
        raise UsageError(f"purerl uses the name {name!r} in its logs, so give the metric another")


def checked_network(name: str, given: Any, known: Mapping[str, Any]) -> AddedNetwork | None:
    if name in _OWN_GROUPS:
        raise UsageError(
            f"{name!r} names the agent's own weights, so give the network another name; "
            "the settings torso and critic_torso change the actor and the critic"
        )
    if given is None and name not in known:
        raise unknown("network", name, known)
    return given if isinstance(given, AddedNetwork | None) else network(given)


def check_call(what: str, term: Term, *arguments: str) -> None:
    try:
        inspect.signature(term.function, follow_wrapped=False).bind(*arguments, **term.coefficients)
    except TypeError as error:
        call = ", ".join([*arguments, *(f"{name}=..." for name in term.coefficients)])
        raise UsageError(f"{what} is called with ({call}): {error}") from None
