"""Values, state distributions, objectives and gradients, by solving linear equations."""

import dataclasses
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from purerl.base.pytrees import Tree, is_traced
from purerl.errors import UsageError
from purerl.tabular.mdp import MDP, Table, check_probabilities, check_shape, uniform_policy

# Accelerators round the factors of a product to fewer bits unless told otherwise.
_einsum = partial(jnp.einsum, precision="highest")


def state_moves(mdp: MDP, policy: Table) -> Array:
    """P_pi, [state, next state]."""
    return _moves(mdp, _per_state(mdp, policy))


def state_values(mdp: MDP, policy: Table) -> Array:
    """V = r_pi + gamma P_pi V, [state]. A terminal state is worth 0."""
    per_state = _per_state(mdp, policy)
    return _sum_over_time(mdp, _moves(mdp, per_state), _mean_reward(mdp, per_state))


def action_values(mdp: MDP, policy: Table) -> Array:
    """Q(s, a) = E[r + gamma V(s')], [state, action]."""
    return _look_ahead(mdp, state_values(mdp, policy))


def advantages(mdp: MDP, policy: Table) -> Array:
    """A(s, a) = Q(s, a) - V(s), [state, action]."""
    values = state_values(mdp, policy)
    return _look_ahead(mdp, values) - values[:, None]


def optimal_values(mdp: MDP) -> Array:
    """V*, [state], by policy iteration, for an agent that sees the state itself.

    With gamma 1 it is the best among the policies whose episodes end.
    """
    seen = dataclasses.replace(
        mdp, observations=jnp.arange(mdp.num_states), num_observations=mdp.num_states
    )
    # The best policy is constant nearby, so its values carry the whole gradient.
    return state_values(seen, _best_policy(jax.lax.stop_gradient(seen)))


def expected_visits(mdp: MDP, policy: Table, discounted: bool = False) -> Array:
    """The mean number of steps that an episode takes from each state, [state].

    If `discounted`, step t counts gamma^t, which also suits a task that never ends.
    """
    moves = state_moves(mdp, policy)
    counted = mdp if discounted else dataclasses.replace(mdp, gamma=jnp.ones_like(mdp.gamma))
    return _sum_over_time(counted, moves, mdp.start, forwards=True)


def discounted_distribution(mdp: MDP, policy: Table) -> Array:
    """The discounted visits, scaled to sum to 1."""
    visits = expected_visits(mdp, policy, discounted=True)
    return visits / visits.sum()


def stationary_distribution(mdp: MDP, policy: Table) -> Array:
    """d = d P_pi, [state]: the long-run share of steps, with a new episode after each ending."""
    per_state = _per_state(mdp, policy)
    distribution, is_unique = _stationary(mdp, per_state)
    return _only_if(
        is_unique,
        distribution,
        "there is no single stationary distribution: the policy can settle in separate sets of "
        "states",
    )


def start_value(mdp: MDP, policy: Table) -> Array:
    """The mean discounted return of an episode: V averaged over the start distribution."""
    return (mdp.start * state_values(mdp, policy)).sum()


def average_value(mdp: MDP, policy: Table) -> Array:
    """V averaged over the stationary distribution."""
    return (stationary_distribution(mdp, policy) * state_values(mdp, policy)).sum()


def average_reward(mdp: MDP, policy: Table) -> Array:
    """The long-run reward per step: (1 - gamma) x `average_value`, if the task never ends."""
    reward = _mean_reward(mdp, _per_state(mdp, policy))
    return (stationary_distribution(mdp, policy) * reward).sum()


def gradient(
    objective: Callable[[MDP, Array], Array],
    mdp: MDP,
    params: Tree,
    policy: Callable[[Tree], Table] = jax.nn.softmax,
) -> Tree:
    """The gradient of `objective(mdp, policy(params))`. By default `params` is logits."""
    return jax.grad(lambda params: objective(mdp, policy(params)))(params)


def policy_gradient(
    mdp: MDP, params: Tree, state_weights: Table, policy: Callable[[Tree], Table] = jax.nn.softmax
) -> Tree:
    """sum_s w(s) sum_a grad pi(a|s) Q(s, a): the mean of a score-function estimator.

    With the discounted visits as weights it is the gradient of `start_value`. Most agents drop
    that discount and weight states by how often they occur, by `stationary_distribution`.
    Sutton et al. (2000), Policy Gradient Methods for Reinforcement Learning with Function
    Approximation.
    """
    weights = jnp.asarray(state_weights, float)
    check_shape("state_weights", weights, (mdp.num_states,))
    weighted = weights[:, None] * advantages(mdp, policy(params))
    return gradient(lambda _, table: (_per_state(mdp, table) * weighted).sum(), mdp, params, policy)


def _per_state(mdp: MDP, policy: Table) -> Array:
    table = jnp.asarray(policy, float)
    check_shape("policy [observation, action]", table, (mdp.num_observations, mdp.num_actions))
    check_probabilities("policy", table)
    return jnp.take(table, mdp.observations, axis=0)


@jax.jit
def _moves(mdp: MDP, per_state: Array) -> Array:
    return _einsum("sa,san->sn", per_state, mdp.transitions)


@jax.jit
def _mean_reward(mdp: MDP, per_state: Array) -> Array:
    return (per_state * _look_ahead(mdp, jnp.zeros(mdp.num_states))).sum(-1)


@jax.jit
def _look_ahead(mdp: MDP, values: Array) -> Array:
    return (mdp.transitions * (mdp.rewards + mdp.gamma * values)).sum(-1)


def _sum_over_time(mdp: MDP, moves: Array, per_step: Array, forwards: bool = False) -> Array:
    total, converges = _geometric_series(mdp, moves, per_step, forwards)
    return _only_if(
        converges,
        total,
        "a sum with no discount needs episodes that end, but from some state this policy never "
        "reaches a terminal one",
    )


@partial(jax.jit, static_argnames="forwards")
def _geometric_series(
    mdp: MDP, moves: Array, per_step: Array, forwards: bool = False
) -> tuple[Array, Array]:
    """sum_t (gamma P)^t x over the states that are not terminal, and whether it converges."""
    going_on = jnp.where(mdp.terminal[:, None] | mdp.terminal, 0.0, moves)
    equations = jnp.eye(mdp.num_states) - mdp.gamma * going_on
    always_ends = (_reachable(moves) & mdp.terminal).any(-1).all()
    total = jnp.linalg.solve(equations.T if forwards else equations, per_step)
    return total, (mdp.gamma < 1) | always_ends


@jax.jit
def _stationary(mdp: MDP, per_state: Array) -> tuple[Array, Array]:
    moves = _moves(mdp, per_state)
    restarts = (moves * mdp.terminal).sum(-1, keepdims=True) * mdp.start
    chain = jnp.where(mdp.terminal[:, None], mdp.start, moves * ~mdp.terminal + restarts)
    # Adding sum(d) = 1 to each equation of d (I - P) = 0 makes the system regular.
    equations = jnp.eye(mdp.num_states) - chain + mdp.start
    return jnp.linalg.solve(equations.T, mdp.start), _reachable(chain).all(0).any()


def _reachable(moves: Array) -> Array:
    """[from, to]: whether any number of steps leads from one state to the other."""
    linked = (moves > 0) | jnp.eye(len(moves), dtype=bool)
    for _ in range((len(moves) - 1).bit_length()):
        linked = linked.astype(float) @ linked.astype(float) > 0
    return linked


def _only_if(defined: Array, result: Array, otherwise: str) -> Array:
    """A singular system can round to plausible numbers: raise, or give NaN where we cannot."""
    if is_traced(defined):
        return result * jnp.where(defined, 1.0, jnp.nan)
    if not defined:
        raise UsageError(otherwise)
    return result


@jax.jit
def _best_policy(mdp: MDP) -> Array:
    def improve(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        policy, _, rounds = carry
        values = state_values(mdp, policy)
        q = _look_ahead(mdp, values)
        # A gain within rounding error is a tie. With no discount, following one could lead into
        # an endless loop, so there the margin covers the error that builds up over an episode.
        built_up = _sum_over_time(mdp, _moves(mdp, policy), jnp.abs(values))
        margin = 4 * jnp.finfo(q.dtype).eps * jnp.where(mdp.gamma < 1, jnp.abs(values), built_up)
        gains = q.max(-1) > (policy * q).sum(-1) + margin
        greedy = jax.nn.one_hot(q.argmax(-1), mdp.num_actions, dtype=policy.dtype)
        return jnp.where(gains[:, None], greedy, policy), gains.any(), rounds + 1

    def goes_on(carry: tuple[Array, Array, Array]) -> Array:
        # Rounding can still make equally good policies take turns.
        return carry[1] & (carry[2] < 100 + mdp.num_states * mdp.num_actions)

    first = uniform_policy(mdp), jnp.array(True), jnp.array(0)
    return jax.lax.while_loop(goes_on, improve, first)[0]
