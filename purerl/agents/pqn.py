"""PQN: Q-learning from fresh rollouts."""

from functools import partial

from purerl import returns
from purerl.agents.algorithm_parts import Algorithm
from purerl.agents.common import (
    Q_LOSS,
    Q,
)
from purerl.agents.exploration import Exploration, decaying_epsilon
from purerl.agents.factory import algorithm
from purerl.agents.learners.q_learning import QLearning
from purerl.agents.settings import Shared
from purerl.base.pytrees import Scalar
from purerl.experience import Batch, Fresh
from purerl.networks.models import action_values
from purerl.updates import (
    Context,
    Epochs,
    LearnerState,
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
        losses=Q_LOSS,
        learner=QLearning(partial(_lambda_targets, gae_lambda=gae_lambda), rule),
        diagnostics=Q,
    )


def _lambda_targets(
    learning: LearnerState, steps: Batch, context: Context, gae_lambda: Scalar
) -> Batch:
    """Every step, with Peng's Q(lambda) return."""
    next_value = steps.values_after(
        steps.value, lambda x: context.next_outputs(learning.params, x).value
    )
    target = returns.lambda_returns(
        steps.reward, next_value, steps.terminated, steps.truncated, context.gamma, gae_lambda
    )
    return steps.replace(next_value=next_value, target=target).as_samples()
