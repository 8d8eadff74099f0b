"""The second half of an iteration: learning from steps."""

from functools import partial

from jax import Array

from purerl.agents import Agent
from purerl.agents.changes import check_metric_name
from purerl.base.devices import mean_over_devices
from purerl.base.metrics import Means, Metrics, fold_in_periods, when
from purerl.base.pytrees import Tree, strongly_typed
from purerl.envs import EnvLike
from purerl.experience import Batch, Steps
from purerl.training import divergence
from purerl.training.batches import learn, next_batch, take_in
from purerl.training.offline import as_experience, is_own_rollout
from purerl.training.rehearsal import check_stored_info
from purerl.training.state import State, iteration_keys, on_a_state, parts_at
from purerl.updates.context import WATCHED


@on_a_state
def update(
    state: State, agent: Agent, env: EnvLike, steps: Batch | Steps, iteration: int | Array
) -> tuple[State, Means]:
    """Learn from one iteration's steps. It is a pure function, and steps no environment.

    Args:
        state: That of `init`, `collect` or the last `update`.
        agent, env: As in `train`. Only the environment's spaces matter.
        steps: The rollout that `collect` gave, or your own data from `as_steps`. An agent with
            replay adds a rollout to its buffer, and draws its batches straight from your own data.
        iteration: How many iterations have been done. Keys and schedules follow from it.

    Returns:
        The new state, and the mean of each loss term and diagnostic.
    """
    parts, context = parts_at(iteration, state, agent, env)
    rollout_key, keys = iteration_keys(state, parts, context.clock.iteration)
    if own_rollout := is_own_rollout(steps, state):
        check_stored_info(state, agent, env)
    else:
        parts, steps = as_experience(rollout_key, steps, state, parts, context)
    assert isinstance(steps, Batch)
    state, reward_metrics = take_in(state, steps, parts, context, own_rollout)

    def update_once(carry: Tree, turn: tuple[Array, ...]) -> tuple[Tree, Metrics]:
        (learning, store), (number, in_period, keys) = carry, turn
        clock = context.clock.at_update(number, in_period, parts.experience.updates_per_iteration)
        now = context.replace(clock=clock)
        so_far = state.replace(learning=learning, experience=store)
        batch = next_batch(keys[:2], so_far, steps, parts, now, own_rollout)
        learning, metrics = learn(keys[2], learning, batch, parts, now)
        store = parts.experience.feedback(store, *now.term_inputs(learning.params, batch), clock)
        return (learning, store), metrics

    (learning, store), metrics = when(
        parts.experience.ready(context.clock),
        partial(fold_in_periods, update_once, keys, context.clock.period),
        (state.learning, state.experience),
    )

    # The observation normaliser moves last, so that the update has seen what the actor saw.
    normalizer = state.observation_normalizer
    if normalizer is not None:
        normalizer = normalizer.updated(env.task.observations.features(steps.obs))
    means = mean_over_devices(Means.of(metrics, reward_metrics)).parts()
    watched = {k.removeprefix(WATCHED): means.pop(k) for k in list(means) if k.startswith(WATCHED)}
    for name in watched:
        check_metric_name(name, means)
    state = state.replace(
        learning=learning,
        experience=store,
        observation_normalizer=normalizer,
        fault=divergence.watch(state.fault, context.clock.iteration, steps, means),
    )
    return strongly_typed(state), Means.of(means, watched)
