"""The one loop that runs every agent. Everything here is a pure function."""

from purerl.loop.evaluation import Evaluation, evaluate
from purerl.loop.examples import example_batch
from purerl.loop.policy import Policy
from purerl.loop.run import Run
from purerl.loop.state import State, init
from purerl.loop.training import advance, train

__all__ = [
    "Evaluation",
    "Policy",
    "Run",
    "State",
    "advance",
    "evaluate",
    "example_batch",
    "init",
    "train",
]
