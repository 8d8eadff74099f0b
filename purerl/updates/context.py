"""What an update works on and with, and the gradient step that all updates are made of."""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from purerl.backends import mean_over_devices
from purerl.compiling import depends
from purerl.errors import UsageError
from purerl.experience import Batch, Clock
from purerl.metrics import sample_mean
from purerl.networks.constants import real_part
from purerl.networks.model import Model, Outputs
from purerl.pytrees import Replaceable, Scalar, Tree, pytree
from purerl.updates.optimizer import Optimizer
from purerl.updates.terms import Term


@pytree
class Learning(Replaceable):
    """What updates change. The first two are dicts by group of weights."""

    params: dict[str, Tree]
    optimizer: dict[str, Tree]
    extra: Tree = ()  # the learner's own, such as target networks


@dataclass(frozen=True)
class Context:
    """An agent's parts, fitted to one task at one moment of training."""

    model: Model
    clock: Clock
    gamma: Scalar
    optimizer: Callable[[str], Optimizer]  # of a group
    losses: Mapping[str, Term]
    diagnostics: Mapping[str, Term]
    advantage: Term | None
    own_terms: Container[str] = ()  # the user's, which may be on weights that they do not read

    def start(self, params: dict[str, Tree], extra: Tree = ()) -> Learning:
        """The state before the first update."""
        optimizers = {
            group: self.optimizer(group).init(real_part(x)[0]) for group, x in params.items()
        }
        return Learning(params, optimizers, extra)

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
        terms = {f"loss/{name}": term for name, term in self.losses.items()}
        groups = {name: _group_of(term, params) for name, term in self.diagnostics.items()}
        groups |= {f"loss/{name}": self._trained_by(name, params, batch) for name in self.losses}
        values = {
            name: _per_sample(name.removeprefix("loss/"), term, out, batch)
            for name, term in sorted({**terms, **self.diagnostics}.items())
            if groups[name] == group
        }
        if not values:
            return jnp.zeros(()), {}
        weighted = [term.weight * values[name] for name, term in terms.items() if name in values]
        total = sample_mean(sum(weighted, jnp.zeros_like(batch.reward)), batch.weight)
        # Stacked, so that all the means take one kernel.
        means = sample_mean(jnp.stack(list(values.values())), batch.weight)
        return total, dict(zip(values, means, strict=True))

    def _trained_by(self, name: str, params: dict[str, Tree], batch: Batch) -> str:
        """The group that a term is `on`. Without one, that is the actor if it reads the actor."""
        term = self.losses[name]
        group = _group_of(term, params)
        if len(params) == 1 or name not in self.own_terms:
            return group

        def reaches(group: str) -> bool:
            weights, whole = real_part(params[group])

            def values(weights: Tree) -> Array:
                out = self.outputs({**params, group: whole(weights)}, batch)
                return _per_sample(name, term, out, batch)

            slope = jax.ShapeDtypeStruct(batch.reward.shape, jnp.float32)
            return any(jax.tree.leaves(depends(lambda x: jax.vjp(values, weights)[1](x), slope)))

        if reaches(group) or not (
            reached := [x for x in sorted(params) if x != group and reaches(x)]
        ):
            return group  # a term of the batch alone is only logged
        if term.on is None and len(reached) == 1:
            return reached[0]
        raise UsageError(
            f"the loss term {name!r} is on the {group}, and would train nothing, as it reads only "
            f'the {" and the ".join(reached)}; give it as rl.term(..., on="{reached[0]}")'
        )

    def term_inputs(self, params: dict[str, Tree], batch: Batch) -> tuple[Outputs, Batch]:
        """The `out` and `batch` that loss terms get."""
        widen = self.model.task.observations.widen
        batch = batch.replace(obs=widen(batch.obs), next_obs=widen(batch.next_obs))
        return self.outputs(params, batch), batch

    def gradient_step(
        self, learning: Learning, batch: Batch, group: str, rate_share: Scalar = 1.0
    ) -> tuple[Learning, dict[str, Array]]:
        """One step of a group's optimiser on that group's loss terms."""

        def loss(weights: Tree) -> tuple[Array, dict[str, Array]]:
            return self.loss({**learning.params, group: whole(weights)}, batch, group)

        weights, whole = real_part(learning.params[group])
        (value, metrics), grads = jax.value_and_grad(loss, has_aux=True)(weights)
        value, grads = mean_over_devices((value, grads))
        optimizer = self.optimizer(group)
        weights, state, norm = optimizer.replace(rate=rate_share * optimizer.rate).step(
            weights,
            learning.optimizer[group],
            grads,
            value=value,
            value_fn=lambda weights: mean_over_devices(loss(weights)[0]),
        )
        learning = learning.replace(
            params={**learning.params, group: whole(weights)},
            optimizer={**learning.optimizer, group: state},
        )
        return learning, {**metrics, f"grad_norm/{group}": norm}


def _group_of(term: Term, params: dict[str, Tree]) -> str:
    """With one network for both jobs, actor and critic terms train the same weights."""
    return term.on if term.on in params else min(params)  # type: ignore[return-value]


def _per_sample(name: str, term: Term, out: Outputs, batch: Batch) -> Array:
    try:
        value, samples = term(out, batch), len(batch.reward)
    except Exception as error:
        unset = ", ".join(field for field, x in vars(batch).items() if x is None)
        error.add_note(f"In the loss term {name!r}. This agent's batch has no {unset}.")
        raise
    shape = getattr(value, "shape", None)
    if shape != (samples,):
        got = f"shape {shape}" if shape is not None else type(value).__name__
        raise UsageError(
            f"loss term {name!r} must give one value per sample, shape {(samples,)}, got {got}"
        )
    return value.astype(jnp.float32)
