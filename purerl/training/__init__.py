"""The one loop that runs every agent. Everything here is a pure function."""

from purerl.training.collecting import collect
from purerl.training.evaluation import Evaluation, evaluate
from purerl.training.examples import example_batch
from purerl.training.loop import advance, train
from purerl.training.policy import Policy
from purerl.training.run import Run
from purerl.training.starting import init
from purerl.training.state import State
from purerl.training.updating import update

__all__ = [
    "Evaluation",
    "Policy",
    "Run",
    "State",
    "advance",
    "collect",
    "evaluate",
    "example_batch",
    "init",
    "train",
    "update",
]
