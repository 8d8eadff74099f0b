"""An iteration on environments that the host steps: `prepare`, `act` for each step, and `learn`.

These are pure functions of the host's data. The environment that they take is a `stand_in`.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from purerl.agents import Agent
from purerl.base.metrics import Means
from purerl.base.pytrees import Tree, repeat
from purerl.envs import Env
from purerl.envs.hosted import Played, outcomes
from purerl.envs.parallel import Parallel
from purerl.experience import Clock, Replay
from purerl.experience.replay import is_ring
from purerl.training.acting import Actor, Choice
from purerl.training.collecting import counted_in
from purerl.training.episodes import start_episodes
from purerl.training.rehearsal import example_step
from purerl.training.state import State, iteration_keys, parts_at
from purerl.training.updating import update


class Rollout(NamedTuple):
    """The agent's part of a rollout that is under way."""

    time: Array
    drawn: Array  # the noise of all its actions
    remembered: Tree  # the memory and the last noise
    choices: Choice  # [time, env]


def as_starts(env: Env, obs: Tree) -> Played:
    """For each environment, parameters with which a reset gives these observations."""
    return repeat(env.params, len(jax.tree.leaves(obs)[0]))._replace(obs=obs)


def restart(state: State, agent: Agent, env: Env, iteration: Array, obs: Tree) -> State:
    """With new episodes, which begin at `obs`. No stored window runs on into them."""
    parts, context = parts_at(iteration, state, agent, env)
    keys = jax.random.split(state.key, parts.shared.num_envs)
    envs, store = Parallel(env, as_starts(env, obs)), state.experience
    if isinstance(replay := parts.experience, Replay) and replay.window > 1:
        info = {name: env.params.info[name] for name in state.stored_info or ()}
        like = repeat(example_step(parts, env, info, axes=0), 1, 1)

        def cut(x: Tree) -> Tree:
            return replay.cut(x, like, context.clock) if is_ring(x) else x

        store = jax.tree.map(cut, store, is_leaf=is_ring)
    episodes = start_episodes(keys, parts, envs, context.model.initial_memory())
    return state.replace(episodes=episodes, experience=store)


def prepare(state: State, agent: Agent, env: Env, iteration: Array) -> Rollout:
    """A rollout with no steps yet."""
    actor, episodes = _actor(state, agent, env, iteration), state.episodes
    length = actor.parts.experience.rollout_length(env.task)
    key, _ = iteration_keys(state, actor.parts, iteration)
    drawn = actor.noise.draw(key, (length, len(episodes.length)))
    _, choice = jax.eval_shape(actor.choose, episodes, drawn[0])
    choices = jax.tree.map(lambda x: jnp.zeros((length, *x.shape), x.dtype), choice)
    return Rollout(jnp.int32(0), drawn, (episodes.memory, episodes.noise), choices)


def act(
    state: State,
    agent: Agent,
    env: Env,
    iteration: Array,
    rollout: Rollout,
    obs: Tree,
    ended: Array,
) -> tuple[Rollout, Tree]:
    """The next actions, as the environments take them. `ended` is of the step before."""
    actor, time, drawn = _actor(state, agent, env, iteration), rollout.time, rollout.drawn
    episodes, choice = actor.choose(_seen(actor, state, rollout, obs, ended), drawn[time])
    choices = jax.tree.map(lambda rows, x: rows.at[time].set(x), rollout.choices, choice)
    action = jax.vmap(env.task.actions.to_env)(choice["action"])
    return Rollout(time + 1, drawn, (episodes.memory, episodes.noise), choices), action


def learn(
    rollout: Rollout, obs: Tree, played: Played, state: State, agent: Agent, env: Env, clock: Clock
) -> tuple[State, Means]:
    """The rest of the iteration. `obs` has those that were acted on, and then the next."""
    actor, outcome = _actor(state, agent, env, clock), outcomes(env, played, axes=2)
    before, last = (jax.tree.map(lambda x, at=at: x[at], obs) for at in (slice(-1), -1))
    steps = actor.parts.experience.counted(actor.steps(before, rollout.choices, outcome))
    episodes = _seen(actor, state, rollout, last, outcome.ended[-1])
    state, steps, episode_metrics = counted_in(state, env, episodes, steps, outcome.tally)
    state, update_metrics = update(state, agent, env, steps, clock)
    return state, Means.of(episode_metrics, update_metrics)


def _actor(state: State, agent: Agent, env: Env, iteration: Array | Clock) -> Actor:
    return Actor(state.params, *parts_at(iteration, state, agent, env), env.task)


def _seen(actor: Actor, state: State, rollout: Rollout, obs: Tree, ended: Array) -> Tree:
    memory, noise = rollout.remembered
    return actor.see(state.episodes.replace(memory=memory, noise=noise), obs, ended)
