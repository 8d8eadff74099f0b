"""Digests of the user's own code, to tell whether it is what a folder was trained with.

A fingerprint is of the code's text and of the values that it reads, and outlasts any upgrade.
The digest of the program that the code traces to has the last word wherever it can be compared:
it forgives an edit that computes the same, and sees into files and installed packages.
"""

import hashlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from purerl._speed import quickly
from purerl.base.jaxprs import all_equations
from purerl.base.pytrees import Tree
from purerl.base.schedules import own_functions
from purerl.envs import Env
from purerl.envs.hosted import is_hosted, stand_in
from purerl.envs.parallel import at_progress
from purerl.jobs.grids import PREFIXES
from purerl.jobs.job import Point
from purerl.networks.added import AddedNetwork
from purerl.own_code import Fingerprint, afresh, edition, fingerprint, retire
from purerl.own_code.functions import digest
from purerl.training.loop import as_in_the_loop, iterate
from purerl.training.starting import build_state
from purerl.updates import Term

INCOMPLETE = " and the host"
"""Ends the digest of a program that gets values from Python, whose code it does not show."""
_CALLBACKS = ("pure_callback", "io_callback")


def array_digest(tree: Tree) -> str:
    contents = hashlib.sha256()
    for leaf in jax.tree.leaves(tree):
        contents.update(np.ascontiguousarray(leaf).tobytes())
    return contents.hexdigest()[:16]


def fingerprints(point: Point) -> dict[str, Fingerprint]:
    """Of the "environment", and of the "agent"."""
    agent, env = point.agent, point.env
    parts = {PREFIXES[kind] + k: x for kind, some in agent.changes.items() for k, x in some.items()}
    parts["with_advantage"] = agent.changed_advantage
    functions: dict[str, Any] = {k: x.function for k, x in parts.items() if isinstance(x, Term)}
    functions |= {
        k: (x.module, x.optimizer) for k, x in parts.items() if isinstance(x, AddedNetwork)
    }
    functions |= own_functions((agent.traced, parts))
    # A description has the plain values, and a folder compares those itself.
    settings = {name: x for name, x in agent.fixed if not isinstance(x, int | str | None)}
    return {
        "environment": fingerprint(
            {"env": env.simulator, "params": type(env.params), **own_functions(env.varying)}
        ),
        "agent": fingerprint({"agent": agent.factory, **settings, **functions}),
    }


def code_digests(point: Point) -> dict[str, str]:
    """Of the programs of the "environment", and of the "agent" in it."""

    def first_iteration(key: jax.Array, agent: Any, env: Env, iteration: jax.Array) -> Tree:
        state = build_state(key, agent, env, point.budget)
        return iterate(*as_in_the_loop(state, agent, env, iteration))

    def digests() -> dict[str, str]:
        agent = _program_digest(first_iteration, point.agent, stand_in(point.env), np.int32(0))
        return {"environment": env_digest(point.env), "agent": agent}

    with edition((point.agent, point.env)):
        cached = digests()
        with afresh():
            fresh = digests()
        if fresh != cached:  # as when the code reads a file that has changed
            retire()
    return fresh


def env_digest(env: Env) -> str:
    def first_step(key: jax.Array, env: Env, action: jax.Array, progress: jax.Array) -> Tree:
        env = at_progress(env, progress)
        obs, state = env.reset(key)
        return obs, env.step(key, state, env.task.actions.to_env(action))

    action = jax.eval_shape(env.task.actions.example)
    text = _program_digest(first_step, stand_in(env), action, np.float32(0))
    return text + INCOMPLETE * is_hosted(env)


def _program_digest(function: Callable[..., Any], *args: Any) -> str:
    with edition(args), quickly():
        traced = jax.jit(function).trace(jax.random.key(0), *args)
        text = traced.lower(lowering_platforms=("cpu",)).as_text()
    asks_host = any(
        x.primitive.name in _CALLBACKS and x.outvars for x in all_equations(traced.jaxpr)
    )
    return digest(text) + INCOMPLETE * asks_host
