"""The one environment contract, and the adapter for gymnax."""

from purerl.envs.env import Env, Outcome, Simulator
from purerl.envs.make import EnvLike, env_ids, make_env

__all__ = ["Env", "EnvLike", "Outcome", "Simulator", "env_ids", "make_env"]
