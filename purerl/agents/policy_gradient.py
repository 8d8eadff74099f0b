"""From REINFORCE to PPO, each a small change to the one before it."""

import math
from functools import partial
from typing import Any

from purerl.agents import advantages, terms
from purerl.agents.agent import Algorithm
from purerl.agents.exploration import Exploration, given_policy, own_policy
from purerl.agents.factory import algorithm
from purerl.agents.policy_learner import AdaptivePenalty, PolicyGradient
from purerl.agents.settings import Shared
from purerl.errors import UsageError
from purerl.experience import Episodes, Fresh, Replay
from purerl.networks.models import actor_critic
from purerl.pytrees import Scalar
from purerl.updates import Epochs, FastCritic, Term, TrustRegion, term

_ENTROPY = {"entropy": term(terms.entropy)}
_ENTROPY_AND_KL = {**_ENTROPY, "kl": term(terms.kl)}


@algorithm(learning_rate=5e-3, num_envs=4)
def reinforce(
    shared: Shared,
    *,
    reward_to_go: bool = True,
    baseline: bool = True,
    entropy_weight: Scalar = 0.0,
    value_weight: Scalar = 0.5,
    normalize_advantages: bool = True,
    shared_torso: bool = False,
    initial_std: Scalar = 0.6,
) -> Algorithm:
    """REINFORCE (Williams, 1992): the score function, weighted by Monte Carlo returns.

    It learns from complete episodes and never bootstraps. An iteration takes twice the episode
    limit in each environment.
    """
    critic = "value" if baseline else None
    return Algorithm(
        model=_model(shared, shared_torso, initial_std, critic),
        experience=Episodes(),
        advantage=term(advantages.reward_to_go if reward_to_go else advantages.whole_return),
        losses=_losses(term(terms.score), entropy_weight, value_weight if baseline else None),
        learner=PolicyGradient(Epochs(), normalize_advantages),
        diagnostics=_ENTROPY,
    )


@algorithm(learning_rate=1e-3, learning_rate_decay=0.95, num_envs=16)
def qac(
    shared: Shared,
    *,
    rollout_length: int = 16,
    gae_lambda: Scalar = 0.9,
    epochs: int = 8,
    entropy_weight: Scalar = 0.01,
    value_weight: Scalar = 0.5,
    normalize_advantages: bool = True,
    initial_std: Scalar = 0.6,
) -> Algorithm:
    """Q actor-critic: a critic Q(s, a), learned by SARSA(lambda), takes the return's place.

    `gae_lambda=0` gives one-step SARSA. The actor sees rewards only through the critic, so the
    critic takes `epochs` steps for each of the actor's.
    """
    return Algorithm(
        model=_model(shared, False, initial_std, critic="q"),
        experience=Fresh(rollout_length),
        advantage=term(advantages.sarsa, gae_lambda=gae_lambda),
        losses={
            **_losses(term(terms.score), entropy_weight, None),
            "value": term(terms.action_value, weight=value_weight, on="critic"),
        },
        learner=PolicyGradient(
            FastCritic(Epochs(epochs)), normalize_advantages, action_values=True
        ),
        diagnostics=_ENTROPY,
    )


@algorithm(learning_rate=2e-3, learning_rate_decay=0.95, num_envs=16)
def a2c(
    shared: Shared,
    *,
    rollout_length: int = 16,
    advantage: str | None = None,
    n_step: int | None = None,
    gae_lambda: Scalar = 0.9,
    entropy_weight: Scalar = 0.01,
    value_weight: Scalar = 0.5,
    normalize_advantages: bool = True,
    shared_torso: bool = False,
    initial_std: Scalar = 0.6,
) -> Algorithm:
    """Advantage actor-critic (Mnih et al., 2016): a critic V(s) is both baseline and bootstrap.

    The `advantage` is the one-step error ("td"), that of `n_step` steps ("n_step"), or "gae".
    By default it is "gae", unless `n_step` is given. Without that, "n_step" takes 5 steps.
    """
    advantage = advantage or ("gae" if n_step is None else "n_step")
    if n_step is not None and advantage != "n_step":
        raise UsageError(f"n_step has no effect with advantage={advantage!r}")
    estimators = {
        "td": term(partial(advantages.n_step, n=1)),
        "n_step": term(partial(advantages.n_step, n=n_step or 5)),
        "gae": term(advantages.gae, gae_lambda=gae_lambda),
    }
    return Algorithm(
        model=_model(shared, shared_torso, initial_std),
        experience=Fresh(rollout_length),
        advantage=estimators[advantage],
        losses=_losses(term(terms.score), entropy_weight, value_weight),
        learner=PolicyGradient(Epochs(), normalize_advantages),
        diagnostics=_ENTROPY,
    )


@algorithm(learning_rate=2e-3, learning_rate_decay=0.95, num_envs=16)
def off_policy_a2c(
    shared: Shared,
    *,
    behavior_policy: Any = None,
    correction: str = "truncated",
    rollout_length: int = 8,
    buffer_size: int = 4_096,
    batch_size: int = 16,
    n_step: int = 16,
    warmup_steps: int | None = None,
    updates_per_iteration: int = 1,
    gae_lambda: Scalar = 0.95,
    entropy_weight: Scalar = 0.0,
    value_weight: Scalar = 0.5,
    normalize_advantages: bool = False,
    shared_torso: bool = False,
    initial_std: Scalar = 0.6,
) -> Algorithm:
    """A2C on another policy's data, with importance weights on both actor and critic.

    The data are windows of `n_step` steps from replay, collected by older weights or by a
    `behavior_policy`. The "truncated" `correction` is V-trace (Espeholt et al., 2018).
    """
    max_ratio = 1.0 if correction == "truncated" else math.inf
    advantage = term(advantages.vtrace, gae_lambda=gae_lambda, max_ratio=max_ratio)
    policy = term(terms.weighted_score, max_ratio=max_ratio)
    if correction == "none":
        advantage, policy = term(advantages.gae, gae_lambda=gae_lambda), term(terms.score)
    behavior = own_policy if behavior_policy is None else given_policy(behavior_policy)
    return Algorithm(
        model=_model(shared, shared_torso, initial_std),
        exploration=Exploration(behavior, keeps_log_prob=True),
        experience=Replay(
            buffer_size, batch_size, n_step, warmup_steps, updates_per_iteration, rollout_length
        ),
        advantage=advantage,
        losses=_losses(policy, entropy_weight, value_weight),
        learner=PolicyGradient(Epochs(), normalize_advantages, off_policy=True),
        diagnostics=_ENTROPY,
    )


@algorithm(learning_rate=1e-3, num_envs=16)
def trpo(
    shared: Shared,
    *,
    rollout_length: int = 64,
    gae_lambda: Scalar = 0.95,
    max_kl: Scalar = 0.01,
    damping: Scalar = 0.1,
    cg_iterations: int = 10,
    backtracks: int = 10,
    epochs: int = 4,
    minibatches: int = 4,
    entropy_weight: Scalar = 0.0,
    value_weight: Scalar = 0.5,
    normalize_advantages: bool = True,
    shared_torso: bool = False,
    initial_std: Scalar = 0.6,
) -> Algorithm:
    """Trust region policy optimisation (Schulman et al., 2015): A2C with a bounded step.

    The actor takes the longest natural-gradient step that improves the surrogate within
    `max_kl`. The optimiser, its rate, `epochs` and `minibatches` are the critic's alone.
    """
    if shared_torso:
        raise UsageError("trpo cannot use shared_torso: the critic's step would break the KL bound")
    critic = _epochs(shared, rollout_length, Epochs(epochs, minibatches))
    rule = TrustRegion(max_kl, damping, cg_iterations, backtracks, critic)
    return Algorithm(
        model=_model(shared, shared_torso, initial_std),
        experience=Fresh(rollout_length),
        advantage=term(advantages.gae, gae_lambda=gae_lambda),
        losses=_losses(term(terms.surrogate), entropy_weight, value_weight),
        learner=PolicyGradient(rule, normalize_advantages),
        diagnostics=_ENTROPY,
    )


@algorithm(learning_rate=1e-3, learning_rate_decay=0.95, num_envs=16, max_grad_norm=0.5)
def ppo(
    shared: Shared,
    *,
    rollout_length: int = 32,
    gae_lambda: Scalar = 0.95,
    epochs: int = 4,
    minibatches: int = 4,
    clip: Scalar = 0.2,
    value_clip: Scalar | None = None,
    target_kl: Scalar | None = None,
    entropy_weight: Scalar = 0.003,
    value_weight: Scalar = 0.5,
    normalize_advantages: bool = True,
    shared_torso: bool = False,
    initial_std: Scalar = 0.6,
) -> Algorithm:
    """Proximal policy optimisation (Schulman et al., 2017): many steps on each rollout.

    A loss that stops rewarding probability ratios beyond 1 +- `clip` stands in for TRPO's bound.
    """
    rule = _epochs(shared, rollout_length, Epochs(epochs, minibatches, target_kl))
    policy = term(terms.clipped_surrogate, clip=clip)
    return Algorithm(
        model=_model(shared, shared_torso, initial_std),
        experience=Fresh(rollout_length),
        advantage=term(advantages.gae, gae_lambda=gae_lambda),
        losses=_losses(policy, entropy_weight, value_weight, value_clip),
        learner=PolicyGradient(rule, normalize_advantages),
        diagnostics={**_ENTROPY_AND_KL, "clip_fraction": term(terms.is_clipped, clip=clip)},
    )


@algorithm(learning_rate=1e-3, learning_rate_decay=0.95, num_envs=16, max_grad_norm=0.5)
def ppo_kl(
    shared: Shared,
    *,
    rollout_length: int = 32,
    gae_lambda: Scalar = 0.95,
    epochs: int = 4,
    minibatches: int = 4,
    kl_weight: Scalar = 1.0,
    desired_kl: Scalar | None = 0.01,
    value_clip: Scalar | None = None,
    target_kl: Scalar | None = None,
    entropy_weight: Scalar = 0.003,
    value_weight: Scalar = 0.5,
    normalize_advantages: bool = True,
    shared_torso: bool = False,
    initial_std: Scalar = 0.6,
) -> Algorithm:
    """PPO with a KL penalty in place of clipping (Schulman et al., 2017, section 4).

    The penalty's coefficient halves after an update whose KL is under `desired_kl` / 1.5, and
    doubles after one whose KL is over 1.5 x `desired_kl`.
    """
    rule = _epochs(shared, rollout_length, Epochs(epochs, minibatches, target_kl))
    penalty = AdaptivePenalty(kl_weight, desired_kl)
    return Algorithm(
        model=_model(shared, shared_torso, initial_std),
        experience=Fresh(rollout_length),
        advantage=term(advantages.gae, gae_lambda=gae_lambda),
        losses={
            **_losses(term(terms.surrogate), entropy_weight, value_weight, value_clip),
            "kl": term(terms.kl_penalty),
        },
        learner=PolicyGradient(rule, normalize_advantages, penalty=penalty),
        diagnostics=_ENTROPY_AND_KL,
    )


def _model(
    shared: Shared, shared_torso: bool, initial_std: Scalar, critic: str | None = "value"
) -> partial[Any]:
    if shared_torso and shared.critic_learning_rate is not None:
        raise UsageError("shared_torso has one optimiser, so critic_learning_rate cannot be set")
    return partial(actor_critic, critic=critic, shared_torso=shared_torso, initial_std=initial_std)


def _losses(
    policy: Term,
    entropy_weight: Scalar,
    value_weight: Scalar | None,
    value_clip: Scalar | None = None,
) -> dict[str, Term]:
    losses = {"policy": policy, "entropy": term(terms.entropy_bonus, weight=entropy_weight)}
    if value_weight is not None:
        losses["value"] = term(terms.state_value, clip=value_clip, weight=value_weight, on="critic")
    return losses


def _epochs(shared: Shared, rollout_length: int, epochs: Epochs) -> Epochs:
    epochs.check(shared.num_envs, rollout_length, shared.architecture.recurrent)
    return epochs
