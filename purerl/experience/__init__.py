"""Transitions, and how they reach an update: fresh from the rollout, or through replay."""

from purerl.experience.batch import Batch
from purerl.experience.clock import Budget, Clock
from purerl.experience.fresh import Episodes, Fresh
from purerl.experience.replay import Replay

Experience = Fresh | Episodes | Replay

__all__ = ["Batch", "Budget", "Clock", "Episodes", "Experience", "Fresh", "Replay"]
