"""Exact answers for finite Markov decision processes, to check estimators against.

A policy is a table of probabilities, [observations, actions]. Results are per state, and can be
differentiated with respect to the policy and the MDP.
"""

from purerl.tabular.estimators import Estimate, Estimates, bias_and_variance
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
from purerl.tabular.tables import as_env, with_tables

__all__ = [
    "MDP",
    "Estimate",
    "Estimates",
    "action_values",
    "advantages",
    "as_env",
    "average_reward",
    "average_value",
    "bias_and_variance",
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
    "with_tables",
    "zhao_grid",
]
