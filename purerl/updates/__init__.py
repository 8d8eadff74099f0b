"""How weights change: loss terms, gradient steps, epochs, targets and trust regions."""

from purerl.updates.context import Context, LearnerState
from purerl.updates.epochs import Epochs, FastCritic
from purerl.updates.optimizer import Optimizer
from purerl.updates.targets import TargetNetworks
from purerl.updates.trust_region import TrustRegion
from purerl.updates.weighted import Term, term

__all__ = [
    "Context",
    "Epochs",
    "FastCritic",
    "LearnerState",
    "Optimizer",
    "TargetNetworks",
    "Term",
    "TrustRegion",
    "term",
]
