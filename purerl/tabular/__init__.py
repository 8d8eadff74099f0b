"""Exact answers for finite Markov decision processes, to check estimators against.

A policy is a table of probabilities, [observations, actions]. Results are per state, and can be
differentiated with respect to the policy and the MDP.
"""

from typing import TYPE_CHECKING

from purerl.tabular.exact import (
    action_values,
    advantages,
    average_reward,
    average_value,
    discounted_distribution,
    expected_visits,
    gradient,
    optimal_values,
    policy_gradient,
    start_value,
    state_values,
    stationary_distribution,
)
from purerl.tabular.examples import random_walk, short_corridor, zhao_grid
from purerl.tabular.mdp import MDP, make_mdp, uniform_policy

if TYPE_CHECKING:
    from purerl.tabular.environment import TabularEnv

__all__ = [
    "MDP",
    "action_values",
    "advantages",
    "as_env",
    "average_reward",
    "average_value",
    "discounted_distribution",
    "expected_visits",
    "gradient",
    "make_mdp",
    "optimal_values",
    "policy_gradient",
    "random_walk",
    "short_corridor",
    "start_value",
    "state_values",
    "stationary_distribution",
    "uniform_policy",
    "zhao_grid",
]


def as_env(mdp: MDP, max_steps_in_episode: int = 1000) -> "TabularEnv":
    """The MDP as a gymnax environment. Make it once: each new one compiles again."""
    from purerl.tabular.environment import TabularEnv  # importing gymnax starts the backend

    return TabularEnv(mdp, max_steps_in_episode)
