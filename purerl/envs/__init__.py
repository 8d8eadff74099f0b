"""The one environment contract, its adapters and its wrappers."""

from purerl.envs.env import Env, Outcome, Simulator
from purerl.envs.functions import env_from_functions
from purerl.envs.make import EnvLike, env_ids, make_env
from purerl.envs.parameters import per_env
from purerl.envs.wrappers import action_repeat, frame_stack, randomize, time_limit

__all__ = [
    "Env",
    "EnvLike",
    "Outcome",
    "Simulator",
    "action_repeat",
    "env_from_functions",
    "env_ids",
    "frame_stack",
    "make_env",
    "per_env",
    "randomize",
    "time_limit",
]
