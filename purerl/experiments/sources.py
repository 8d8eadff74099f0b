"""Starting a new run from an earlier one: from its whole state, or from its weights."""

import dataclasses

import jax
import numpy as np

from purerl.agents import Agent
from purerl.envs import Env
from purerl.errors import UsageError, brief
from purerl.experiments.job import Point
from purerl.experiments.records import flatten, without_keys
from purerl.loop import Policy, Run, State
from purerl.loop.examples import context_at
from purerl.loop.normalizers import RewardNormalizer
from purerl.pytrees import Tree, strongly_typed


def whole_state(run: Run) -> State:
    if not isinstance(run, Run):
        raise UsageError(
            f"from_state takes a run or its folder, got {brief(run)}; "
            "give the run itself, or go on from a bare state with purerl.advance"
        )
    if run.state.experience is None:
        raise UsageError("this run's replay buffer was too large to keep; use from_weights")
    return _checked(run, run.state)


def weights(run: Run | Policy) -> dict[str, Tree]:
    """The weights, with the normalisers that give their inputs and values a meaning."""
    if isinstance(run, Policy):
        kept = {"params": run.params, "observations": run.normalizer, "scale": run.reward_scale}
        return _checked(run, kept)
    if not isinstance(run, Run):
        raise UsageError(
            f"from_weights takes a run, its folder or a policy, got {brief(run)}; "
            "weights need their normalisers, so give run.policy"
        )
    return weights(run.policy)


def _checked(run: Run | Policy, source: Tree) -> Tree:
    if shape := np.shape(run.reward_scale if isinstance(run, Policy) else run.diverged):
        raise UsageError(f"cannot start from a batch of runs, of shape {shape}")
    if run.diverged:
        raise UsageError("cannot start from a run that has diverged")
    return source


def continuing(point: Point, run: Run) -> Point:
    """The point with its iterations numbered on from the run's, as the replay cursor needs."""
    before = run.state.budget
    first = before.first + run.iterations
    if first + point.budget.iterations >= 2**31:
        raise UsageError("the two runs together take 2^31 iterations or more; use from_weights")
    if jax.tree.leaves(run.state.experience) and (
        before.steps_per_iteration != point.budget.steps_per_iteration
    ):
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
        state = source.replace(key=fresh.key, budget=fresh.budget)
        _check_fit("from_state", state, fresh)
        return state
    given = {"params": source["params"], "observation normaliser": source["observations"]}
    needed = {"params": fresh.params, "observation normaliser": fresh.observation_normalizer}
    _check_fit("from_weights", given, needed)
    learning = agent.algorithm.learner.init(source["params"], context_at(0, fresh, agent, env))
    rewards = fresh.reward_normalizer
    if rewards is not None:
        rewards = RewardNormalizer(source["scale"] ** 2, rewards.rollouts + _SCALE_ROLLOUTS)
    return strongly_typed(
        fresh.replace(
            learning=learning.replace(params=source["params"]),
            observation_normalizer=source["observations"],
            reward_normalizer=rewards,
        )
    )


# How many rollouts the old reward scale counts for. At 0 the first would replace it, and put the
# critic's values in other units at a stroke.
_SCALE_ROLLOUTS = 100


def _check_fit(option: str, given: Tree, needed: Tree) -> None:
    has, needs = (
        {name: f"{x.dtype}{list(x.shape)}" for name, x in flatten(without_keys(tree)).items()}
        for tree in (given, needed)
    )
    for name in sorted(has.keys() | needs.keys()):
        if has.get(name) != needs.get(name):
            raise UsageError(
                f"{option} does not fit this agent and environment: for {name} it has "
                f"{has.get(name, 'nothing')}, and they take {needs.get(name, 'nothing')}"
            )
