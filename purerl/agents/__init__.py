"""The named algorithms, and the parts for writing one more."""

from purerl.agents.a2c import a2c
from purerl.agents.agent import Agent
from purerl.agents.algorithm_parts import Algorithm, Learner
from purerl.agents.ddpg import ddpg
from purerl.agents.dqn import dqn
from purerl.agents.exploration import Exploration
from purerl.agents.factory import algorithm
from purerl.agents.learners.policy_gradient import PolicyGradient
from purerl.agents.off_policy_a2c import off_policy_a2c
from purerl.agents.ppo import ppo
from purerl.agents.ppo_kl import ppo_kl
from purerl.agents.pqn import pqn
from purerl.agents.qac import qac
from purerl.agents.reinforce import reinforce
from purerl.agents.sac import sac
from purerl.agents.settings import Shared
from purerl.agents.td3 import td3
from purerl.agents.trpo import trpo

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
