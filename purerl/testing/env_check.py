"""Finding what goes wrong in an environment, before any training."""

import itertools
from collections.abc import Generator, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import keystr

from purerl.base.pytrees import Tree
from purerl.base.rules import Count
from purerl.envs import Env, EnvLike, declared, make_env
from purerl.envs.env import Transition, check_unchanged
from purerl.envs.hosted import Played, is_hosted
from purerl.envs.tracing import explained
from purerl.errors import UsageError
from purerl.own_code import up_to_date
from purerl.spaces import MASK_KEY, draw_noise, labels_text, uniform_action
from purerl.training.evaluation import check_episodes_fit

_Finding = tuple[str, np.ndarray, np.ndarray | None]
"""What would be wrong, where it is so (with a first axis of episodes), and the values."""


_Steps = Generator[tuple[Transition, dict[str, np.ndarray]], None, None]


class EnvReport(NamedTuple):
    """The episodes of random actions that `check_env` played, with one entry for each."""

    returns: np.ndarray
    lengths: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray


def check_env(env: EnvLike, episodes: int = 32, max_steps: int = 10_000) -> EnvReport:
    """Play episodes of random actions, and raise a `UsageError` that lists what is wrong.

    It finds Python control flow on traced values, shapes and dtypes that change in a step,
    observations outside their declared space, values that are not finite, play that goes on
    under an empty mask, and episodes that outlast their limit or, without one, `max_steps`.
    """
    env = make_env(env)
    episodes, max_steps = Count()("episodes", episodes), Count()("max_steps", max_steps)
    check_episodes_fit(env, episodes)
    limit = env.task.max_steps
    spaces = declared.by_path(env.simulator.observation_space(env.params))
    problems = dict(_declared_wrongly(env, spaces))
    report = EnvReport(*(np.zeros(episodes, dtype) for dtype in (float, int, bool, bool)))
    playing = np.ones(episodes, bool)
    steps = (_play_on_the_host if is_hosted(env) else _play)(env, episodes)
    for time, (step, flags) in enumerate(steps):
        for problem, wrong, values in _findings(spaces, step, flags):
            if problem not in problems and wrong[playing].any():
                value = "" if values is None else f" (it is {values[playing][wrong[playing]][0]:g})"
                problems[problem] = f"{value} after {f'step {time}' if time else 'reset'}"
        report.returns[playing] += step.reward[playing]
        report.lengths[playing] = time
        report.terminated[playing] = step.terminated[playing]
        report.truncated[playing] = step.truncated[playing]
        playing &= ~step.ended
        if not playing.any() or time in (limit, max_steps):
            break
    steps.close()
    if playing.any() and time == limit:
        problems[f"episodes outlast max_steps_in_episode={limit}"] = "; count up state.time"
    elif playing.any() and limit is None:
        never = f"{playing.sum()} of {episodes} episodes have not ended after {max_steps:,} steps"
        problems[never] = "; give it max_steps_in_episode, or wrap it in purerl.envs.time_limit"
    if problems:
        raise UsageError(f"{env.name} fails its check:\n" + "\n".join(map(_item, problems.items())))
    return report


def _item(problem: tuple[str, str]) -> str:
    return "- " + "".join(problem)


def _play(env: Env, episodes: int) -> _Steps:
    """The reset and each step, on the host, with flags for problems that show on the device."""
    step, time = _reset(env, episodes), 0
    flags: dict[str, Array] = {}
    while True:
        yield jax.device_get((step._replace(state=None), flags))
        step, flags = _step(env, step, time := time + 1)


def _play_on_the_host(env: Env, episodes: int) -> _Steps:
    from purerl.envs.hosted.copies import Copies

    choose, no = jax.jit(jax.vmap(partial(_at_random, env))), np.zeros(episodes, bool)
    with Copies(env, episodes) as copies:
        played = Played(obs := copies.reset(0), np.zeros(episodes), no, no, {})
        for time in itertools.count():
            yield Transition(played.obs, None, *played[1:], None), {}  # type: ignore[arg-type]
            played, obs = copies.step(choose(jax.random.split(jax.random.key(time), episodes), obs))


def _at_random(env: Env, key: Array, obs: Tree) -> Tree:
    space, mask = env.task.actions, env.task.observations.mask(obs)
    return space.to_env(uniform_action(space, draw_noise(key, space, ()), mask)[0])


@up_to_date
@partial(jax.jit, static_argnames="episodes")
def _reset(env: Env, episodes: int) -> Transition:
    keys = jax.random.split(jax.random.key(0), episodes)
    return jax.vmap(lambda key: Transition.of(*env.reset(key), 0.0, False))(keys)


@up_to_date
@jax.jit
@explained()
def _step(env: Env, last: Transition, time: int) -> tuple[Transition, dict[str, Array]]:
    def one(key: Array, last: Transition) -> tuple[Transition, dict[str, Array]]:
        action_key, key = jax.random.split(key)
        action, mask = _at_random(env, action_key, last.obs), env.task.observations.mask(last.obs)
        jax.eval_shape(env.step, key, last.state, action)  # as training takes it, with the reset
        step = env.simulator.transition(key, last.state, action, env.params)
        check_unchanged("obs", last.obs, step.obs)
        before, after = _nans(last.state), _nans(step.state)
        flags = {f"state{field} is NaN": after[field] & ~before[field] for field in after}
        if mask is not None:  # some games end only with the move that a trapped player must make
            stuck = ~mask.any(-1).all() & ~step.ended
            flags[f"obs[{MASK_KEY!r}] allowed no action, yet the episode goes on"] = stuck
        return step, flags

    return jax.vmap(one)(jax.random.split(jax.random.key(time), len(last.reward)), last)


def _nans(state: Tree) -> dict[str, Array]:
    """By field, named as the user would: without what wraps the state."""
    return {
        keystr(path).replace(".inner", ""): jnp.isnan(x).any()
        for path, x in jax.tree.leaves_with_path(state)
        if jnp.issubdtype(x.dtype, jnp.floating)
    }


def _declared_wrongly(env: Env, spaces: dict[Any, Any]) -> Iterator[tuple[str, str]]:
    fields = dict(jax.tree.leaves_with_path(env.task.observations.map(lambda field: field)))
    for path, space in spaces.items():
        if path not in fields:
            yield f"obs{keystr(path)} is declared as one array", ", but the observation has none"
        elif declared.kind_of(space) != "Discrete" and _shape(space) != fields[path].shape:
            real = f", but has {fields[path].shape}"
            yield f"obs{keystr(path)} is declared with shape {_shape(space)}", real


def _shape(space: Any) -> tuple[int, ...]:
    return declared.shape_of(space) if hasattr(space, "low") else declared.bounds(space)[0].shape


def _findings(
    spaces: dict[Any, Any], step: Transition, flags: dict[str, np.ndarray]
) -> Iterator[_Finding]:
    for problem, wrong in flags.items():
        yield problem, wrong, None
    reward = np.asarray(step.reward)
    yield "the reward is not finite", ~np.isfinite(reward), reward
    for path, x in jax.tree.leaves_with_path(step.obs):
        name, space = f"obs{keystr(path)}", spaces.get(path)
        yield f"{name} is not finite", ~np.isfinite(x), x
        if space is None:
            continue
        if declared.kind_of(space) == "Discrete":
            low, high = map(int, declared.bounds(space))
            outside = (x < low) | (x >= high + 1)
            yield f"{name} is outside {labels_text(high - low + 1, low)}", outside, x
        elif _shape(space) == x.shape[1:]:
            low, high = declared.bounds(space)  # type: ignore[assignment]
            rounding = 0 if x.dtype.kind in "biu" else 1e-5
            slack = rounding * np.abs(np.where(np.isfinite(x), x, 0), dtype=float)
            yield f"{name} is below its space's lower bound", x + slack < low, x
            yield f"{name} is above its space's upper bound", x - slack > high, x
