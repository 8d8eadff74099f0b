"""What an update works on and with, and the gradient step that all updates are made of."""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
from jax import Array

from purerl.base.devices import mean_over_devices
from purerl.base.metrics import sample_mean
from purerl.base.pytrees import Replaceable, Scalar, Tree, pytree
from purerl.errors import UsageError
from purerl.experience import Batch, Clock
from purerl.networks.assembly import Model
from purerl.networks.constants import real_part
from purerl.networks.outputs import Outputs
from purerl.updates.optimizer import Optimizer
from purerl.updates.routing import checked_groups, named_groups
from purerl.updates.weighted import Term

WATCHED = "watched/"


@pytree
class LearnerState(Replaceable):
    """What updates change: each network's weights and the state of its optimiser, by name."""

    params: dict[str, Tree]
    optimizer: dict[str, Tree]
    extra: Tree = ()  # the learner's own, such as target networks


@dataclass(frozen=True)
class Context(Replaceable):
    """An agent's parts, fitted to one task at one moment of training."""

    model: Model
    clock: Clock
    gamma: Scalar
    optimizer: Callable[[str], Optimizer]  # of a group
    losses: Mapping[str, Term]
    diagnostics: Mapping[str, Term]
    advantage: Term | None
    rewards: Mapping[str, Term] = field(default_factory=dict)
    metrics: Mapping[str, Term] = field(default_factory=dict)
    own_terms: Container[str] = ()  # the losses that are the user's
    key: Array | None = None  # for a learner's `init`, and None after it
    _trained_by: dict[str, tuple[str, ...]] = field(default_factory=dict)

    @property
    def added_groups(self) -> list[str]:
        """The added networks that some loss term is on. The others stay as they start."""
        trained = {group for term in self.losses.values() for group in term.groups}
        return sorted(trained & self.model.added.keys())

    def trained(self, params: dict[str, Tree]) -> list[str]:
        """All groups but the added networks that no term is on."""
        return sorted(params.keys() - (self.model.added.keys() - set(self.added_groups)))

    def start(self, params: dict[str, Tree], extra: Tree = ()) -> LearnerState:
        """The state before the first update."""
        optimizers = {
            x: self.optimizer(x).init(real_part(params[x])[0]) for x in self.trained(params)
        }
        return LearnerState(params, optimizers, extra)

    def outputs(self, params: dict[str, Tree], batch: Batch) -> Outputs:
        """The networks on a flat batch."""
        length = batch.sequence_length
        ended = batch.ended.reshape(length, -1) if length > 1 else None
        return Outputs(self.model, params, batch.obs, batch.memory, ended, batch.noise)

    def next_outputs(self, params: dict[str, Tree], batch: Batch) -> Outputs:
        """The networks on the `next_obs` of a flat batch, with the memory that led there."""
        memory = Outputs(self.model, params, batch.obs, batch.memory).next_memory
        return Outputs(self.model, params, batch.next_obs, memory, noise=batch.noise)

    def loss(
        self, params: dict[str, Tree], batch: Batch, group: str
    ) -> tuple[Array, dict[str, Array]]:
        """The weighted sum of a group's terms, and the mean of each term and diagnostic."""
        out, batch = self.term_inputs(params, batch)
        total, values = jnp.zeros_like(batch.reward), {}
        for name, term in self.losses.items():
            if group in self._groups_of(name, params, batch):
                values[f"loss/{name}"] = per_sample("loss term", name, term, out, batch)
                total += term.weight * values[f"loss/{name}"]
        for name, term in self.diagnostics.items():
            if group in named_groups(term, params, self.model):
                values[name] = per_sample("diagnostic", name, term, out, batch)
        means = _means(values, batch)
        if group == self.model.main_group:
            means |= self.watch(params, batch)
        return sample_mean(total, batch.weight), means

    def watch(self, params: dict[str, Tree], batch: Batch) -> dict[str, Array]:
        """The mean of each of the user's metrics, under a name that starts with `WATCHED`."""
        if not self.metrics:
            return {}
        out, batch = self.term_inputs(*jax.lax.stop_gradient((params, batch)))
        terms = self.metrics.items()
        values = {WATCHED + k: x.weight * per_sample("metric", k, x, out, batch) for k, x in terms}
        return _means(values, batch)

    def with_added_rewards(
        self, params: dict[str, Tree], steps: Batch
    ) -> tuple[Batch, dict[str, Array]]:
        """[time, env] steps with each reward term added, and each term's mean."""
        if not self.rewards:
            return steps, {}
        out, batch = self.term_inputs(params, steps.as_samples())
        reward, values = batch.reward, {}
        for name, term in self.rewards.items():
            values[f"reward/{name}"] = per_sample("reward term", name, term, out, batch)
            reward += term.weight * values[f"reward/{name}"]
        return steps.replace(reward=reward.reshape(steps.reward.shape)), _means(values, batch)

    def _groups_of(self, name: str, params: dict[str, Tree], batch: Batch) -> tuple[str, ...]:
        term = self.losses[name]
        if name not in self.own_terms:
            return named_groups(term, params, self.model)

        def values(params: dict[str, Tree]) -> Array:
            return per_sample("loss term", name, term, self.outputs(params, batch), batch)

        if name not in self._trained_by:
            samples = len(batch.reward)
            self._trained_by[name] = checked_groups(name, term, params, self.model, values, samples)
        return self._trained_by[name]

    def term_inputs(self, params: dict[str, Tree], batch: Batch) -> tuple[Outputs, Batch]:
        """The `out` and `batch` that loss terms get."""
        widen = self.model.task.observations.widen
        batch = batch.replace(obs=widen(batch.obs), next_obs=widen(batch.next_obs))
        return self.outputs(params, batch), batch

    def gradient_step(
        self, learning: LearnerState, batch: Batch, group: str, rate_share: Scalar = 1.0
    ) -> tuple[LearnerState, dict[str, Array]]:
        """One step of a group's optimiser on that group's loss terms."""

        def loss_of(weights: Tree) -> tuple[Array, dict[str, Array]]:
            return self.loss({**learning.params, group: whole(weights)}, batch, group)

        if group not in learning.optimizer:
            raise UsageError(
                f"the state was made for an agent that does not train {group!r}; "
                "start from the run's weights, with fit(..., from_weights=run)"
            )
        weights, whole = real_part(learning.params[group])
        (value, metrics), grads = jax.value_and_grad(loss_of, has_aux=True)(weights)
        value, grads = mean_over_devices((value, grads))
        optimizer = self.optimizer(group)
        weights, state, norm = optimizer.replace(rate=rate_share * optimizer.rate).step(
            weights,
            learning.optimizer[group],
            grads,
            value=value,
            value_fn=lambda weights: mean_over_devices(loss_of(weights)[0]),
        )
        learning = learning.replace(
            params={**learning.params, group: whole(weights)},
            optimizer={**learning.optimizer, group: state},
        )
        return learning, {**metrics, f"grad_norm/{group}": norm}


def per_sample(kind: str, name: str, term: Term, out: Outputs, batch: Batch) -> Array:
    try:
        value, samples = term(out, batch), len(batch.reward)
    except Exception as error:
        unset = ", ".join(field for field, x in vars(batch).items() if x is None)
        error.add_note(
            f"In the {kind} {name!r}. This agent's batch has no {unset}. "
            f"Its info has {', '.join(map(str, batch.info)) or 'nothing'}."
        )
        raise
    shape = getattr(value, "shape", None)
    if shape != (samples,):
        got = f"shape {shape}" if shape is not None else type(value).__name__
        raise UsageError(
            f"{kind} {name!r} must give one value per sample, shape {(samples,)}, got {got}"
        )
    return value.astype(jnp.float32)


def _means(values: dict[str, Array], batch: Batch) -> dict[str, Array]:
    names = sorted(values)
    rows = jnp.array([values[name] for name in names]).reshape(-1, len(batch.reward))
    return dict(zip(names, sample_mean(rows, batch.weight), strict=True))
