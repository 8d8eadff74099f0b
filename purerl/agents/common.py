"""Parts that several of the built-in agents put together alike."""

from functools import partial
from typing import Any

from purerl.agents import terms
from purerl.agents.settings import Shared
from purerl.base.pytrees import Scalar
from purerl.errors import UsageError
from purerl.networks.models import actor_critic
from purerl.updates import (
    Epochs,
    Term,
    term,
)

ENTROPY = {"entropy": term(terms.entropy)}
ENTROPY_AND_KL = {**ENTROPY, "kl": term(terms.kl)}
Q = {"q": term(terms.q, on="critic")}
Q_LOSS = {"value": term(terms.action_value, on="critic")}


def actor_critic_model(
    shared: Shared, shared_torso: bool, initial_std: Scalar, critic: str | None = "value"
) -> partial[Any]:
    if shared_torso and shared.critic_learning_rate is not None:
        raise UsageError("shared_torso has one optimiser, so critic_learning_rate cannot be set")
    return partial(actor_critic, critic=critic, shared_torso=shared_torso, initial_std=initial_std)


def actor_critic_losses(
    policy: Term,
    entropy_weight: Scalar,
    value_weight: Scalar | None,
    value_clip: Scalar | None = None,
) -> dict[str, Term]:
    losses = {"policy": policy, "entropy": term(terms.entropy_bonus, weight=entropy_weight)}
    if value_weight is not None:
        losses["value"] = term(terms.state_value, clip=value_clip, weight=value_weight, on="critic")
    return losses


def fitted_epochs(shared: Shared, rollout_length: int, epochs: Epochs) -> Epochs:
    epochs.check(shared.num_envs, rollout_length, shared.architecture.recurrent)
    return epochs
