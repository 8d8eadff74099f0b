"""Copies of a hosted environment, stepped together by one of Gymnasium's vector environments."""

import contextlib
import multiprocessing.connection
import signal
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import Any, Self

import gymnasium
import jax
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from purerl.base.pytrees import Tree
from purerl.envs import declared
from purerl.envs.env import Env
from purerl.envs.hosted.simulator import Hosted, Played
from purerl.errors import UsageError


class Copies:
    """Arguments and results have a row for each copy. Their info has only the `wanted` entries."""

    def __init__(self, env: Env, count: int, wanted: Collection[str] = ()) -> None:
        hosted, self._name, self._count = env.simulator, env.name, count
        assert isinstance(hosted, Hosted)
        self._shapes = {name: x for name, x in hosted.info_shapes if name in wanted}
        makes: Any = [partial(_Copy, hosted.make, self._shapes, hosted.workers)] * count
        # With no automatic reset, a step's observation and info are always its own.
        options: Any = {"copy": False, "autoreset_mode": AutoresetMode.DISABLED}
        self.envs: Any = None
        if hosted.workers:
            with self._reporting_deaths():
                self.envs = AsyncVectorEnv(makes, context="spawn", **options)  # JAX cannot fork
        else:
            self.envs = SyncVectorEnv(makes, **options)
            if len({id(x.unwrapped) for x in self.envs.envs}) < count:
                raise UsageError(f"the function for {env.name} must make a new one at each call")
        actions = jax.tree.map(lambda x: x.dtype, declared.as_tree(self.envs.single_action_space))
        self._as_action = _caster(actions)
        self._as_obs = _caster(env.task.observations.map(lambda field: field.dtype))

    def reset(self, *entropy: Any) -> Tree:
        """New episodes, whose seeds follow from these arrays of whole numbers."""
        numbers = np.random.SeedSequence(np.hstack(entropy).tolist()).generate_state(self._count)
        with self._reporting_deaths():
            return self._as_obs(self.envs.reset(seed=(numbers >> 1).tolist())[0])

    def step(self, actions: Tree) -> tuple[Played, Tree]:
        """The step, and the observations to act on next, which follow a reset after an ending."""
        with self._reporting_deaths():
            obs, reward, terminated, truncated, info = self.envs.step(self._as_action(actions))
            info = {name: info[name] for name in self._shapes}
            played = Played(self._as_obs(obs), np.float32(reward), terminated, truncated, info)
            if not (ended := terminated | truncated).any():
                return played, played.obs
            return played, self._as_obs(self.envs.reset(options={"reset_mask": ended})[0])

    @contextlib.contextmanager
    def _reporting_deaths(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, ConnectionError) as error:
            if isinstance(self.envs, SyncVectorEnv):
                raise
            workers = getattr(self.envs, "processes", [])
            multiprocessing.connection.wait([x.sentinel for x in workers], timeout=1)
            codes = [f" with exit code {x.exitcode}" for x in workers if x.exitcode]
            raise ChildProcessError(f"a worker of {self._name} died{''.join(codes[:1])}") from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        self.close(failed=error[0] is not None)

    def close(self, failed: bool = False) -> None:
        if failed and isinstance(self.envs, AsyncVectorEnv):  # whose own way waits for answers
            _end(self.envs.processes)
            self.envs.closed = True
        self.envs.close()


def _end(workers: Sequence[Any]) -> None:
    for worker in workers:
        worker.kill()
    for worker in workers:
        worker.join()


def _caster(dtypes: Tree) -> Callable[[Tree], Tree]:
    """Makes copies, as an environment may write to its action and use its arrays again."""
    if isinstance(dtypes, np.dtype):
        return partial(np.array, dtype=dtypes)
    return lambda tree: jax.tree.map(lambda dtype, x: np.array(x, dtype), dtypes, tree)


class _Copy(gymnasium.Wrapper):
    """A vector environment would give each entry of the info the type of its first value."""

    def __init__(self, make: Callable[[], Any], shapes: dict[str, Any], in_a_worker: bool) -> None:
        if in_a_worker and multiprocessing.current_process().name.startswith("Worker<"):
            # These reach a whole group of processes, and the parent must live to save the run.
            for name in ("SIGINT", "SIGTERM", "SIGHUP"):
                signal.signal(getattr(signal, name, signal.SIGINT), signal.SIG_IGN)
        super().__init__(make())
        self.metadata = dict(self.env.metadata)  # a vector environment writes to it
        self._missing = {name: np.full(shape, np.nan) for name, shape in shapes.items()}

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        return self.env.reset(seed=seed)[0], {}

    def step(self, action: Any) -> Any:
        obs, reward, terminated, truncated, info = self.env.step(action)
        info = {k: np.asarray(info.get(k, x), np.float32) for k, x in self._missing.items()}
        return obs, reward, terminated, truncated, info
