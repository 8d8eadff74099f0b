"""The compiled programs that the host drives: begin, advance by a chunk, and score.

They take `inputs`, the "key", "agent" and "env" of each run, and a `carry` of its "state" and
"log". PRNG keys cross their borders as plain bits.
"""

import dataclasses
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from purerl._speed import Program
from purerl.agents import Agent
from purerl.base.pytrees import Tree
from purerl.envs import Env
from purerl.experience import Budget
from purerl.jobs.records import with_keys, without_keys
from purerl.sweeps.layout import Layout
from purerl.sweeps.sources import started_from
from purerl.training import Evaluation, Policy, State, evaluate
from purerl.training.hosted import as_starts
from purerl.training.loop import empty_log, run_iterations
from purerl.training.starting import initial_state

_EVALUATION_STREAM = 2**31 - 1


@partial(Program, static_argnames=("layout", "budget", "log_points"))
def begin(source: Tree, inputs: Tree, layout: Layout, budget: Budget, log_points: int) -> Tree:
    """The carry before the first iteration."""

    def one(source: Tree, inputs: Tree) -> Tree:
        source, inputs = with_keys((inputs.get("source", source), inputs))
        agent, env = inputs["agent"], inputs["env"]
        starts = as_starts(env, inputs["obs"]) if "obs" in inputs else None  # from the host
        fresh = initial_state(inputs["key"], agent, env, budget, *[starts] * (starts is not None))
        state = started_from(source, fresh, agent, env)
        return without_keys({"state": state, "log": empty_log(state, agent, env, log_points)})

    if not layout.split:
        return layout.map(one, source, inputs)
    # The whole run is described once, and the compiler deals out its environments.
    carry = Layout(layout.devices[:1]).map(one, source, inputs)
    return jax.lax.with_sharding_constraint(carry, layout.shardings(carry))


@partial(Program, static_argnames="layout", donate_argnames="carry")
def advance(span: Array, inputs: Tree, carry: Tree, layout: Layout) -> tuple[Tree, Tree]:
    """`span` is (iterations done, iterations to do). Returns the carry and what it reports."""

    def one(span: Array, run: Tree) -> Tree:
        run = with_keys(run)
        state, log = run_iterations(
            run["state"], run["log"], run["agent"], run["env"], span[0], span[1]
        )
        return without_keys({"state": state, "log": log, "report": {"metrics": log.means()}})

    result = layout.map(one, span, {**inputs, **carry}, out_like={**carry, "report": 0})
    report = result.pop("report")
    return result, report


def policy_arrays(state: State, agent: Agent, env: Env) -> dict[str, Tree]:
    """The fields of a policy that training changes."""
    policy = Policy.of(state, agent, env)
    fields = (field.name for field in dataclasses.fields(policy))
    return {name: getattr(policy, name) for name in fields if name not in ("agent", "task")}


def evaluation_key(key: Array, done: Array | int) -> Array:
    return jax.random.fold_in(jax.random.fold_in(key, _EVALUATION_STREAM), done)


def means_of(result: Evaluation) -> dict[str, Array]:
    score = result.returns.mean()
    return {
        "eval_return": score,
        "eval_length": jnp.where(jnp.isnan(score), jnp.nan, result.lengths.mean()),
        "eval_unfinished": (~result.finished).mean(),
    }


@partial(Program, static_argnames=("layout", "episodes"))
def score(
    when: Tree, inputs: Tree, state: Tree, layout: Layout, episodes: int
) -> tuple[Tree, Tree]:
    """Each run's mean evaluation, and the policy that got it.

    `when` has the iterations "done", and "greedy" unless the program is only ever that.
    """

    def one(when: Tree, run: Tree) -> Tree:
        run = with_keys(run)
        state, agent, env = run["state"], run["agent"], run["env"]
        policy, greedy = Policy.of(state, agent, env), when.get("greedy", True)
        scored_on = run.get("eval_env", env)
        key = evaluation_key(run["key"], when["done"])
        return means_of(evaluate(key, policy, scored_on, episodes, greedy)), policy_arrays(
            state, agent, env
        )

    return layout.map(one, when, {**inputs, "state": state}, out_like=(0, 0))
