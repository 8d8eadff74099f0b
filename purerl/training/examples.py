"""Real inputs for a loss term, to try it by hand."""

from functools import partial
from typing import Any

import jax
from jax import Array

from purerl.agents import Agent
from purerl.envs import Env, EnvLike, make_env
from purerl.experience import Batch
from purerl.networks.added import FirstCalls
from purerl.networks.outputs import Outputs
from purerl.own_code import edition
from purerl.training.batches import next_batch, take_in
from purerl.training.collecting import roll_out
from purerl.training.starting import init
from purerl.training.state import State, as_key, parts_at

_STEPS = 1_000_000  # any budget will do that no warm-up outlasts


def example_batch(
    key: Array, agent: Agent, env: EnvLike, state: State | None = None
) -> tuple[Outputs, Batch]:
    """An `out` and a `batch`, just as the agent's loss terms get them.

    They come from new weights, or from those of `state`, such as `run.state`. The batch is
    that of a whole update, before it is split into minibatches. Agents that warm up with
    random actions take those here too.
    """
    env = make_env(env)
    init_key, key = jax.random.split(as_key(key))
    state = init(init_key, agent, env, _STEPS) if state is None else state
    with edition((state, agent, env)):
        batch = fresh_batch(key, state, agent, env)
        _, context = parts_at(0, state, agent, env)
        # A term that is only being tried may be the first to call an added network.
        model = context.model.replace(first_calls=FirstCalls(init_key))
        return context.replace(model=model).term_inputs(state.params, batch)


@partial(jax.jit, static_argnames="iterations")
def fresh_batch(
    key: Array, state: State, agent: Agent, env: Env, iterations: int | None = None
) -> Batch:
    """The batch of an update after `iterations` rollouts, in which the weights stand still.

    By default there are just enough rollouts to fill one batch.
    """
    if iterations is None:
        iterations = agent.algorithm.experience.iterations_per_batch(agent.shared.num_envs)
    keys = jax.random.split(key, iterations + 1)

    def take_steps(iteration: Any, state: State) -> tuple[State, Batch]:
        parts, context = parts_at(iteration, state, agent, env)
        episodes, steps, _ = roll_out(keys[iteration], state, parts, env, context)
        return take_in(state.replace(episodes=episodes), steps, parts, context)[0], steps

    last = iterations - 1
    if last:
        state = jax.lax.fori_loop(0, last, lambda i, state: take_steps(i, state)[0], state)
    state, steps = take_steps(last, state)
    return next_batch(jax.random.split(keys[-1]), state, steps, *parts_at(last, state, agent, env))
