"""Stepping the environments: one rollout, and the episodes that end in it."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from purerl.agents import Agent
from purerl.agents.exploration import Noise
from purerl.backends import by_backend
from purerl.cpu_hints import unfused
from purerl.envs import Env
from purerl.experience import Batch
from purerl.loop.env_steps import draw_steps
from purerl.metrics import Mean
from purerl.networks.model import Outputs
from purerl.pytrees import Replaceable, Tree, pack, pytree, repeat, select
from purerl.updates import Context


@pytree
class LiveEpisodes(Replaceable):
    """The episode under way in each environment. Every array has one row per env."""

    obs: Tree
    state: Tree
    memory: Tree
    noise: Tree
    total_reward: Array
    discounted_reward: Array
    length: Array


def start_episodes(key: Array, agent: Agent, env: Env, memory: Tree, count: int) -> LiveEpisodes:
    obs, state = jax.vmap(env.reset)(jax.random.split(key, count))
    noise = Noise(env.task.actions, agent.shared.noise_correlation).start()
    memory, noise = repeat((memory, noise), count)
    zeros = jnp.zeros(count, jnp.float32)
    obs = env.task.observations.narrow(obs)
    return LiveEpisodes(obs, state, memory, noise, zeros, zeros, jnp.zeros(count, jnp.int32))


def collect(
    key: Array, episodes: LiveEpisodes, params: Tree, agent: Agent, env: Env, context: Context
) -> tuple[LiveEpisodes, Batch]:
    """The [time, env] steps of one iteration, and the episodes after them."""
    parts, task, clock = agent.algorithm, env.task, context.clock
    length, num_envs = parts.experience.rollout_length(task), len(episodes.length)
    noise = Noise(task.actions, agent.shared.noise_correlation)
    keys = jax.random.split(key, 2 + length * num_envs)
    noise_key, restart_key, env_keys = keys[0], keys[1], keys[2:].reshape(length, num_envs)
    first_memory = context.model.initial_memory()
    if parts.experience.restarts:
        episodes = start_episodes(restart_key, agent, env, first_memory, num_envs)
    # All that needs only a key is drawn for the whole rollout at once, outside its loop.
    env_draws, step_env = draw_steps(env, env_keys, episodes.state)
    warming_up = parts.experience.warming_up(clock)

    def step(episodes: LiveEpisodes, drawn: tuple[Array, Tree]) -> tuple[LiveEpisodes, Batch]:
        out = Outputs(context.model, params, episodes.obs, episodes.memory)
        action_noise, last_noise = noise.next(episodes.noise, drawn[0])
        action, log_prob = parts.exploration.choose(out, action_noise, clock, warming_up)
        outcome = jax.vmap(step_env)(
            drawn[1], episodes.state, jax.vmap(task.actions.to_env)(action)
        )
        obs, final_obs = map(task.observations.narrow, (outcome.obs, outcome.final_obs))
        taken = Batch(
            episodes.obs,
            action,
            outcome.reward,
            outcome.terminated,
            outcome.truncated,
            jax.tree.map(_made_once, final_obs),
            episodes.memory,
            log_prob,
            **{name: getattr(out, name) for name in parts.experience.keep},
        )
        start = repeat((first_memory, noise.start()), num_envs)
        memory, last_noise = select(taken.ended, start, (out.next_memory, last_noise))
        return episodes.replace(
            obs=obs, state=outcome.state, memory=memory, noise=last_noise
        ), taken

    episodes, steps = _scan(step, episodes, (noise.draw(noise_key, (length, num_envs)), env_draws))
    once = env.simulator.truncates_only_at_limit and length <= (task.max_steps or 0)
    return episodes, parts.experience.counted(steps.replace(truncates_once=once))


def _made_once(obs: Array) -> Array:
    """Otherwise each column of a wider vector can be a kernel, and all of them ready at once."""
    return unfused(obs) if obs.ndim == 2 and obs.shape[1] > 4 else obs


def _scan(
    step: Callable[[LiveEpisodes, Tree], tuple[LiveEpisodes, Batch]],
    episodes: LiveEpisodes,
    drawn: Tree,
) -> tuple[LiveEpisodes, Batch]:
    if len(jax.tree.leaves(drawn)[0]) == 1:
        episodes, taken = step(episodes, jax.tree.map(lambda x: x[0], drawn))
        return episodes, repeat(taken, 1)
    unpacks = []

    @jax.jit  # traced once for both backends
    def packed_step(episodes: LiveEpisodes, drawn: Tree) -> tuple[LiveEpisodes, list[Array]]:
        episodes, taken = step(episodes, drawn)
        rows, unpack = pack(taken, axes=1)
        unpacks.append(unpack)
        return episodes, rows

    scan = partial(jax.lax.scan, packed_step)
    episodes, rows = by_backend(episodes, drawn, cpu=scan, accelerator=partial(scan, unroll=8))
    return episodes, unpacks[-1](rows)


def score_episodes(episodes: LiveEpisodes, steps: Batch) -> tuple[LiveEpisodes, dict[str, Mean]]:
    """Add up the episodes that ended in these steps, and carry on the tally of the others."""
    ended = steps.ended if steps.weight is None else steps.ended & (steps.weight > 0)
    time = jnp.arange(1, len(ended) + 1, dtype=jnp.int32)[:, None]
    # All steps up to an env's last ending belong to finished episodes.
    finished_steps = jnp.where(ended, time, 0).max(0)
    finished_reward = jnp.where(time <= finished_steps, steps.reward, 0.0).sum(0)
    open_reward = jnp.where(time > finished_steps, steps.reward, 0.0).sum(0)
    some = finished_steps > 0
    per_env = [
        jnp.where(some, episodes.total_reward + finished_reward, 0.0),
        jnp.where(some, episodes.length + finished_steps, 0),
        ended.sum(0),
    ]
    total_reward, total_length, count = jnp.stack(per_env, dtype=jnp.float32).sum(1)
    episodes = episodes.replace(
        total_reward=jnp.where(some, 0.0, episodes.total_reward) + open_reward,
        length=jnp.where(some, 0, episodes.length) + len(ended) - finished_steps,
    )
    return episodes, {
        "episode_return": Mean(total_reward, count),
        "episode_length": Mean(total_length, count),
    }
