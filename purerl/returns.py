"""Returns, advantages and other targets, as plain functions on arrays.

Time is the first axis, and any further axes are independent. Step t holds its `reward`, the
`value` of the state it left and the `next_value` of the state it reached, which at an episode's
end is the state before the reset. `terminated` removes the bootstrap. Both it and `truncated`
stop anything later from flowing back.
"""

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from purerl.base.rules import Count
from purerl.base.swaps import swappable


def discounted_returns(reward: Array, ended: Array, gamma: ArrayLike) -> Array:
    """G_t = r_t + gamma G_{t+1}, to the end of the episode or of the data, with no bootstrap.

    Sutton and Barto (2018), Reinforcement Learning: An Introduction, equation 3.9.
    """
    reward, ended = _same_shape(reward, ended)
    return _accumulate_backwards(reward, gamma, ended)


def td_errors(
    reward: Array,
    value: Array,
    next_value: Array,
    terminated: Array,
    gamma: ArrayLike,
    stop_target_gradients: bool = True,
) -> Array:
    """delta_t = r_t + gamma V(s_{t+1}) - V(s_t), where a terminal state is worth 0.

    Only V(s_t) gets a gradient, unless `stop_target_gradients` is off for meta-gradients.
    Sutton (1988), Learning to Predict by the Methods of Temporal Differences.
    """
    reward, value, next_value, terminated = _same_shape(reward, value, next_value, terminated)
    target = reward + gamma * jnp.where(terminated, 0.0, next_value)
    return (jax.lax.stop_gradient(target) if stop_target_gradients else target) - value


def n_step_returns(
    reward: Array, next_value: Array, terminated: Array, truncated: Array, gamma: ArrayLike, n: int
) -> Array:
    """G_t = r_t + ... + gamma^(n-1) r_{t+n-1} + gamma^n V(s_{t+n}).

    The return is shorter where the episode or the data ends first.
    Sutton and Barto (2018), equation 7.1.
    """
    n = Count()("n", n)
    if n >= len(reward):
        return lambda_returns(reward, next_value, terminated, truncated, gamma, 1.0)
    reward, next_value, terminated, truncated = _same_shape(
        reward, next_value, terminated, truncated
    )
    one_step = reward + gamma * jnp.where(terminated, 0.0, next_value)
    stops = _stops(terminated, truncated)

    def lengthen(_: int, returns: Array) -> Array:
        return jnp.where(stops, one_step, reward + gamma * _following(returns))

    return jax.lax.fori_loop(1, n, lengthen, one_step)


def lambda_returns(
    reward: Array,
    next_value: Array,
    terminated: Array,
    truncated: Array,
    gamma: ArrayLike,
    gae_lambda: ArrayLike,
) -> Array:
    """G_t = r_t + gamma ((1 - lambda) V(s_{t+1}) + lambda G_{t+1}).

    Sutton and Barto (2018), equation 12.18.
    """
    reward, next_value, terminated, truncated = _same_shape(
        reward, next_value, terminated, truncated
    )
    stops = _stops(terminated, truncated)
    bootstrap = jnp.where(terminated, 0.0, next_value) * jnp.where(stops, 1.0, 1.0 - gae_lambda)
    return _accumulate_backwards(reward + gamma * bootstrap, gamma * gae_lambda, stops)


def gae(
    reward: Array,
    value: Array,
    next_value: Array,
    terminated: Array,
    truncated: Array,
    gamma: ArrayLike = 0.99,
    gae_lambda: ArrayLike = 0.95,
) -> Array:
    """A_t = delta_t + gamma lambda A_{t+1}: generalised advantage estimation.

    Schulman et al. (2016), High-Dimensional Continuous Control Using Generalized Advantage
    Estimation.
    """
    terminated, truncated = _same_shape(terminated, truncated)
    errors = td_errors(reward, value, next_value, terminated, gamma, stop_target_gradients=False)
    return _accumulate_backwards(errors, gamma * gae_lambda, _stops(terminated, truncated))


def importance_ratios(
    log_prob: Array, behavior_log_prob: Array, max_ratio: ArrayLike = jnp.inf
) -> Array:
    """rho = min(max_ratio, pi(a|s) / mu(a|s)), from log-probabilities.

    Precup, Sutton and Singh (2000), Eligibility Traces for Off-Policy Policy Evaluation.
    """
    log_prob, behavior_log_prob = _same_shape(log_prob, behavior_log_prob)
    log_ratio = log_prob - behavior_log_prob
    # Cut before the exponential, whose overflow would make the gradient NaN.
    too_large = log_ratio > jnp.log(max_ratio)
    return jnp.where(too_large, max_ratio, jnp.exp(jnp.where(too_large, 0.0, log_ratio)))


def vtrace(
    reward: Array,
    value: Array,
    next_value: Array,
    terminated: Array,
    truncated: Array,
    ratio: Array,
    gamma: ArrayLike = 0.99,
    gae_lambda: ArrayLike = 1.0,
    max_ratio: ArrayLike = 1.0,
) -> tuple[Array, Array]:
    """Advantages and value targets from another policy's steps.

    With rho_t = min(max_ratio, ratio_t), the target is v_t = V(s_t) + rho_t A_t and the advantage
    A_t = delta_t + gamma lambda (v_{t+1} - V(s_{t+1})), which the policy loss must weight by rho_t.
    An infinite `max_ratio` gives plain per-decision importance sampling.
    Espeholt et al. (2018), IMPALA, with one bound for rho and c.
    """
    value, terminated, truncated, ratio = _same_shape(value, terminated, truncated, ratio)
    rho = jnp.minimum(ratio, max_ratio)
    errors = td_errors(reward, value, next_value, terminated, gamma, stop_target_gradients=False)
    stops = _stops(terminated, truncated)
    next_rho = jnp.where(stops, 0.0, _following(rho))
    advantage = _accumulate_backwards(errors, gamma * gae_lambda * next_rho, stops)
    return advantage, value + rho * advantage


def retrace(
    reward: Array,
    q: Array,
    next_value: Array,
    terminated: Array,
    truncated: Array,
    ratio: Array,
    gamma: ArrayLike = 0.99,
    max_ratio: ArrayLike = 1.0,
) -> Array:
    """G_t = r_t + gamma (V(s_{t+1}) + c_{t+1} (G_{t+1} - Q(s_{t+1}, a_{t+1}))).

    Targets for Q(s_t, a_t) from another policy's steps, with c = min(max_ratio, ratio), `q` the
    value of the action taken and V the target policy's mean of Q. An infinite `max_ratio` gives
    plain importance factors.
    Munos et al. (2016), Safe and Efficient Off-Policy Reinforcement Learning.
    """
    advantage, _ = vtrace(
        reward, q, next_value, terminated, truncated, ratio, gamma, max_ratio=max_ratio
    )
    return q + advantage


def _same_shape(*arrays: Array) -> list[Array]:
    converted = [jnp.asarray(array) for array in arrays]
    chex.assert_equal_shape(converted)
    return converted


def _following(x: Array) -> Array:
    """x_{t+1}, and zero after the last step."""
    return jnp.concatenate([x[1:], jnp.zeros_like(x[:1])])


def _stops(terminated: Array, truncated: Array) -> Array:
    """The steps that have no next step in the same episode."""
    ended = jnp.logical_or(terminated, truncated)
    return jnp.concatenate([ended[:-1], jnp.ones_like(ended[-1:])])


def _accumulate_backwards(term: Array, factor: ArrayLike, stops: Array) -> Array:
    """Solve x_t = term_t + factor_t x_{t+1}, where x_{t+1} counts as 0 at `stops`."""
    term = term.astype(jnp.result_type(term, factor, float))
    if len(term) == 1:
        return term
    factors = jnp.broadcast_to(jnp.asarray(factor, term.dtype), term.shape)
    return _step_backwards(term, factors, stops.astype(bool))


@swappable
def _step_backwards(term: Array, factor: Array, stops: Array) -> Array:
    def step(later: Array, now: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        term, factor, stop = now
        total = term + factor * jnp.where(stop, 0.0, later)
        return total, total

    return jax.lax.scan(step, jnp.zeros_like(term[0]), (term, factor, stops), reverse=True)[1]
