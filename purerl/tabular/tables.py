"""An agent on an MDP, with tables in place of its networks."""

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from purerl.agents import Agent
from purerl.base.pytrees import Tree, is_traced
from purerl.envs import EnvLike, make_env
from purerl.errors import UsageError
from purerl.tabular.mdp import MDP, Table, check_shape
from purerl.training import State
from purerl.training.starting import with_weights

if TYPE_CHECKING:
    from purerl.tabular.environment import TabularEnv


def as_env(mdp: MDP, max_steps_in_episode: int = 1000) -> "TabularEnv":
    """The MDP as a gymnax environment. Make it once: each new one compiles again."""
    from purerl.tabular.environment import TabularEnv  # importing gymnax starts the backend

    return TabularEnv(mdp, max_steps_in_episode)


def with_tables(state: State, agent: Agent, env: EnvLike, **tables: Table) -> State:
    """A state from `purerl.init` whose `actor` or `critic` starts from the table given.

    The actor's table is logits, [observation, action], and the critic's is [observation] or
    [observation, action]. The agent needs `hidden_sizes=()` and `normalize_observations=False`.
    Optimisers and target networks start afresh from the new weights.
    """
    if state.observation_normalizer is not None:
        raise UsageError("a table needs an agent with normalize_observations=False")
    params = dict(state.params)
    for group, table in tables.items():
        if group not in params:
            raise UsageError(f"{agent.name} has no {group} of its own to give a table to")
        params[group] = as_weights(group, table, like=params[group])
    return with_weights(state, params, agent, make_env(env))


def as_weights(name: str, table: Table, like: Tree) -> Tree:
    """The weights of a linear layer that maps each one-hot observation to its row of `table`."""
    leaves = jax.tree.leaves(like)
    if sorted(x.ndim for x in leaves) != [1, 2]:
        raise UsageError(f"to hold a table, the {name} must be one linear layer: hidden_sizes=()")
    shape = max((x.shape for x in leaves), key=len)
    rows = as_table(name, table, shape, *([shape[:1]] if shape[1] == 1 else []))
    return jax.tree.map(lambda x: rows.reshape(shape) if x.ndim == 2 else jnp.zeros_like(x), like)


def as_table(name: str, table: Table, *shapes: tuple[int, ...]) -> Array:
    array = jnp.asarray(table, jnp.float32)
    check_shape(name, array, *shapes)
    if not is_traced(array) and not np.isfinite(np.asarray(array)).all():
        raise UsageError(f"{name} must be finite, not {array}")
    return array
