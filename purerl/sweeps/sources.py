"""Starting a new run from an earlier one: from its whole state, its weights or its actor."""

import dataclasses
from collections.abc import Sequence

import jax
import numpy as np

from purerl.agents import Agent
from purerl.base.pytrees import Tree, strongly_typed
from purerl.envs import Env
from purerl.errors import UsageError, brief
from purerl.experience.replay import is_ring
from purerl.jobs.job import Point
from purerl.jobs.records import check_fit, without_keys
from purerl.training import Policy, Run, State
from purerl.training.episodes import with_report
from purerl.training.normalizers import RewardNormalizer
from purerl.training.starting import with_weights


def whole_state(run: Run | State) -> State:
    if not isinstance(run, Run | State):
        raise UsageError(f"from_state takes a run, a sweep, a folder or a state, got {brief(run)}")
    state = run if isinstance(run, State) else run.state
    if state.experience is None:
        raise UsageError("this run's replay buffer was too large to keep; use from_weights")
    return state


def weights(run: Run | Policy, option: str = "from_weights") -> dict[str, Tree]:
    """The weights, with the normalisers that give their inputs and values a meaning."""
    if not isinstance(run, Run | Policy):
        raise UsageError(
            f"{option} takes a run, its folder or a policy, got {brief(run)}; "
            "weights need their normalisers, so give run.policy"
        )
    policy = run.policy if isinstance(run, Run) else run
    kept = {
        "params": policy.params,
        "observations": policy.normalizer,
        "scale": policy.reward_scale,
    }
    added = {name: x for name, x in run.params.items() if name not in policy.params}
    return {**kept, "with_networks": added}


def actor(run: Run | Policy) -> dict[str, Tree]:
    """The actor's weights, with the normaliser of its inputs."""
    source = weights(run, "from_actor")
    if "actor" not in source["params"]:
        raise UsageError(f"{run.agent.name} has no actor, so use from_weights")
    return {
        "actor": _without_critic(source["params"]["actor"]),
        "observations": source["observations"],
    }


def _without_critic(actor: Tree) -> Tree:
    """A critic that shares the actor's torso has its head there."""
    return {part: x for part, x in actor.items() if part != "critic"}


def check_is_one_sound_run(run: Run | Policy | State) -> None:
    if shape := np.shape(run.reward_scale if isinstance(run, Policy) else run.diverged):
        raise UsageError(f"cannot start from a batch of runs, of shape {shape}")
    if run.diverged:
        raise UsageError("cannot start from a run that has diverged")


def iterations_behind(run: Run | State) -> int:
    """A bare state does not count them, and is taken to be at the end of its budget."""
    if isinstance(run, Run):
        return run.state.budget.first + run.iterations
    done = run.budget.first + run.budget.iterations
    for ring in filter(is_ring, jax.tree.leaves(run.experience, is_ring)):
        rows, envs = ring[0].shape[:2]
        last = (done * run.budget.steps_per_iteration // envs - 1) % rows
        if not any(x[last].any() for x in ring):
            raise UsageError(
                "this state's replay buffer shows that it has not spent its budget; "
                "go on with purerl.advance, or give its policy as from_weights"
            )
    return done


def continuing(point: Point, runs: Sequence[Run | State]) -> Point:
    """The point with its iterations numbered on from the runs', as the replay cursor needs."""
    state, behind = whole_state(runs[0]), set(map(iterations_behind, runs))
    before, first, has_replay = state.budget, max(behind), bool(jax.tree.leaves(state.experience))
    if has_replay and len(behind) > 1:
        raise UsageError(
            "from_state keeps the replay buffers, so all seeds of a point must have stopped "
            "at the same step; use from_weights"
        )
    if first + point.budget.iterations >= 2**31:
        raise UsageError("the two runs together take 2^31 iterations or more; use from_weights")
    if has_replay and before.steps_per_iteration != point.budget.steps_per_iteration:
        raise UsageError(
            "from_state keeps the replay buffer, so num_envs and rollout_length cannot change; "
            "use from_weights"
        )
    return dataclasses.replace(point, budget=dataclasses.replace(point.budget, first=first))


def started_from(source: Tree, fresh: State, agent: Agent, env: Env) -> State:
    """A new run's first state, with all that it takes from the source."""
    if source is None:
        return fresh
    if isinstance(source, State):
        episodes = with_report(source.episodes, env.report)
        state = source.replace(key=fresh.key, budget=fresh.budget, episodes=episodes)
        check_fit("from_state", *without_keys((state, fresh)))
        return state.replace(added=fresh.added)
    if "actor" in source:
        option, needed = "from_actor", {"actor": _without_critic(fresh.params.get("actor", {}))}
        given = {"actor": source["actor"]}
        params = {"actor": fresh.params.get("actor", {}) | source["actor"]}
    else:
        # An added network that only one of the two agents has is no obstacle.
        common = {k: x for k, x in source["with_networks"].items() if k in fresh.params}
        option, given = "from_weights", source["params"] | common
        needed = {k: x for k, x in fresh.params.items() if k in common or k not in fresh.added}
        params = given
    check_fit(
        option,
        {"params": given, "observation normaliser": source["observations"]},
        {"params": needed, "observation normaliser": fresh.observation_normalizer},
    )
    rewards = fresh.reward_normalizer
    if rewards is not None and "scale" in source:
        rewards = RewardNormalizer(source["scale"] ** 2, rewards.rollouts + _SCALE_ROLLOUTS)
    state = fresh.replace(observation_normalizer=source["observations"], reward_normalizer=rewards)
    state = with_weights(state, fresh.params | params, agent, env)
    # A learner starts its own weights afresh, such as the temperature.
    return strongly_typed(
        state.replace(learning=state.learning.replace(params=state.params | params))
    )


# How many rollouts the old reward scale counts for. At 0 the first would replace it, and put the
# critic's values in other units at a stroke.
_SCALE_ROLLOUTS = 100
