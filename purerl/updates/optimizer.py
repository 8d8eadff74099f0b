"""Gradient clipping and the optimiser, for one group of weights."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import optax
from jax import Array
from jax.flatten_util import ravel_pytree

from purerl.base.pytrees import Replaceable, Scalar, Tree
from purerl.base.swaps import swappable
from purerl.errors import UsageError, brief

# `eps_root` is too small to change a step. It gives a meta-gradient a slope at zero.
ADAM = {"b1": 0.9, "b2": 0.999, "eps": 1e-6, "eps_root": 1e-30}


@dataclass(frozen=True)
class Optimizer(Replaceable):
    """`factory` takes the rate to an Optax transformation. Without one this is Adam."""

    rate: Scalar
    max_grad_norm: Scalar | None = None
    factory: Callable[[Any], optax.GradientTransformation] | None = None

    def init(self, params: Tree) -> Tree:
        return self._transformation().init(self._layout(params)[0])

    @swappable
    def step(
        self, params: Tree, state: Tree, grads: Tree, **extras: Any
    ) -> tuple[Tree, Tree, Array]:
        """The new weights and state, and the gradient's norm before clipping.

        `extras` reach the optimisers that ask for the loss's `value` or `value_fn`.
        """
        grads, restore = self._layout(grads)
        norm = optax.tree.norm(grads)
        if self.max_grad_norm is not None:
            grads, _ = optax.clip_by_global_norm(self.max_grad_norm).update(
                grads, optax.EmptyState()
            )
        weights, _ = self._layout(params)
        if any(map(_holds_settings, jax.tree.leaves(state, is_leaf=_holds_settings))):
            state = _with_settings_of(self.init(params), state)
        updates, state = self._transformation().update(grads, state, weights, grad=grads, **extras)
        return restore(optax.apply_updates(weights, updates)), state, norm

    def _transformation(self) -> optax.GradientTransformationExtraArgs:
        made = (self.factory or partial(optax.adam, **ADAM))(self.rate)
        if not hasattr(made, "update"):
            raise UsageError(f"optimizer must return an Optax transformation, got {brief(made)}")
        return optax.with_extra_args_support(made)

    def _layout(self, tree: Tree) -> tuple[Tree, Callable[[Tree], Tree]]:
        # The default's state is stored as vectors. LAMB, Muon and masks need the tree.
        return ravel_pytree(tree) if self.factory is None else (tree, lambda tree: tree)


def _holds_settings(state: Tree) -> bool:
    return isinstance(state, tuple) and hasattr(state, "hyperparams")


def _with_settings_of(fresh: Tree, state: Tree) -> Tree:
    """`optax.inject_hyperparams` keeps the rate in its state, and would go on using the first."""

    def renewed(old: Tree, new: Tree) -> Tree:
        if not _holds_settings(old):
            return old
        inner = _with_settings_of(new.inner_state, old.inner_state)
        return old._replace(hyperparams=new.hyperparams, inner_state=inner)

    return jax.tree.map(renewed, state, fresh, is_leaf=_holds_settings)
