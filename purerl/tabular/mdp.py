"""A finite Markov decision process, and the checks on what goes into one."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from purerl.base.pytrees import is_traced, pytree, static
from purerl.errors import UsageError

Table = Any
"""An array or nested lists of numbers."""


@pytree
class MDP:
    """A finite Markov decision process. Build one with `make_mdp`."""

    transitions: Array  # [state, action, next state]
    rewards: Array  # [state, action, next state]
    gamma: Array
    start: Array  # [state]
    terminal: Array  # [state]
    observations: Array  # [state]
    num_observations: int = static()

    @property
    def num_states(self) -> int:
        return self.transitions.shape[-1]

    @property
    def num_actions(self) -> int:
        return self.transitions.shape[-2]


def make_mdp(
    transitions: Table,
    rewards: Table,
    gamma: float | Array,
    start: Table | None = None,
    terminal: Table | None = None,
    observations: Table | None = None,
) -> MDP:
    """Check the tables of an MDP and put them together.

    Args:
        transitions: Probabilities, [state, action, next state].
        rewards: [state, action] or [state, action, next state].
        gamma: The discount, from 0 to 1.
        start: The probability of starting in each state; by default equal, but for terminal ones.
        terminal: For each state, whether entering it ends the episode; by default none does.
            What the tables say about leaving such a state is ignored.
        observations: For each state, the integer that the policy sees; by default its index.
    """
    transitions, rewards = jnp.asarray(transitions, float), jnp.asarray(rewards, float)
    shape = transitions.shape
    if len(shape) != 3 or shape[0] != shape[2] or 0 in shape:
        raise UsageError(f"transitions must be [state, action, next state], not shape {shape}")
    check_shape("rewards", rewards, shape[:2], shape)
    if not is_traced(rewards) and not np.isfinite(np.asarray(rewards)).all():
        raise UsageError("rewards must be finite: give a forbidden action a large penalty")
    discount = jnp.asarray(gamma, float)
    check_shape("gamma", discount, ())
    if not is_traced(gamma) and not 0 <= float(gamma) <= 1:
        raise UsageError(f"gamma must be from 0 to 1, not {gamma}")

    ends = np.zeros(shape[0], bool) if terminal is None else np.asarray(terminal)
    check_shape("terminal", ends, shape[:1])
    if not np.isin(ends, (0, 1)).all() or ends.all():
        raise UsageError("terminal must be true or false for each state, and false for some")
    ends = ends.astype(bool)
    transitions, rewards = _absorbing(ends, transitions, rewards)
    check_probabilities("transitions", transitions)

    start = jnp.asarray(~ends / (~ends).sum() if start is None else start, float)
    check_shape("start", start, shape[:1])
    check_probabilities("start", start)
    if not is_traced(start) and np.asarray(start)[ends].any():
        raise UsageError("start must give terminal states no probability")

    seen = np.arange(shape[0]) if observations is None else np.asarray(observations)
    check_shape("observations", seen, shape[:1])
    if not np.issubdtype(seen.dtype, np.integer) or seen.min() < 0:
        raise UsageError(f"observations must be integers from 0 up, not {seen}")

    return MDP(
        transitions=transitions,
        rewards=rewards,
        gamma=discount,
        start=start,
        terminal=jnp.asarray(ends),
        observations=jnp.asarray(seen, jnp.int32),
        num_observations=int(seen.max()) + 1,
    )


@jax.jit
def _absorbing(terminal: Array, transitions: Array, rewards: Array) -> tuple[Array, Array]:
    """Both tables at full size, with each terminal state leading to itself for no reward."""
    ended = jnp.broadcast_to(terminal[:, None, None], transitions.shape)
    stays = jnp.eye(len(terminal))[:, None]
    return jnp.where(ended, stays, transitions), jnp.where(ended, 0.0, jnp.atleast_3d(rewards))


def uniform_policy(mdp: MDP) -> Array:
    """Every action equally likely."""
    return jnp.full((mdp.num_observations, mdp.num_actions), 1 / mdp.num_actions, float)


def check_shape(name: str, table: Array | np.ndarray, *allowed: tuple[int, ...]) -> None:
    if table.shape not in allowed:
        wanted = " or ".join(map(str, allowed))
        raise UsageError(f"{name} must have shape {wanted}, not {table.shape}")


def check_probabilities(name: str, table: Array) -> None:
    if is_traced(table):
        return
    rows = np.asarray(table)
    valid = (rows >= 0).all(-1) & np.isclose(rows.sum(-1), 1, atol=1e-4)
    if not valid.all():
        index = np.argwhere(~valid)[0].tolist()
        raise UsageError(
            f"{name}{index or ''} must be probabilities that sum to 1, not {rows[tuple(index)]}"
        )
