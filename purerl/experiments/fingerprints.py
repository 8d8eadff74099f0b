"""Digests of the user's own code, to tell whether it is what a folder was trained with.

They are digests of the program that the code traces to. So they change with the globals,
closures and helpers that it reaches, and not with its comments or its place in a file.
"""

import functools
import hashlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from purerl.envs import Env
from purerl.experiments.job import Point
from purerl.loop.iteration import iterate
from purerl.loop.state import build_state
from purerl.pytrees import Tree

_last_seen: dict[Any, dict[str, str]] = {}


def array_digest(tree: Tree) -> str:
    digest = hashlib.sha256()
    for leaf in jax.tree.leaves(tree):
        digest.update(np.ascontiguousarray(leaf).tobytes())
    return digest.hexdigest()[:16]


def code_digests(point: Point) -> dict[str, str]:
    """Of the "environment", and of the "agent" in it."""
    digests = _digests(point, _uncached)
    # JAX knows a function by its identity, so it would go on running the old program after an
    # edit to a global or a helper.
    identity = (jax.tree.structure((point.agent, point.env)), point.budget)
    if digests != (_last_seen.get(identity) or _digests(point, lambda jitted: jitted)):
        jax.clear_caches()
        digests = _digests(point, _uncached)
    _last_seen[identity] = digests
    return digests


def _uncached(jitted: Any) -> Any:
    function = jitted.__wrapped__
    return jax.jit(functools.wraps(function)(lambda *args: function(*args)))


def _digests(point: Point, version_of: Callable[[Any], Any]) -> dict[str, str]:
    def first_iteration(key: jax.Array, agent: Any, env: Env, iteration: jax.Array) -> Tree:
        state = build_state(key, agent, env, point.budget)
        return version_of(iterate)(state, agent, env, iteration)

    return {
        "environment": env_digest(point.env),
        "agent": _program_digest(first_iteration, point.agent, point.env, np.int32(0)),
    }


def env_digest(env: Env) -> str:
    def first_step(key: jax.Array, env: Env, action: jax.Array) -> Tree:
        obs, state = env.reset(key)
        return obs, env.step(key, state, env.task.actions.to_env(action))

    return _program_digest(first_step, env, jax.eval_shape(env.task.actions.example))


def _program_digest(function: Callable[..., Any], *args: Any) -> str:
    traced = jax.jit(function).trace(jax.random.key(0), *args)
    text = traced.lower(lowering_platforms=("cpu",)).as_text()
    return hashlib.sha256(text.encode()).hexdigest()[:16]
