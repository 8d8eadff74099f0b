"""The compiled programs of runs whose environments the host steps. Such runs go one at a time."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array

from purerl._speed import Program
from purerl.base.pytrees import Tree
from purerl.envs.hosted import stand_in
from purerl.errors import UsageError
from purerl.jobs.records import with_keys, without_keys
from purerl.sweeps.groups import Group
from purerl.sweeps.hosts import Hosts
from purerl.sweeps.layout import Layout
from purerl.training import hosted
from purerl.training.loop import run_iterations


class HostedGroup(Group):
    """Its programs take a run's inputs and carry as `leaves`, as lists are quickest to pass."""

    def __post_init__(self) -> None:
        if len(self.devices) > 1 and (self.job.seeds is None or Hosts(self.devices).many):
            name = self.job.point_of(self.runs[0]).env.name
            raise UsageError(f"{name} runs on the host, so it trains on one device; use devices=1")
        self.devices = self.devices[:1]
        super().__post_init__()

    def compile(self, earlier_width: int | None) -> None:
        agent, env = self.point.agent, self.point.env
        self.layout = Layout(self.devices)
        self.length = agent.algorithm.experience.rollout_length(env.task)
        self.num_envs = count = agent.shared.num_envs
        blank = stand_in(env).params
        self.wanted_info = [x for x in blank.info if agent.may_read_info or x in dict(env.report)]
        blank = blank._replace(info={name: blank.info[name] for name in self.wanted_info})

        def many(tree: Tree, *sizes: int) -> Tree:
            return jax.tree.map(lambda x: jax.ShapeDtypeStruct((*sizes, *x.shape), x.dtype), tree)

        inputs = self.inputs(self.runs[:1])
        self._begin = (
            self._trace_begin({**inputs, "obs": many(blank.obs, 1, count)}).lower().compile()
        )
        leaves, structures = zip(*map(jax.tree.flatten, (inputs, self.carry)), strict=True)

        def compiled(function: Callable[..., Tree], *given: Tree) -> Any:
            program = _CHANGING[function] if function in _CHANGING else _READING[function]
            traced = program.trace(function, structures, self.layout, *leaves, np.int32(0), *given)
            return traced.lower().compile()

        obs, ended = many((blank.obs, blank.terminated), count)
        self.restart, self.prepare = compiled(_restart, obs), compiled(_prepare, None)
        rollout, drawn, _ = self.prepare.out_info
        self.act = compiled(_act, rollout, drawn, obs, ended)
        seen, played = many(blank.obs, self.length + 1, count), many(blank, self.length, count)
        self.learn = compiled(_learn, rollout, seen, played)


def _on_one_run(
    function: Callable[..., Tree],
    structures: Any,
    layout: Layout,
    inputs: list[Array],
    carry: list[Array],
    done: Array,
    first: Tree,
    *others: Tree,
) -> Tree:
    inputs, carry = map(jax.tree.unflatten, structures, (inputs, carry))
    run = with_keys(layout.only_run({**inputs, **carry}))
    result = function(run, done, first, *others)
    if function not in _CHANGING:
        return result
    return jax.tree.leaves(layout.of_only_run(without_keys(result)))


def _moment(run: Tree, done: Array) -> tuple[Any, Any, Any, Array]:
    return run["state"], run["agent"], run["env"], run["state"].budget.first + done


def _restart(run: Tree, done: Array, obs: Tree) -> Tree:
    return {"state": hosted.restart(*_moment(run, done), obs), "log": run["log"]}


def _prepare(run: Tree, done: Array, _: None) -> Tree:
    """It also gives back `done`, which is then on the device for the rollout's calls."""
    return *hosted.prepare(*_moment(run, done)), done + 0


def _act(run: Tree, done: Array, rollout: hosted.Rollout, *given: Tree) -> Tree:
    return hosted.act(*_moment(run, done), rollout, given)


def _learn(run: Tree, done: Array, *rollout: Any) -> Tree:
    iterate = partial(hosted.learn, *rollout)
    state, log = run_iterations(
        run["state"], run["log"], run["agent"], run["env"], done, 1, iterate
    )
    return {"state": state, "log": log}


_program = partial(Program, _on_one_run, static_argnums=(0, 1, 2))
_CHANGING: dict[Any, Program] = dict.fromkeys((_restart, _learn), _program(donate_argnums=4))
_READING: dict[Any, Program] = {_prepare: _program(), _act: _program(donate_argnums=6)}
