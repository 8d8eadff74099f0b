"""An agent under test, and the three compiled programs that answer all questions about it."""

import math
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from purerl.agents import Agent
from purerl.base.pytrees import Tree
from purerl.envs import Env, EnvLike, make_env
from purerl.errors import UsageError, brief
from purerl.experience import Replay
from purerl.testing.probe import EPISODE_STEPS, probed
from purerl.testing.tiny_tasks import Cue
from purerl.training import Run, State, advance, init, train
from purerl.training.normalizers import unchanged
from purerl.training.state import plan

BATCH = 3
SOLO_LOG_POINTS = 2
_UPDATES = 6
_SAMPLES = 100


class Trial(NamedTuple):
    key: Array
    agent: Agent
    env: Env


class Subject:
    """Trains one agent briefly: alone, in a batch, or an iteration at a time."""

    def __init__(self, agent: Agent, env: EnvLike | None = None) -> None:
        if not isinstance(agent, Agent):
            raise UsageError(f"expected an agent such as purerl.ppo(), got {brief(agent)}")
        self.agent = agent
        self.env = _fitting_env(agent) if env is None else make_env(env)
        self.steps_per_iteration = plan(agent, probed(self.env), 1).steps_per_iteration
        self.iterations = self._iterations_to_wait() + _UPDATES
        # Not a whole number of iterations, wherever an iteration has more than one step.
        self.steps = (self.iterations - 1) * self.steps_per_iteration + 1
        self.traces = 0
        self._alone = jax.jit(self._counted_train)
        self._batched = jax.jit(jax.vmap(self._rebuilt_train))

    def trial(self, seed: int = 0, agent: Agent | None = None, **controls: Any) -> Trial:
        return Trial(jax.random.key(seed), agent or self.agent, probed(self.env, **controls))

    def alone(self, trial: Trial) -> Run:
        return self._alone(*trial)

    def together(self, trials: Sequence[Trial]) -> list[Run]:
        """One run for each trial, trained `BATCH` at a time under `vmap`."""
        runs = []
        for start in range(0, len(trials), BATCH):
            group = [trials[min(start + i, len(trials) - 1)] for i in range(BATCH)]
            keys = np.stack([jax.random.key_data(trial.key) for trial in group])
            agents, envs = jax.tree.map(lambda *x: np.stack(x), *(trial[1:] for trial in group))
            batch = jax.device_get(self._batched(keys, agents, envs))
            runs += [jax.tree.map(lambda x, i=i: x[i], batch) for i in range(BATCH)]
        return runs[: len(trials)]

    def start(self, trial: Trial) -> State:
        return init(*trial, self.steps)

    def stepwise(self, trial: Trial, iterations: int) -> State:
        state = self.start(trial)
        for done in range(iterations):
            state, _ = advance(state, trial.agent, trial.env, done, 1)
        return state

    @cached_property
    def solo(self) -> Run:
        return self.alone(self.trial())

    @cached_property
    def long_run(self) -> Any:
        """The program of a run of 10^9 iterations, lowered and never compiled."""
        steps = 10**9 * self.steps_per_iteration
        return jax.jit(partial(train, steps=steps, log_points=SOLO_LOG_POINTS)).lower(*self.trial())

    def gap_from_solo(self, params: Tree) -> float:
        """How far weights are from the solo run's, as a share of how far training moved those."""
        moved = distance(self.solo.params, self.start(self.trial()).params)
        return distance(self.solo.params, params) / max(moved, 1e-4)

    @cached_property
    def rounding_gap(self) -> float:
        """The largest `gap_from_solo` that rounding explains.

        Agents differ: conjugate gradients can turn the last bit of the rewards into 10%.
        """
        nudged = [self.alone(self.trial(reward_share=1 + bits * 2**-23)) for bits in (1, 2, 3, 4)]
        return 0.02 + 2 * max(self.gap_from_solo(run.params) for run in nudged)

    def _counted_train(self, key: Array, agent: Agent, env: Env) -> Run:
        self.traces += 1
        return train(key, agent, env, self.steps, SOLO_LOG_POINTS)

    def _rebuilt_train(self, key: Array, agent: Agent, env: Env) -> Run:
        # The factory runs on tracers, as in a user's vmap. Every other window has no iteration.
        return train(key, agent.replace(), env, self.steps, 2 * self.iterations)

    def _iterations_to_wait(self) -> int:
        """Until an episode has ended, and replay is all but sure to have sampled its end."""
        experience = self.agent.algorithm.experience
        length = self.steps_per_iteration // self.agent.shared.num_envs
        if not isinstance(experience, Replay):
            return EPISODE_STEPS // length
        warmup = math.ceil((experience.warmup_steps or 0) / self.steps_per_iteration)
        filling = math.ceil((EPISODE_STEPS + experience.window) / length)
        return max(warmup, filling) + max(_SAMPLES // experience.batch_size - _UPDATES, 0)


def distance(a: Tree, b: Tree) -> float:
    pairs = zip(jax.tree.leaves(a), jax.tree.leaves(b), strict=True)
    return math.sqrt(sum(np.square(np.float64(x) - np.float64(y)).sum() for x, y in pairs))


def _fitting_env(agent: Agent) -> Env:
    try:
        agent.algorithm.fitted_model(make_env(_DISCRETE).task, unchanged)
    except UsageError:
        return make_env(_CONTINUOUS)
    return make_env(_DISCRETE)


_DISCRETE, _CONTINUOUS = Cue(), Cue(continuous=True)
