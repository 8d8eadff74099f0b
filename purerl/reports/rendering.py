"""An episode as a GIF."""

import base64
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from purerl.base.files import saving
from purerl.base.pytrees import Tree
from purerl.base.rules import Count, Real
from purerl.envs import Env, EnvLike, make_env
from purerl.envs.hosted import is_hosted
from purerl.errors import UsageError
from purerl.own_code import up_to_date
from purerl.training import Policy
from purerl.training.evaluation import check_policy_fits
from purerl.training.state import as_key


class Animation(NamedTuple):
    """A GIF on disk, which a notebook shows."""

    path: Path
    episode_return: float
    episode_length: int

    def _repr_html_(self) -> str:
        return (
            f'<img src="data:image/gif;base64,{base64.b64encode(self.path.read_bytes()).decode()}">'
        )


def render(
    key: jax.Array,
    policy: Policy,
    env: EnvLike,
    path: str | os.PathLike[str] = "episode.gif",
    greedy: bool = True,
    max_steps: int = 1_000,
    fps: float = 25,
    draw: Callable[[Tree, Tree], np.ndarray] | None = None,
) -> Animation:
    """Play one episode, for `max_steps` at most, and save it as a GIF.

    Classic control tasks are drawn as scenes, image observations as they are, and others as bars.
    `draw(obs, state)` can give each frame instead, as a [height, width, 3] array of bytes.
    A Gymnasium environment is its own `state`, and draws itself if it can.
    """
    from PIL import Image

    from purerl.reports import scenes

    env, key, path = make_env(env), as_key(key), Path(path)
    max_steps = Count()("max_steps", max_steps)
    Real(0, 50, exclude=(0,))("fps", fps)  # viewers slow down anything faster
    if path.suffix.lower() != ".gif" or not path.parent.is_dir():
        raise UsageError(f"the path must end in .gif and lie in a folder that exists, got {path}")
    check_policy_fits(policy, env)
    policy.initial_memory()  # refuses a batch of policies
    if policy.diverged:
        raise UsageError("this policy has diverged, so there is no episode to show")
    length = min(max_steps, env.task.max_steps or max_steps)
    play = _episode_on_the_host if is_hosted(env) else _episode
    obs, rewards, pictures = play(key, policy, env, length, bool(greedy), draw)
    scene, returns, length = scenes.scene_for(env, obs), np.cumsum(rewards), len(rewards)
    frames = []
    for t in range(length):
        frame = Image.fromarray(np.asarray(pictures[t])) if pictures else scene(_at(obs, t))
        frames.append(scenes.captioned(frame, f"step {t + 1}    return {returns[t]:.4g}"))
    with saving(path) as file:
        frames[0].save(
            file, "GIF", save_all=True, append_images=frames[1:], duration=1000 / fps, loop=0
        )
    return Animation(path, float(returns[-1]), length)


def _at(tree: Tree, time: int) -> Tree:
    return jax.tree.map(lambda x: x[time], tree)


def _episode(key: jax.Array, policy: Policy, env: Env, length: int, greedy: bool, draw: Any) -> Any:
    """Each step's observation and reward, and its picture if there is a way to `draw` one."""
    obs, state, reward, ended = _play(key, policy, env, length, greedy)
    length = int(np.argmax(ended)) + 1 if np.any(ended) else length
    obs, state, reward = jax.tree.map(lambda x: x[:length], jax.device_get((obs, state, reward)))
    return obs, reward, draw and [np.array(draw(*_at((obs, state), t))) for t in range(length)]


def _episode_on_the_host(
    key: jax.Array, policy: Policy, env: Env, length: int, greedy: bool, draw: Any
) -> Any:
    from purerl.envs.hosted.adapter import for_rendering
    from purerl.envs.hosted.copies import Copies
    from purerl.reports import scenes

    seen, rewards, pictures, memory = [], [], [], policy.initial_memory()
    with Copies(for_rendering(env, by_itself=not draw and not scenes.has_scene(env)), 1) as copies:
        obs, own = copies.reset(jax.random.key_data(key)), copies.envs.envs[0].env
        for action_key in jax.random.split(key, length):
            seen.append(_at(obs, 0))
            if draw or own.render_mode == "rgb_array":
                pictures.append(np.array(draw(seen[-1], own) if draw else own.render()))
            action, memory = policy.step(action_key, memory, obs, greedy)
            played, obs = copies.step(action)
            rewards.append(played.reward[0])
            if played.terminated[0] or played.truncated[0]:
                break
    return jax.tree.map(lambda *rows: np.array(rows), *seen), rewards, pictures


@up_to_date
@partial(jax.jit, static_argnames=("length", "greedy"))
def _play(key: jax.Array, policy: Policy, env: Env, length: int, greedy: bool) -> Any:
    def step(carry: Tree, key: jax.Array) -> tuple[Tree, Tree]:
        obs, state, memory = carry
        action_key, env_key = jax.random.split(key)
        action, memory = policy.step(action_key, memory, obs, greedy)
        outcome = env.step(env_key, state, action)
        ended = jnp.logical_or(outcome.terminated, outcome.truncated)
        return (outcome.obs, outcome.state, memory), (obs, state, outcome.reward, ended)

    keys = jax.random.split(key, length + 1)
    return jax.lax.scan(step, (*env.reset(keys[0]), policy.initial_memory()), keys[1:])[1]
