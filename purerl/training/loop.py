"""Many iterations as one compiled program."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from purerl._speed import Program, Rhythm, adam, each_iteration
from purerl.agents import Agent
from purerl.base.metrics import Means
from purerl.base.rules import MAX_INT32, Count
from purerl.envs import Env, EnvLike, make_env
from purerl.experience import Budget, Clock
from purerl.training import divergence, memory
from purerl.training.collecting import collect
from purerl.training.episodes import with_report
from purerl.training.log import BYTES_PER_WINDOW, Log, window_ends
from purerl.training.run import Run
from purerl.training.starting import initial_state
from purerl.training.state import State, as_iteration, as_key, check_state, parts_at, plan
from purerl.training.updating import update


def train(key: Array, agent: Agent, env: EnvLike, steps: int, log_points: int = 100) -> Run:
    """Train an agent from scratch. It is a pure function: jit and vmap it freely.

    Args:
        key: The source of all the run's randomness.
        agent: Such as `ppo()`.
        env: An id, a gymnax environment, or the result of `make_env`.
        steps: The budget of environment steps, which is rounded up to a whole iteration.
        log_points: How many windows, spread evenly over the budget, the metrics are means of.
    """
    env = make_env(env)
    budget, log_points = plan(agent, env, steps), Count()("log_points", log_points)
    state, means = _train(as_key(key), agent, env, budget, log_points)
    return Run(state, means, agent, env, budget.iterations)


@partial(Program, static_argnames=("budget", "log_points"))
def _train(
    key: Array, agent: Agent, env: Env, budget: Budget, log_points: int
) -> tuple[State, dict[str, Array]]:
    state = initial_state(key, agent, env, budget)
    # Memory is checked while tracing, so that a repeated call pays nothing. The state comes first,
    # as an iteration of an absurd size may fail to trace.
    memory.check_fit(agent, state)
    memory.check_fit(agent, state, trace_iteration(state, agent, env).jaxpr)
    memory.check_free(log_points * BYTES_PER_WINDOW, f"log_points={log_points}")
    log = empty_log(state, agent, env, log_points)
    state, log = run_iterations(state, log, agent, env, 0, budget.iterations)
    return state, log.means()


def advance(
    state: State, agent: Agent, env: EnvLike, start: int | Array, iterations: int
) -> tuple[State, dict[str, Array]]:
    """Run `iterations` more iterations, when `start` have been done so far.

    Returns the new state, and each metric's mean over these iterations. A new `start` compiles
    nothing. Under `vmap`, leave it unbatched. Schedules end after `state.budget.iterations`,
    and further iterations keep their last values.
    """
    env = make_env(env)
    check_state(state, agent, env)
    start, iterations = as_iteration("start", start), Count(1, MAX_INT32)("iterations", iterations)
    return _advance(state, agent, env, start, iterations)


@partial(Program, in_a_loop=True, static_argnames="iterations")
def _advance(
    state: State, agent: Agent, env: Env, start: Array, iterations: int
) -> tuple[State, dict[str, Array]]:
    state = state.replace(episodes=with_report(state.episodes, env.report))
    log = empty_log(state, agent, env, windows=1)
    state, log = run_iterations(state, log, agent, env, start, iterations)
    return state, {name: means[0] for name, means in log.means().items()}


@jax.jit
def iterate(state: State, agent: Agent, env: Env, clock: Clock) -> tuple[State, Means]:
    state, steps, episode_metrics = collect(state, agent, env, clock)
    state, update_metrics = update(state, agent, env, steps, clock)
    return state, Means.of(episode_metrics, update_metrics)


def trace_iteration(state: State, agent: Agent, env: Env) -> jax.stages.Traced:
    """JAX keeps this trace, and the loop uses it again."""
    return iterate.trace(*as_in_the_loop(state, agent, env, 0))


def as_in_the_loop(
    state: State, agent: Agent, env: Env, done: int | Array
) -> tuple[State, Agent, Env, Clock]:
    """The arguments of `iterate`, after so many iterations."""
    clock = _rhythm(state, agent).clock(done)
    optimizer = parts_at(clock, state, agent, env)[1].optimizer
    return state.replace(learning=adam.in_pieces(state.learning, optimizer)), agent, env, clock


def _rhythm(state: State, agent: Agent) -> Rhythm:
    parts, budget = agent.algorithm, state.budget
    experience, period = parts.experience, getattr(parts.learner, "actor_period_updates", 1)
    return Rhythm(budget, experience.warm_from(budget), experience.updates_per_iteration, period)


def empty_log(state: State, agent: Agent, env: Env, windows: int) -> Log:
    _, metrics = trace_iteration(state, agent, env).out_info
    return Log.empty(metrics, windows)


def run_iterations(
    state: State,
    log: Log,
    agent: Agent,
    env: Env,
    start: int | Array,
    count: int | Array,
    iterate: Callable[..., tuple[State, Means]] = iterate,
) -> tuple[State, Log]:
    """Iterations `start` to `start + count` of the state's budget, added to their log windows.

    With a traced `count`, one program serves chunks of any length. With a static one, the result
    can be differentiated.
    """
    ends = window_ends(state.budget, len(log.sums)).astype(np.int32)
    key = state.key  # it never changes, and outside the carry it can be drawn from ahead

    def body(clock: Clock, carry: tuple[State, Log]) -> tuple[State, Log]:
        (state, log), done = carry, clock.iteration - clock.budget.first
        state, metrics = iterate(state.replace(key=key), agent, env, clock)
        return state, log.add(jnp.minimum((done >= ends).sum(), len(ends) - 1), metrics)

    state, *_ = as_in_the_loop(state, agent, env, start)
    state, log = each_iteration(body, _rhythm(state, agent), start, count, (state, log))
    state = state.replace(learning=adam.whole(state.learning))
    last = state.budget.first + start + count - 1
    fault = divergence.note(state.fault, jnp.int32(last), {"weights": state.params})
    return state.replace(fault=fault), log
