"""Real inputs for a loss term, to try it by hand."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from purerl.agents import Agent
from purerl.envs import Env, EnvLike, make_env
from purerl.experience import Batch, Clock
from purerl.loop.iteration import gather, next_batch
from purerl.loop.state import State, as_key, init
from purerl.networks.model import Outputs
from purerl.own_code import edition
from purerl.updates import Context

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
        return context_at(0, state, agent, env).term_inputs(state.params, batch)


def context_at(iteration: int | Array, state: State, agent: Agent, env: Env) -> Context:
    return agent.context(env.task, state.normalize, Clock(jnp.int32(iteration), state.budget))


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

    def roll_out(iteration: Array, state: State) -> tuple[State, Batch]:
        context = context_at(iteration, state, agent, env)
        return gather(keys[iteration], state, agent, env, context)

    last = jnp.int32(iterations - 1)
    if iterations > 1:
        state = jax.lax.fori_loop(0, iterations - 1, lambda i, state: roll_out(i, state)[0], state)
    state, steps = roll_out(last, state)
    return next_batch(
        jax.random.split(keys[-1]), state, steps, agent, context_at(last, state, agent, env)
    )
