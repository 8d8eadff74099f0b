"""PPO with a KL penalty in place of clipping."""

from purerl.agents import advantages, terms
from purerl.agents.algorithm_parts import Algorithm
from purerl.agents.common import (
    ENTROPY_AND_KL,
    actor_critic_losses,
    actor_critic_model,
    fitted_epochs,
)
from purerl.agents.factory import algorithm
from purerl.agents.learners.policy_gradient import AdaptivePenalty, PolicyGradient
from purerl.agents.settings import Shared
from purerl.base.pytrees import Scalar
from purerl.experience import Fresh
from purerl.updates import (
    Epochs,
    term,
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
    rule = fitted_epochs(shared, rollout_length, Epochs(epochs, minibatches, target_kl))
    penalty = AdaptivePenalty(kl_weight, desired_kl)
    return Algorithm(
        model=actor_critic_model(shared, shared_torso, initial_std),
        experience=Fresh(rollout_length),
        advantage=term(advantages.gae, gae_lambda=gae_lambda),
        losses={
            **actor_critic_losses(term(terms.surrogate), entropy_weight, value_weight, value_clip),
            "kl": term(terms.kl_penalty),
        },
        learner=PolicyGradient(rule, normalize_advantages, penalty=penalty),
        diagnostics=ENTROPY_AND_KL,
        first_values=() if desired_kl is None else ("kl_weight",),
    )
