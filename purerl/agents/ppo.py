"""PPO: many clipped steps on each rollout."""

from purerl.agents import advantages, terms
from purerl.agents.algorithm_parts import Algorithm
from purerl.agents.common import (
    ENTROPY_AND_KL,
    actor_critic_losses,
    actor_critic_model,
    fitted_epochs,
)
from purerl.agents.factory import algorithm
from purerl.agents.learners.policy_gradient import PolicyGradient
from purerl.agents.settings import Shared
from purerl.base.pytrees import Scalar
from purerl.experience import Fresh
from purerl.updates import (
    Epochs,
    term,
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
    rule = fitted_epochs(shared, rollout_length, Epochs(epochs, minibatches, target_kl))
    policy = term(terms.clipped_surrogate, clip=clip)
    return Algorithm(
        model=actor_critic_model(shared, shared_torso, initial_std),
        experience=Fresh(rollout_length),
        advantage=term(advantages.gae, gae_lambda=gae_lambda),
        losses=actor_critic_losses(policy, entropy_weight, value_weight, value_clip),
        learner=PolicyGradient(rule, normalize_advantages),
        diagnostics={**ENTROPY_AND_KL, "clip_fraction": term(terms.is_clipped, clip=clip)},
    )
