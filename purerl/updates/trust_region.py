"""The natural-gradient step of TRPO."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from purerl.base.devices import mean_over_devices
from purerl.base.metrics import Metrics, sample_mean
from purerl.base.pytrees import Scalar, Tree, at_most
from purerl.experience import Batch
from purerl.networks.constants import as_vector
from purerl.updates.context import Context, LearnerState
from purerl.updates.epochs import Epochs


@dataclass(frozen=True)
class TrustRegion:
    """One step of the actor within `max_kl` of the old policy, then `critic` epochs.

    Schulman et al. (2015), Trust Region Policy Optimization, appendix C.
    """

    max_kl: Scalar
    damping: Scalar = 0.1
    cg_iterations: int = 10
    backtracks: int = 10
    critic: Epochs = Epochs()

    def __call__(
        self, key: Array, learning: LearnerState, batch: Batch, context: Context
    ) -> tuple[LearnerState, Metrics]:
        def loss(actor: Tree) -> tuple[Array, dict[str, Array]]:
            return context.loss({**learning.params, "actor": actor}, batch, "actor")

        def kl(actor: Tree) -> Array:
            policy = context.outputs({**learning.params, "actor": actor}, batch).policy
            return sample_mean(batch.policy.kl(policy), batch.weight)

        actor, metrics = self.step(learning.params["actor"], loss, kl)
        learning = learning.replace(params={**learning.params, "actor": actor})
        others = ["critic", *context.added_groups]
        learning, critic_metrics = self.critic(key, learning, batch, context, others)
        return learning, {**metrics, **critic_metrics}

    def step(
        self,
        params: Tree,
        loss: Callable[[Tree], tuple[Array, dict[str, Array]]],
        kl: Callable[[Tree], Array],
    ) -> tuple[Tree, dict[str, Array]]:
        """The longest step tried that lowers `loss` with `kl` in bounds, or else no step."""
        start, unravel = as_vector(params)
        (before, metrics), gradient = jax.value_and_grad(lambda x: loss(unravel(x)), has_aux=True)(
            start
        )
        before, gradient = mean_over_devices((before, gradient))
        # The Hessian of the KL at the old weights is the Fisher matrix.
        _, hessian_times = jax.linearize(jax.grad(lambda x: kl(unravel(x))), start)

        def fisher_times(vector: Array) -> Array:
            return mean_over_devices(hessian_times(vector)) + self.damping * vector

        direction = _conjugate_gradient(fisher_times, -gradient, self.cg_iterations)
        curvature = -direction @ gradient  # x'Fx, as the residual of CG is orthogonal to x
        full_step = direction * jnp.sqrt(2 * self.max_kl / jnp.maximum(curvature, 1e-30))

        def searching(search: tuple[Array, Array, Array]) -> Array:
            return ~search[1]

        def attempt(search: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            candidate = unravel(start + _SHRINK ** search[0] * full_step)
            after, divergence = mean_over_devices((loss(candidate)[0], kl(candidate)))
            return search[0] + 1, (after < before) & (divergence <= self.max_kl), divergence

        untried = (jnp.zeros((), jnp.float32), jnp.array(False), jnp.zeros((), jnp.float32))
        tries, accepted, divergence = at_most(self.backtracks, searching, attempt, untried)
        end = jnp.where(accepted, start + _SHRINK ** (tries - 1) * full_step, start)
        return unravel(end), {
            **metrics,
            "kl": jnp.where(accepted, divergence, 0.0),
            "step_accepted": accepted,
            "grad_norm/actor": jnp.linalg.norm(gradient),
        }


_SHRINK = 0.7
_TOLERANCE = 1e-5  # of the residual, as a share of the target


def _conjugate_gradient(times: Callable[[Array], Array], target: Array, steps: int) -> Array:
    """The x for which `times(x)` is `target`. JAX's `cg` would ask the host at each step."""

    def solve(times: Callable[[Array], Array], target: Array) -> Array:
        def unsolved(search: tuple[Array, Array, Array]) -> Array:
            return search[1] @ search[1] > _TOLERANCE**2 * (target @ target)

        def improve(search: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            x, residual, direction = search
            error, bent = residual @ residual, times(direction)
            length = error / (direction @ bent)
            x, residual = x + length * direction, residual - length * bent
            return x, residual, residual + residual @ residual / error * direction

        return at_most(steps, unsolved, improve, (jnp.zeros_like(target), target, target))[0]

    return jax.lax.custom_linear_solve(times, target, solve, symmetric=True)
