"""Agents that learn action values and act greedily on them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import jax.numpy as jnp
from jax import Array

from purerl import returns
from purerl.agents import terms
from purerl.agents.agent import Algorithm
from purerl.agents.exploration import Exploration, decaying_epsilon
from purerl.agents.factory import algorithm
from purerl.agents.settings import Shared
from purerl.experience import Batch, Fresh, Replay
from purerl.metrics import Metrics
from purerl.networks.models import action_values
from purerl.pytrees import Scalar, Tree, merge_axes
from purerl.updates import Context, Epochs, Learning, TargetNetworks, term
from purerl.updates.targets import n_step_target

_LOSSES = {"value": term(terms.action_value, on="critic")}
_DIAGNOSTICS = {"q": term(terms.q, on="critic")}


@algorithm(learning_rate_decay=0.95, num_envs=4, activation="relu")
def dqn(
    shared: Shared,
    *,
    buffer_size: int = 100_000,
    batch_size: int = 128,
    warmup_steps: int | None = None,
    rollout_length: int = 1,
    updates_per_iteration: int = 1,
    n_step: int = 1,
    correction: str = "none",
    double_q: bool = True,
    dueling: bool = False,
    target_rate: Scalar | None = None,
    target_period_steps: int | None = None,
    epsilon_start: Scalar = 1.0,
    epsilon_end: Scalar = 0.05,
    epsilon_decay_fraction: Scalar = 0.2,
) -> Algorithm:
    """Deep Q-learning from replay (Mnih et al., 2015), with double Q (van Hasselt et al., 2016).

    One-step targets hold whichever policy collected the data. With `n_step` above 1 they take in
    that policy's rewards, unless a `correction` weights them: "truncated" is Retrace.

    The target network moves 2% of the way after each update or, given `target_period_steps`, is
    copied once in so many steps. `target_rate` sets another share for either.
    """
    if target_rate is None:
        target_rate = 0.02 if target_period_steps is None else 1.0
    corrected = n_step > 1 and correction != "none"
    max_ratio = 1.0 if correction == "truncated" else math.inf
    epsilon = decaying_epsilon(epsilon_start, epsilon_end, epsilon_decay_fraction)
    return Algorithm(
        model=partial(action_values, epsilon=epsilon_end, dueling=dueling),
        exploration=Exploration(epsilon, random_warmup=True, keeps_log_prob=corrected),
        experience=Replay(
            buffer_size, batch_size, n_step, warmup_steps, updates_per_iteration, rollout_length
        ),
        losses=_LOSSES,
        learner=QLearning(
            partial(_replay_targets, double_q=double_q, max_ratio=max_ratio if corrected else None),
            target_networks=TargetNetworks(target_rate, target_period_steps),
        ),
        diagnostics=_DIAGNOSTICS,
    )


@algorithm(learning_rate_decay=0.95, num_envs=16, activation="relu", layer_norm=True)
def pqn(
    shared: Shared,
    *,
    rollout_length: int = 32,
    gae_lambda: Scalar = 0.8,
    epochs: int = 4,
    minibatches: int = 4,
    dueling: bool = False,
    epsilon_start: Scalar = 1.0,
    epsilon_end: Scalar = 0.05,
    epsilon_decay_fraction: Scalar = 0.2,
) -> Algorithm:
    """Parallelised Q-learning (Gallici et al., 2025): Q(lambda) on fresh rollouts.

    LayerNorm and many environments do the work of replay and a target network. A `torso` of
    your own should have LayerNorm too, such as `CNN(layer_norm=True)`.
    """
    rule = Epochs(epochs, minibatches)
    rule.check(shared.num_envs, rollout_length, shared.architecture.recurrent)
    epsilon = decaying_epsilon(epsilon_start, epsilon_end, epsilon_decay_fraction)
    return Algorithm(
        model=partial(action_values, epsilon=epsilon_end, dueling=dueling),
        exploration=Exploration(epsilon),
        experience=Fresh(rollout_length, keep=("value",)),
        losses=_LOSSES,
        learner=QLearning(partial(_lambda_targets, gae_lambda=gae_lambda), rule),
        diagnostics=_DIAGNOSTICS,
    )


@dataclass(frozen=True)
class QLearning:
    """Regresses the value of each action taken on its target."""

    targets: Callable[[Learning, Batch, Context], Batch]
    rule: Epochs = Epochs()
    target_networks: TargetNetworks | None = None

    def init(self, params: dict[str, Tree], context: Context) -> Learning:
        return context.start(
            params, self.target_networks.init(params) if self.target_networks else ()
        )

    def prepare(self, key: Array, learning: Learning, steps: Batch, context: Context) -> Batch:
        return self.targets(learning, steps, context)

    def update(
        self, key: Array, learning: Learning, batch: Batch, context: Context
    ) -> tuple[Learning, Metrics]:
        learning, metrics = self.rule(key, learning, batch, context)
        if self.target_networks is not None:
            target = self.target_networks.update(learning.extra, learning.params, context.clock)
            learning = learning.replace(extra=target)
        return learning, metrics


def _replay_targets(
    learning: Learning, window: Batch, context: Context, double_q: bool, max_ratio: float | None
) -> Batch:
    """The first step of each window, with its n-step target."""
    slow = learning.extra.params
    chooser = learning.params if double_q else slow

    def bootstrap(steps: Batch) -> Array:
        best = context.next_outputs(chooser, steps).action
        return context.next_outputs(slow, steps).q(best)

    if max_ratio is None:
        return window.first.replace(target=n_step_target(window, bootstrap, context.gamma))

    # Within an episode a step starts at the `next_obs` of the one before, so these outputs serve
    # both. The first step's own value and ratio, which are meaningless here, cancel out.
    shape, steps = window.reward.shape, merge_axes(window)
    best = context.next_outputs(chooser, steps).action
    after = context.next_outputs(slow, steps)
    next_action = jnp.roll(window.action, -1, 0).ravel()
    q = jnp.roll(after.q(next_action).reshape(shape), 1, 0).at[0].set(0.0)
    is_greedy = jnp.roll((next_action == best).reshape(shape), 1, 0)
    target = returns.retrace(
        window.reward,
        q,
        after.q(best).reshape(shape),
        window.terminated,
        window.truncated,
        is_greedy / jnp.exp(window.log_prob),
        context.gamma,
        max_ratio,
    )
    return window.first.replace(target=target[0])


def _lambda_targets(
    learning: Learning, steps: Batch, context: Context, gae_lambda: Scalar
) -> Batch:
    """Every step, with Peng's Q(lambda) return."""
    next_value = steps.values_after(
        steps.value, lambda x: context.next_outputs(learning.params, x).value
    )
    target = returns.lambda_returns(
        steps.reward, next_value, steps.terminated, steps.truncated, context.gamma, gae_lambda
    )
    return steps.replace(next_value=next_value, target=target).as_samples()
