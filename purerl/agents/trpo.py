"""TRPO: A2C with a bound on each step."""

from purerl.agents import advantages, terms
from purerl.agents.algorithm_parts import Algorithm
from purerl.agents.common import (
    ENTROPY,
    actor_critic_losses,
    actor_critic_model,
    fitted_epochs,
)
from purerl.agents.factory import algorithm
from purerl.agents.learners.policy_gradient import PolicyGradient
from purerl.agents.settings import Shared
from purerl.base.pytrees import Scalar
from purerl.errors import UsageError
from purerl.experience import Fresh
from purerl.updates import (
    Epochs,
    TrustRegion,
    term,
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
    critic = fitted_epochs(shared, rollout_length, Epochs(epochs, minibatches))
    rule = TrustRegion(max_kl, damping, cg_iterations, backtracks, critic)
    return Algorithm(
        model=actor_critic_model(shared, shared_torso, initial_std),
        experience=Fresh(rollout_length),
        advantage=term(advantages.gae, gae_lambda=gae_lambda),
        losses=actor_critic_losses(term(terms.surrogate), entropy_weight, value_weight),
        learner=PolicyGradient(rule, normalize_advantages),
        diagnostics=ENTROPY,
    )
