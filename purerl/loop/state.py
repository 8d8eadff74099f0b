"""All that training carries from one iteration to the next."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from purerl.agents import Agent
from purerl.agents.rules import Count
from purerl.compiling import Program
from purerl.envs import Env, EnvLike, make_env
from purerl.errors import UsageError, brief
from purerl.experience import Batch, Budget, Clock
from purerl.loop import divergence, memory
from purerl.loop.normalizers import ObservationNormalizer, RewardNormalizer, unchanged
from purerl.loop.rollout import LiveEpisodes, start_episodes
from purerl.metrics import Mean
from purerl.pytrees import Replaceable, Tree, pytree, static, strongly_typed
from purerl.updates import Learning


@pytree
class State(Replaceable):
    """A run between two iterations. Keys, schedules and the replay cursor follow from the
    iteration's number, which is passed beside it."""

    key: Array
    learning: Learning
    experience: Tree  # the replay ring, [rows, envs, width] arrays, if the agent has one
    episodes: LiveEpisodes
    observation_normalizer: ObservationNormalizer | None
    reward_normalizer: RewardNormalizer | None
    fault: Array  # when it diverged, and in what
    budget: Budget = static()

    @property
    def params(self) -> dict[str, Tree]:
        return self.learning.params

    @property
    def diverged(self) -> Array:
        return divergence.is_fault(self.fault)

    @property
    def normalize(self) -> Callable[[Tree], Tree]:
        return self.observation_normalizer or unchanged

    def watched(self, iteration: Array, steps: Batch, metrics: Mapping[str, Mean]) -> Self:
        """With a note of anything in this iteration that is not finite, if it is the first."""
        return self.replace(fault=divergence.watch(self.fault, iteration, steps, metrics))


def init(key: Array, agent: Agent, env: EnvLike, steps: int) -> State:
    """The state before the first iteration of a run of `steps` environment steps."""
    env = make_env(env)
    arguments = (as_key(key), agent, env, plan(agent, env, steps))
    memory.check_fit(agent, initial_state.eval_shape(*arguments))
    return initial_state(*arguments)


def plan(agent: Agent, env: Env, steps: int) -> Budget:
    """`steps`, rounded up to whole iterations."""
    if not isinstance(agent, Agent):
        raise UsageError(f"expected an agent such as purerl.ppo(), got {brief(agent)}")
    per_iteration = agent.shared.num_envs * agent.algorithm.experience.rollout_length(env.task)
    iterations = -(-Count()("steps", steps) // per_iteration)
    if iterations >= 2**31:
        raise UsageError(
            f"steps={steps} takes {iterations} iterations, and the limit is 2^31 - 1; "
            "raise num_envs or rollout_length"
        )
    return Budget(iterations, per_iteration)


def as_key(key: Any) -> Array:
    """A typed key, also from an old-style one."""
    dtype = getattr(key, "dtype", None)
    if dtype == jnp.uint32 and key.ndim == 1:
        return jax.random.wrap_key_data(key)
    if dtype is None or not jnp.issubdtype(dtype, jax.dtypes.prng_key) or key.shape:
        raise UsageError(f"expected one key, such as jax.random.key(0), got {brief(key)}")
    return key


def build_state(key: Array, agent: Agent, env: Env, budget: Budget) -> State:
    key, model_key, env_key = jax.random.split(key, 3)
    parts, shared, task = agent.algorithm, agent.shared, env.task
    context = agent.context(task, unchanged, Clock(jnp.zeros((), jnp.int32), budget))
    learning = parts.learner.init(context.model.init(model_key), context)
    episodes = start_episodes(env_key, agent, env, context.model.initial_memory(), shared.num_envs)

    obs, zero, no = (
        task.observations.narrow(task.observations.example()),
        jnp.float32(0),
        jnp.array(False),
    )
    log_prob = zero if parts.exploration.keeps_log_prob else None
    step = Batch(obs, task.actions.example(), zero, no, no, obs, log_prob=log_prob)

    observation_normalizer = None
    if shared.normalize_observations:
        observation_normalizer = ObservationNormalizer.start(
            task.observations.statistics_like(), task.observations.features(episodes.obs)
        )
    reward_normalizer = RewardNormalizer.start() if shared.normalize_rewards else None
    experience = parts.experience.init(step, budget)
    return strongly_typed(
        State(
            key,
            learning,
            experience,
            episodes,
            observation_normalizer,
            reward_normalizer,
            divergence.no_fault(),
            budget,
        )
    )


initial_state = Program(build_state, static_argnames="budget")
