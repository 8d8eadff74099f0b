"""All that training carries from one iteration to the next."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from purerl.agents import Agent, Algorithm
from purerl.base.devices import device_count, key_for_device
from purerl.base.pytrees import Replaceable, Tree, is_traced, pytree, static
from purerl.base.rules import MAX_INT32, Count
from purerl.envs import Env, make_env
from purerl.errors import UsageError, brief
from purerl.experience import Budget, Clock
from purerl.own_code import up_to_date
from purerl.training import divergence
from purerl.training.episodes import LiveEpisodes
from purerl.training.normalizers import ObservationNormalizer, RewardNormalizer, unchanged
from purerl.updates import Context, LearnerState


@pytree
class State(Replaceable):
    """A run between two iterations.

    Keys, schedules and the replay cursor follow from the iteration's number, which is passed
    beside it.
    """

    key: Array
    learning: LearnerState
    experience: Tree  # the replay ring, [rows, envs, width] arrays, if the agent has one
    episodes: LiveEpisodes
    observation_normalizer: ObservationNormalizer | None
    reward_normalizer: RewardNormalizer | None
    fault: Array  # when it diverged, and in what
    budget: Budget = static()
    added: tuple[str, ...] = static(default=())  # the names of the added networks
    stored_info: tuple[str, ...] | None = static(default=None)  # in `experience`, if that stores

    @property
    def params(self) -> dict[str, Tree]:
        return self.learning.params

    @property
    def diverged(self) -> Array:
        return divergence.is_fault(self.fault)

    @property
    def normalize(self) -> Callable[[Tree], Tree]:
        return self.observation_normalizer or unchanged


def plan(agent: Agent, env: Env, steps: int) -> Budget:
    """`steps`, rounded up to whole iterations."""
    _, per_iteration = _sizes(agent, env)
    iterations = -(-Count()("steps", steps) // per_iteration)
    if iterations >= 2**31:
        raise UsageError(
            f"steps={steps} takes {iterations} iterations, and the limit is 2^31 - 1; "
            "raise num_envs or rollout_length"
        )
    return Budget(iterations, per_iteration)


def _sizes(agent: Agent, env: Env) -> tuple[int, int]:
    """The parallel environments, and the steps of an iteration."""
    if not isinstance(agent, Agent):
        raise UsageError(f"expected an agent such as purerl.ppo(), got {brief(agent)}")
    parts = agent.algorithm
    return parts.shared.num_envs, parts.shared.num_envs * parts.experience.rollout_length(env.task)


def as_key(key: Any) -> Array:
    """A typed key, also from an old-style one."""
    dtype = getattr(key, "dtype", None)
    if dtype == jnp.uint32 and key.ndim == 1:
        return jax.random.wrap_key_data(key)
    if dtype is None or not jnp.issubdtype(dtype, jax.dtypes.prng_key) or key.shape:
        raise UsageError(f"expected one key, such as jax.random.key(0), got {brief(key)}")
    return key


def parts_at(iteration: Any, state: State, agent: Agent, env: Env) -> tuple[Algorithm, Context]:
    """The agent's parts in one iteration, with each schedule's value and the normaliser."""
    clock = iteration
    if not isinstance(clock, Clock):
        clock = Clock(jnp.asarray(iteration, jnp.int32), state.budget)
    parts = agent.at_progress(clock.progress).algorithm
    return parts, parts.context(env.task, state.normalize, clock)


def iteration_keys(state: State, parts: Algorithm, iteration: Array) -> tuple[Array, Array]:
    """The rollout's key, and three for each update."""
    key = key_for_device(jax.random.fold_in(state.key, iteration))
    keys = jax.random.split(key, 1 + 3 * parts.experience.updates_per_iteration)
    return keys[0], keys[1:].reshape(-1, 3)


def on_a_state[T](function: Callable[..., T]) -> Callable[..., T]:
    """Compile `function(state, agent, env, ..., iteration)`, and check a user's arguments."""
    compiled, signature = up_to_date(jax.jit(function)), inspect.signature(function)

    @functools.wraps(function)
    def checked(*args: Any, **kwargs: Any) -> T:
        state, agent, env, *others, iteration = signature.bind(*args, **kwargs).args
        check_state(state, agent, env := make_env(env))
        return compiled(state, agent, env, *others, as_iteration("iteration", iteration))

    return checked


def check_state(state: State, agent: Agent, env: Env) -> None:
    if not isinstance(state, State):
        raise UsageError(f"expected a state, such as run.state or that of init, got {brief(state)}")
    ours = _sizes(agent, env)
    # A run that is split over devices has a share of its environments on each.
    theirs = (state.episodes.length.shape[-1] * device_count(), state.budget.steps_per_iteration)
    if ours != theirs:
        raise UsageError(
            f"the state was made for (num_envs, steps per iteration) = {theirs}, "
            f"but this agent has {ours}"
        )


def as_iteration(name: str, value: Any) -> Any:
    if is_traced(value) or isinstance(value, Clock):  # the loop passes a whole clock
        return value
    return np.int32(Count(0, MAX_INT32)(name, value))
