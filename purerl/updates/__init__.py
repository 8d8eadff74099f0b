"""How weights change: loss terms, gradient steps, epochs, targets and trust regions."""

from purerl.updates.context import Context, Learning
from purerl.updates.epochs import Epochs, FastCritic
from purerl.updates.optimizer import Optimizer
from purerl.updates.targets import TargetNetworks
from purerl.updates.terms import Term, term
from purerl.updates.trust_region import TrustRegion

__all__ = [
    "Context",
    "Epochs",
    "FastCritic",
    "Learning",
    "Optimizer",
    "TargetNetworks",
    "Term",
    "TrustRegion",
    "term",
]
