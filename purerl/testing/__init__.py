"""Checks for your own agents, and tiny environments with known values."""

from purerl.testing.contract import PROMISES, BrokenPromise, check_agent
from purerl.testing.envs import Cue, Steady

__all__ = ["PROMISES", "BrokenPromise", "Cue", "Steady", "check_agent"]
