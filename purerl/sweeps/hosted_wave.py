"""The host's loop over the steps of one run, on environments that only the host can step."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from purerl.base.pytrees import Tree, repeat
from purerl.jobs.records import Record, with_keys
from purerl.sweeps.hosted_groups import HostedGroup
from purerl.sweeps.programs import evaluation_key, means_of, policy_arrays
from purerl.sweeps.wave import Wave
from purerl.training import Policy, evaluate


@contextlib.contextmanager
def hosted_wave(
    group: HostedGroup, runs: Sequence[int], saved: Mapping[int, Record]
) -> Iterator[Wave]:
    from purerl.envs.hosted.copies import Copies

    point = group.job.point_of(runs[0])
    with Copies(point.env, point.agent.shared.num_envs, group.wanted_info) as copies:
        yield (wave := _HostedWave(group, runs, saved, copies))
        copies.close(failed=wave.failure is not None)


class _HostedWave(Wave):
    """An environment's error stops it after the last whole iteration, so that it can be saved."""

    group: HostedGroup

    def __init__(self, group: HostedGroup, runs: Sequence[int], saved: Any, copies: Any) -> None:
        self._point, self._copies = group.job.point_of(runs[0]), copies
        self._obs: Tree = None  # to act on next, once this process has begun its episodes
        super().__init__(group, runs, saved)

    def _begin(self) -> Tree:
        obs = jax.tree.map(lambda x: x[None], self._reset(0))
        return self.group.begin({**self._inputs, "obs": obs})

    def _reset(self, done: int) -> Tree:
        (bits,) = jax.tree.leaves(self._inputs["key"])
        return self._copies.reset(np.ravel(bits), self._point.budget.first + done)

    def advance(self, count: int) -> None:
        if self._obs is None and self._lacks_evaluation():
            self.evaluate_if_due()
        (carry, structure), inputs = jax.tree.flatten(self._carry), jax.tree.leaves(self._inputs)
        restarts, done = self._point.agent.algorithm.experience.restarts, self.done
        try:
            while done < self.done + count and self.failure is None:
                if self._obs is None or restarts:
                    self._obs = self._reset(done)
                    carry = self.group.restart(inputs, carry, np.int32(done), self._obs)
                rollout = self._roll_out(inputs, carry, done)
                carry, done = self.group.learn(inputs, carry, *rollout), done + 1
        except Exception as error:
            self.failure = error
        self._carry = jax.tree.unflatten(structure, carry)
        self._moved_on(done - self.done, {"metrics": _means(self._carry["log"])})

    def _roll_out(self, inputs: Tree, carry: Tree, done: int) -> tuple[Tree, ...]:
        rollout, drawn, done = self.group.prepare(inputs, carry, np.int32(done), None)
        seen, steps, ended = [self._obs], [], np.zeros(self.group.num_envs, bool)
        for _ in range(self.group.length):
            rollout, action = self.group.act(inputs, carry, done, rollout, drawn, seen[-1], ended)
            played, self._obs = self._copies.step(action)
            ended = played.terminated | played.truncated
            seen.append(self._obs)
            steps.append(played)
        return done, rollout, _stacked(seen), _stacked(steps)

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
        result = evaluate(key, Policy.of(state, agent, env), env, episodes, greedy)
        return repeat((means_of(result), policy_arrays(state, agent, env)), 1)


@jax.jit
def _means(log: Any) -> Tree:
    return log.means()


def _stacked(trees: Sequence[Tree]) -> Tree:
    return jax.tree.map(lambda *rows: np.array(rows), *trees)
