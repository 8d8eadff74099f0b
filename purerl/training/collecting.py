"""The first half of an iteration: acting in the environments."""

import jax
import jax.numpy as jnp
from jax import Array

from purerl.agents import Agent, Algorithm
from purerl.base.devices import device_index, mean_over_devices
from purerl.base.metrics import Means
from purerl.base.pytrees import Tree, scan_over_time, strongly_typed
from purerl.envs import Env, EnvLike
from purerl.envs.parallel import side_by_side
from purerl.envs.starts import restart, starts_for, without_resets
from purerl.experience import Batch
from purerl.training.acting import Actor
from purerl.training.episodes import LiveEpisodes, report_episodes, score_episodes, start_episodes
from purerl.training.state import State, iteration_keys, on_a_state, parts_at
from purerl.updates import Context


@on_a_state
def collect(
    state: State, agent: Agent, env: EnvLike, iteration: int | Array
) -> tuple[State, Batch, Means]:
    """Take one rollout with the state's weights. It is a pure function.

    Args:
        state: That of `init`, or of the last `update`.
        agent, env: As in `train`.
        iteration: How many iterations have been done. Keys and schedules follow from it.

    Returns:
        The state with its environments moved on, the [time, env] steps, and the means of the
        episodes that ended in them, such as "episode_return".
    """
    parts, context = parts_at(iteration, state, agent, env)
    key, _ = iteration_keys(state, parts, context.clock.iteration)
    return counted_in(state, env, *roll_out(key, state, parts, env, context))


def counted_in(
    state: State, env: Env, episodes: LiveEpisodes, steps: Batch, tallies: Tree
) -> tuple[State, Batch, Means]:
    """What `collect` returns, from what `roll_out` does."""
    episodes, reported = report_episodes(episodes, steps, tallies, env.report)
    episodes, scores = score_episodes(episodes, steps)
    metrics = mean_over_devices(Means.of(scores, reported))
    return strongly_typed(state.replace(episodes=episodes)), steps, metrics


def roll_out(
    key: Array, state: State, parts: Algorithm, env: Env, context: Context
) -> tuple[LiveEpisodes, Batch, Tree]:
    """The episodes after a rollout, its steps, and each step's tally for the env's report."""
    experience, clock, episodes = parts.experience, context.clock, state.episodes
    length, count = experience.rollout_length(env.task), len(episodes.length)
    envs = side_by_side(env, device_index() * count + jnp.arange(count), clock.progress)
    actor = Actor(state.params, parts, context, task := envs.env.task)
    keys = jax.random.split(key, 2 + length * count)
    if experience.restarts:
        episodes = start_episodes(jax.random.split(keys[1], count), parts, envs, actor.first_memory)
    envs, step_keys = without_resets(envs), keys[2:].reshape(length, count)
    starts = starts_for(envs.env, step_keys)
    randomness = (actor.noise.draw(keys[0], (length, count)), envs.draw(step_keys))

    def step(carry: tuple[LiveEpisodes, Tree], drawn: tuple[Array, Tree]) -> tuple[Tree, Tree]:
        episodes, starts = carry
        episodes, choice = actor.choose(episodes, drawn[0])
        action = jax.vmap(task.actions.to_env)(choice["action"])
        outcome, starts = restart(envs.env, envs.step(drawn[1], episodes.state, action), starts)
        taken = actor.steps(episodes.obs, choice, outcome)
        episodes = actor.see(episodes, outcome.obs, taken.ended).replace(state=outcome.state)
        return (episodes, starts), (taken, outcome.tally)

    (episodes, _), (steps, tallies) = scan_over_time(step, (episodes, starts), randomness)
    once = env.simulator.truncates_only_at_limit and length <= (task.max_steps or 0)
    return episodes, experience.counted(steps.replace(truncates_once=once)), tallies
