"""The named algorithms, and the parts for writing one more."""

from purerl.agents.action_value_gradient import ddpg, sac, td3
from purerl.agents.agent import Agent, Algorithm, Learner
from purerl.agents.exploration import Exploration
from purerl.agents.factory import algorithm
from purerl.agents.policy_gradient import a2c, off_policy_a2c, ppo, ppo_kl, qac, reinforce, trpo
from purerl.agents.policy_learner import PolicyGradient
from purerl.agents.q_learning import dqn, pqn
from purerl.agents.settings import Shared

AGENTS = {
    factory.__name__: factory
    for factory in (
        reinforce,
        qac,
        a2c,
        off_policy_a2c,
        trpo,
        ppo,
        ppo_kl,
        dqn,
        pqn,
        ddpg,
        td3,
        sac,
    )
}

__all__ = [
    "AGENTS",
    "Agent",
    "Algorithm",
    "Exploration",
    "Learner",
    "PolicyGradient",
    "Shared",
    "algorithm",
]
