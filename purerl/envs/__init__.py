"""The one environment contract, its adapters and its wrappers."""

from purerl.envs.env import Env, Outcome, Simulator
from purerl.envs.functions import env_from_functions
from purerl.envs.make import EnvLike, env_ids, make_env

__all__ = ["Env", "EnvLike", "Outcome", "Simulator", "env_from_functions", "env_ids", "make_env"]
