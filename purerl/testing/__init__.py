"""Checks for your own agents and environments, and tiny environments with known values."""

from purerl.testing.contract import PROMISES, BrokenPromise, check_agent
from purerl.testing.env_check import EnvReport, check_env
from purerl.testing.tiny_tasks import Cue, Steady

__all__ = ["PROMISES", "BrokenPromise", "Cue", "EnvReport", "Steady", "check_agent", "check_env"]
