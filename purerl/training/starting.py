"""The state before the first iteration."""

import jax
import jax.numpy as jnp
from jax import Array

from purerl._speed import Program
from purerl.agents import Agent
from purerl.base.pytrees import Tree, strongly_typed
from purerl.envs import Env, EnvLike, make_env
from purerl.envs.parallel import Parallel, side_by_side, variants
from purerl.errors import UsageError
from purerl.experience import Budget, Clock
from purerl.training import divergence, memory
from purerl.training.episodes import start_episodes
from purerl.training.normalizers import ObservationNormalizer, RewardNormalizer, unchanged
from purerl.training.rehearsal import added_weights, example_step, info_to_store
from purerl.training.state import State, as_key, parts_at, plan
from purerl.updates import LearnerState

_LEARNER_STREAM = 2**31 - 1  # no iteration has this number


def init(key: Array, agent: Agent, env: EnvLike, steps: int) -> State:
    """The state before the first iteration of a run of `steps` environment steps."""
    env = make_env(env)
    arguments = (as_key(key), agent, env, plan(agent, env, steps))
    memory.check_fit(agent, initial_state.eval_shape(*arguments))
    return initial_state(*arguments)


def build_state(key: Array, agent: Agent, env: Env, budget: Budget, starts: Tree = None) -> State:
    """`starts` are those of environments that the host has reset."""
    key, model_key, env_key = jax.random.split(key, 3)
    clock = Clock(jnp.int32(budget.first), budget)
    parts = agent.at_progress(clock.progress).algorithm
    model, shared = parts.fitted_model(env.task, unchanged), parts.shared
    for name, count in variants(env).items():
        if shared.num_envs % count:
            raise UsageError(
                f"{name} has {count} values, which do not divide among num_envs={shared.num_envs}"
            )
    envs = side_by_side(env, jnp.arange(shared.num_envs), clock.progress)
    envs = envs if starts is None else Parallel(env, starts)
    keys = jax.random.split(env_key, shared.num_envs)
    episodes = start_episodes(keys, parts, envs, model.initial_memory())

    seen, observation_normalizer = env.task.observations, None
    if shared.normalize_observations:
        features = seen.features(episodes.obs)
        observation_normalizer = ObservationNormalizer.start(seen.statistics_like(), features)
    state = State(
        key=key,
        learning=LearnerState({}, {}),
        experience=(),
        episodes=episodes,
        observation_normalizer=observation_normalizer,
        reward_normalizer=RewardNormalizer.start() if shared.normalize_rewards else None,
        fault=divergence.no_fault(),
        budget=budget,
        added=tuple(sorted(model.added)),
    )
    state = with_weights(state, params := model.init(model_key), agent, env)
    if model.added:
        added = added_weights(model_key, state, agent, env)
        state = with_weights(state, params | added, agent, env)

    if not jax.tree.leaves(
        jax.eval_shape(lambda: parts.experience.init(example_step(parts, env, {}), budget))
    ):
        return state
    info = info_to_store(state, agent, env)
    store = parts.experience.init(example_step(parts, env, info, axes=0), budget)
    return state.replace(experience=strongly_typed(store), stored_info=tuple(info))


def with_weights(state: State, params: dict[str, Tree], agent: Agent, env: Env) -> State:
    """With the learner and its optimisers started on these weights."""
    parts, context = parts_at(state.budget.first, state, agent, env)
    key = jax.random.fold_in(state.key, _LEARNER_STREAM)
    return strongly_typed(
        state.replace(learning=parts.learner.init(params, context.replace(key=key)))
    )


initial_state = Program(build_state, static_argnames="budget")
