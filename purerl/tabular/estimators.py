"""The bias and variance of an agent's own gradient estimator."""

from functools import partial
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from purerl.agents import Agent
from purerl.base.pytrees import merge_axes
from purerl.base.rules import Count, Flag
from purerl.envs import Env, make_env
from purerl.errors import UsageError, brief, resolve
from purerl.networks.outputs import Outputs
from purerl.own_code import up_to_date
from purerl.tabular.exact import action_values, policy_gradient, state_values
from purerl.tabular.mdp import MDP, Table
from purerl.tabular.tables import as_env, as_table, as_weights, with_tables
from purerl.tabular.visits import batch_visits
from purerl.training import init
from purerl.training.examples import fresh_batch
from purerl.training.normalizers import unchanged
from purerl.training.state import as_key, parts_at

# Tables for networks, and nothing that rescales a gradient or alters the policy that acts.
_PLAIN_SETTINGS = {
    "hidden_sizes": (),
    "torso": None,
    "shared_torso": False,
    "compute_dtype": "float32",
    "normalize_observations": False,
    "normalize_rewards": False,
    "normalize_advantages": False,
    "value_weight": 1.0,
    "noise_correlation": None,
    "warmup_steps": 0,
}
_STEPS_AT_ONCE = 2**17  # bounds the memory, however many samples there are


class Estimate(NamedTuple):
    """Sampled gradients beside the exact one. Each field has the shape of the table."""

    exact: Array
    mean: Array
    bias: Array  # mean - exact
    variance: Array  # of one batch's gradient
    standard_error: Array  # of the mean, and so of the bias
    samples: Array  # with a first axis of samples

    @classmethod
    def of(cls, samples: Array, exact: Array) -> Self:
        mean, variance = samples.mean(0), samples.var(0, ddof=1)
        return cls(exact, mean, mean - exact, variance, jnp.sqrt(variance / len(samples)), samples)


class Estimates(NamedTuple):
    """What `bias_and_variance` found."""

    actor: Estimate
    critic: Estimate | None
    state_weights: Array  # those of the actor's exact gradient
    steps: Array  # the mean number of steps in a batch


def bias_and_variance(
    key: Array,
    agent: Agent,
    mdp: MDP,
    logits: Table | None = None,
    critic: str | Table = "exact",
    *,
    samples: int = 1000,
    discounted: bool = False,
    max_steps_in_episode: int = 1000,
) -> Estimates:
    """Sample gradients through an agent's own rollout, advantages and losses, and compare them.

    One sample is minus the gradient of the loss on the whole batch of a first update. The actor's
    exact gradient is `policy_gradient(mdp, logits, w)`, where w(s) is the share of a batch's steps
    that leave s. The critic's is w(s) (true value - table). True values have no time limit.

    The agent gets the MDP's gamma and tables for networks. It loses its normalisers, its
    "entropy" term and correlated noise, and its `value_weight` is 1.

    Args:
        key: A random key.
        agent: A policy-gradient agent, with any losses and advantage estimator.
        mdp: The task.
        logits: The policy, [observation, action]; by default uniform.
        critic: "exact", "zero" or a table: [observation], or for `qac` [observation, action].
        samples: How many independent batches to draw.
        discounted: Count an episode's step t as gamma^t in the actor's w, as the gradient of
            `start_value` does. Most estimators drop that factor.
        max_steps_in_episode: The time limit.
    """
    if not isinstance(agent, Agent) or agent.algorithm.advantage is None:
        raise UsageError(
            f"expected a policy-gradient agent such as purerl.a2c(), got {brief(agent)}"
        )
    if not isinstance(mdp, MDP):
        raise UsageError(f"expected an MDP such as tabular.short_corridor(), got {brief(mdp)}")
    key, samples = as_key(key), Count(2)("samples", samples)
    discount = mdp.gamma ** Flag()("discounted", discounted)
    shape = (mdp.num_observations, mdp.num_actions)
    logits = as_table("logits", jnp.zeros(shape) if logits is None else logits, shape)
    plain = {name: value for name, value in _PLAIN_SETTINGS.items() if name in agent.settings}
    agent = agent.replace(**plain)
    if "entropy" in agent.losses:
        agent = agent.with_losses(entropy=None)

    task = make_env(as_env(mdp, max_steps_in_episode)).task
    network = agent.algorithm.fitted_model(task, unchanged).critic
    of_actions = network is not None and network.head.values_each_action
    # Solved outside the compiled program, where values that do not exist can raise.
    values = (action_values if of_actions else state_values)(mdp, jax.nn.softmax(logits))
    critic_shape, exact = (mdp.num_observations, *values.shape[1:]), False
    if isinstance(critic, str):
        exact = resolve("critic", critic, ("exact", "zero")) == "exact"
        critic = jnp.zeros(critic_shape)
    elif network is None:
        raise UsageError(f"{agent!r} has no critic to give a table to")
    tables = {"actor": logits, "critic": as_table("critic", critic, critic_shape)}
    with jax.default_matmul_precision("highest"):
        return _compare(key, agent, mdp, tables, values, exact, discount, samples, task.max_steps)


@up_to_date
@partial(jax.jit, static_argnames=("samples", "limit"))
def _compare(
    key: Array,
    agent: Agent,
    mdp: MDP,
    tables: dict[str, Array],
    values: Array,
    exact_critic: bool,
    discount: Array,
    samples: int,
    limit: int,
) -> Estimates:
    agent = agent.replace(gamma=mdp.gamma)
    env = make_env(as_env(mdp, limit))  # made in here, so that MDPs of one size share a program
    state = with_tables(init(key, agent, env, 1), agent, env, actor=tables["actor"])
    parts, context = parts_at(0, state, agent, env)
    out = Outputs(context.model, state.params, jnp.arange(mdp.num_observations))
    behavior = parts.exploration.behavior(out, context.clock).probs  # type: ignore[union-attr]
    visits = batch_visits(mdp, behavior, parts.experience, state, limit)

    def by_observation(x: Array) -> Array:
        return jax.ops.segment_sum(x, mdp.observations, mdp.num_observations)

    share = visits.sum(0)
    if values.ndim == 2:
        share = share[:, None] * behavior[mdp.observations]
    # States that look alike get their mean value. One that no batch holds is still bootstrapped.
    counts = (share.T + 1e-12 * ~mdp.terminal).T
    best = by_observation(counts * values) / by_observation(counts).clip(1e-30)
    tables = {**tables, "critic": jnp.where(exact_critic, best, tables["critic"])}
    tables = {group: tables[group] for group in context.model.without_added(state.params)}

    at_once = min(samples, max(_STEPS_AT_ONCE // state.budget.steps_per_iteration, 1))
    keys = jax.random.split(key, (-(-samples // at_once), at_once))
    drawn = jax.lax.map(jax.vmap(lambda key: _sample(key, agent, env, tables)), keys)
    gradients, steps = jax.tree.map(lambda x: x[:samples], merge_axes(drawn))

    weights = discount ** jnp.arange(limit) @ visits
    actor = Estimate.of(gradients["actor"], policy_gradient(mdp, tables["actor"], weights))
    critic = None
    if "critic" in tables:
        errors = values - tables["critic"][mdp.observations]
        critic = Estimate.of(gradients["critic"], by_observation(share * errors))
    return Estimates(actor, critic, weights, steps.mean())


def _sample(
    key: Array, agent: Agent, env: Env, tables: dict[str, Array]
) -> tuple[dict[str, Array], Array]:
    """The direction in which one batch moves each table, and the batch's number of steps."""
    init_key, batch_key = jax.random.split(key)
    state = with_tables(init(init_key, agent, env, 1), agent, env, **tables)
    batch, (_, context) = fresh_batch(batch_key, state, agent, env), parts_at(0, state, agent, env)

    def gain(table: Array, group: str) -> Array:
        weights = as_weights(group, table, like=state.params[group])
        return -context.loss({**state.params, group: weights}, batch, group)[0]

    steps = jnp.asarray(len(batch.reward) if batch.weight is None else batch.weight.sum(), float)
    return {group: jax.grad(gain)(table, group) for group, table in tables.items()}, steps
