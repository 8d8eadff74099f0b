"""The compiled programs of runs whose environments the host steps. Such runs go one at a time."""

from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from purerl._speed import Bundle, Program, device_for
from purerl.agents import Agent
from purerl.base.pytrees import Tree
from purerl.envs import Env
from purerl.envs.hosted import stand_in
from purerl.errors import UsageError
from purerl.experience import Replay
from purerl.jobs.records import with_keys, without_keys
from purerl.sweeps.groups import Group
from purerl.sweeps.hosts import Hosts
from purerl.sweeps.layout import Layout
from purerl.training import State, hosted
from purerl.training.log import Log
from purerl.training.loop import run_iterations


class HostedGroup(Group):
    """Its programs take a run's inputs, its carry and its rollout as bundles."""

    def __post_init__(self) -> None:
        if len(self.devices) > 1 and (self.job.seeds is None or Hosts(self.devices).many):
            name = self.job.point_of(self.runs[0]).env.name
            raise UsageError(f"{name} runs on the host, so it trains on one device; use devices=1")
        self.devices = self.devices[:1]
        super().__post_init__()

    def compile(self, earlier_width: int | None) -> None:
        agent, env = self.point.agent, self.point.env
        experience, (device,) = agent.algorithm.experience, self.devices
        self.length = experience.rollout_length(env.task)
        self.num_envs = count = agent.shared.num_envs
        # Replay can learn from an older policy's steps, so one is taken while an update runs.
        self.overlaps = isinstance(experience, Replay)
        samples = experience.batch_size if isinstance(experience, Replay) else count * self.length
        weights = sum(x.size for x in jax.tree.leaves(self.state.params))
        self.layout = Layout((device_for(device, self.length, samples * weights),))
        blank = stand_in(env).params
        self.wanted_info = [x for x in blank.info if agent.may_read_info or x in dict(env.report)]
        blank = blank._replace(info={name: blank.info[name] for name in self.wanted_info})

        def many(tree: Tree, *sizes: int) -> Tree:
            return jax.tree.map(lambda x: jax.ShapeDtypeStruct((*sizes, *x.shape), x.dtype), tree)

        inputs = self.inputs(self.runs[:1])
        self._begin = (
            self._trace_begin({**inputs, "obs": many(blank.obs, 1, count)}).lower().compile()
        )
        inputs, carry = self.layout.shapes(tuple(map(bundled.eval_shape, (inputs, self.carry))))

        def compiled(program: Program, *given: Tree) -> Any:
            return program.trace(self.layout, inputs, carry, *given).lower().compile()

        obs, ended = many((blank.obs, blank.terminated), count)
        self.restart = compiled(_restart, np.int32(0), obs)
        rollout = self.restart.out_info[1]
        self.act, self.turn = (compiled(x, rollout, obs, ended) for x in (_act, _turn))
        seen, played = many(blank.obs, self.length + 1, count), many(blank, self.length, count)
        self.learn = compiled(_learn, rollout, seen, played)


bundled, opened = jax.jit(Bundle.of), jax.jit(Bundle.open)


class _Moment(NamedTuple):
    """What each function of `hosted` takes first."""

    state: State
    agent: Agent
    env: Env
    iteration: Array


def _unbundled(layout: Layout, inputs: Bundle, carry: Bundle, done: Array) -> tuple[_Moment, Log]:
    run = with_keys(layout.only_run(inputs.open() | carry.open()))
    state = run["state"]
    return _Moment(state, run["agent"], run["env"], state.budget.first + done), run["log"]


def _carry(layout: Layout, state: State, log: Log) -> Bundle:
    return Bundle.of(layout.of_only_run(without_keys({"state": state, "log": log})))


_program = partial(Program, static_argnums=0)


@partial(_program, donate_argnums=2)
def _restart(layout: Layout, inputs: Bundle, carry: Bundle, done: Array, obs: Tree) -> Tree:
    """The carry with new episodes, and a rollout that has not begun."""
    now, log = _unbundled(layout, inputs, carry, done)
    now = now._replace(state=hosted.restart(*now, obs))
    return _carry(layout, now.state, log), Bundle.of((done, hosted.prepare(*now)))


@partial(_program, donate_argnums=3)
def _act(layout: Layout, inputs: Bundle, carry: Bundle, rollout: Bundle, *given: Tree) -> Tree:
    done, so_far = rollout.open()
    so_far, action = hosted.act(*_unbundled(layout, inputs, carry, done)[0], so_far, *given)
    return Bundle.of((done, so_far)), action


@_program
def _turn(layout: Layout, inputs: Bundle, carry: Bundle, rollout: Bundle, *given: Tree) -> Tree:
    """The rollout that follows a whole one, and its first actions."""
    done, whole = rollout.open()
    now, _ = _unbundled(layout, inputs, carry, done + 1)
    empty = hosted.prepare(*now)._replace(remembered=whole.remembered)
    begun, action = hosted.act(*now, empty, *given)
    return Bundle.of((done + 1, begun)), action


@partial(_program, donate_argnums=2)
def _learn(layout: Layout, inputs: Bundle, carry: Bundle, rollout: Bundle, *steps: Tree) -> Bundle:
    done, whole = rollout.open()
    now, log = _unbundled(layout, inputs, carry, done)
    iterate = partial(hosted.learn, whole, *steps)
    return _carry(layout, *run_iterations(now.state, log, now.agent, now.env, done, 1, iterate))
