"""The host's loop over the steps of one run, on environments that only the host can step."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from purerl._speed import Bundle
from purerl.base.pytrees import Tree, repeat
from purerl.jobs.records import Record, with_keys
from purerl.sweeps.hosted_groups import HostedGroup, bundled, opened
from purerl.sweeps.programs import evaluation_key, means_of, policy_arrays
from purerl.sweeps.wave import Wave
from purerl.training import Policy, evaluate


@contextlib.contextmanager
def hosted_wave(
    group: HostedGroup, runs: Sequence[int], saved: Mapping[int, Record]
) -> Iterator[Wave]:
    from purerl.envs.hosted.copies import Copies

    point = group.point_of(runs[0])
    with Copies(point.env, point.agent.shared.num_envs, group.wanted_info) as copies:
        yield (wave := _HostedWave(group, runs, saved, copies))
        copies.close(failed=wave.failure is not None)


class _HostedWave(Wave):
    """An environment's error stops it after the last whole iteration, so that it can be saved."""

    group: HostedGroup

    def __init__(self, group: HostedGroup, runs: Sequence[int], saved: Any, copies: Any) -> None:
        self._point, self._copies = group.point_of(runs[0]), copies
        self._obs: Tree = None  # to act on next, once this process has begun its episodes
        self._rollout: Tree = None
        self._action: Tree = None  # the rollout's first, if it has been chosen
        super().__init__(group, runs, saved)

    def _begin(self, runs: Sequence[int]) -> Tree:
        obs = jax.tree.map(lambda x: x[None], self._reset(0))
        return self.group.begin({**self._inputs, "obs": obs}, runs)

    def _reset(self, done: int) -> Tree:
        (bits,) = jax.tree.leaves(self._inputs["key"])
        return self._copies.reset(np.ravel(bits), self._point.budget.first + done)

    def advance(self, count: int) -> None:
        if self._obs is None and self._lacks_evaluation():
            self.evaluate_if_due()
        inputs, carry, done = bundled(self._inputs), bundled(self._carry), self.done
        group, restarts = self.group, self._point.agent.algorithm.experience.restarts
        try:
            while done < self.done + count and self.failure is None:
                if self._obs is None or restarts:
                    self._obs, self._action = self._reset(done), None
                    carry, self._rollout = group.restart(inputs, carry, np.int32(done), self._obs)
                carry, done = self._iterate(inputs, carry), done + 1
        except Exception as error:
            self.failure = error
        self._carry = opened(carry)
        self._moved_on(done - self.done, {"metrics": _means(self._carry["log"])})

    def _iterate(self, inputs: Bundle, carry: Bundle) -> Bundle:
        group, rollout, action = self.group, self._rollout, self._action
        seen, ended = [self._obs], np.zeros(group.num_envs, bool)
        steps: list[Tree] = []
        for _ in range(group.length):
            if steps or action is None:
                rollout, action = group.act(inputs, carry, rollout, seen[-1], ended)
            played, self._obs = self._copies.step(action)
            ended = played.terminated | played.truncated
            seen.append(self._obs)
            steps.append(played)
        if group.overlaps:
            self._rollout, self._action = group.turn(inputs, carry, rollout, self._obs, ended)
        carry = group.learn(inputs, carry, rollout, _stacked(seen), _stacked(steps))
        if not group.overlaps:
            self._rollout, self._action = group.turn(inputs, carry, rollout, self._obs, ended)
        return carry

    def _lacks_evaluation(self) -> bool:
        """As it does if an error in that evaluation stopped the run."""
        at = self.timeline.evaluations == self.done
        unfinished = self.done < self.timeline.budget.iterations
        return unfinished and at.any() and np.isnan(self._told["evaluations/eval_return"][0, at][0])

    def evaluate_if_due(self) -> None:
        try:
            if self.failure is None:
                super().evaluate_if_due()
        except Exception as error:
            self.failure = error
            self._told["finished"] = np.zeros(1, bool)

    def _score(self, greedy: bool) -> tuple[Tree, Tree]:
        only_run, (agent, env) = self.group.layout.only_run, (self._point.agent, self._point.env)
        state = only_run(self._carry["state"].replace(experience=(), episodes=None))
        key = evaluation_key(with_keys(only_run(self._inputs["key"])), self.done)
        episodes = self.options.eval_episodes
        assert episodes is not None
        result = evaluate(
            key, Policy.of(state, agent, env), self._point.scored_on, episodes, greedy
        )
        return repeat((means_of(result), policy_arrays(state, agent, env)), 1)


@jax.jit
def _means(log: Any) -> Tree:
    return log.means()


def _stacked(trees: Sequence[Tree]) -> Tree:
    return jax.tree.map(lambda *rows: np.array(rows), *trees)
