"""Environments as a user would write them."""

import jax
import jax.numpy as jnp

import purerl as rl
from purerl.spaces import Box, Discrete

PARAMS = {"speed": 1.0, "goal": {"at": 3.0}}


def reset(key, params):
    """A start in [0, 0.5), so that each episode can be told from the others."""
    x = jax.random.uniform(key, (1,), maxval=0.5)
    return x, {"x": x}


def step(key, state, action, params):
    """Action 1 moves on, and the reward is the whole number reached."""
    x = state["x"] + action * params["speed"]
    return x, {"x": x}, jnp.floor(x), x >= params["goal"]["at"]


def walk(**changes):
    parts = {"reset": reset, "step": step, "actions": Discrete(2), "observations": Box(0, 4, (1,))}
    options = {"params": PARAMS, "max_steps_in_episode": 5, "name": "Walk"}
    return rl.env_from_functions(**{**parts, **options, **changes})


def wrapped():
    varied = rl.envs.randomize(walk(), speed=(0.5, 1.0))
    return rl.envs.frame_stack(rl.envs.action_repeat(varied, 2), 3)


def cramped_and_endless():
    far = {**PARAMS, "goal": {"at": jnp.inf}}
    return walk(params=far, max_steps_in_episode=None)


def branching():
    def step_with_if(key, state, action, params):
        if state["x"][0] > 3:
            action = 0
        return step(key, state, action, params)

    return walk(step=step_with_if)
