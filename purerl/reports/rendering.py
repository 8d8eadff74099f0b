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
from purerl.errors import UsageError
from purerl.own_code import up_to_date
from purerl.training import Policy, evaluate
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
    """
    from PIL import Image

    from purerl.reports import scenes

    env, key, path = make_env(env), as_key(key), Path(path)
    max_steps = Count()("max_steps", max_steps)
    Real(0, 50, exclude=(0,))("fps", fps)  # viewers slow down anything faster
    if path.suffix.lower() != ".gif" or not path.parent.is_dir():
        raise UsageError(f"the path must end in .gif and lie in a folder that exists, got {path}")
    jax.eval_shape(
        lambda: evaluate(key, policy, env, episodes=1)
    )  # refuses a policy that does not fit
    if policy.diverged:
        raise UsageError("this policy has diverged, so there is no episode to show")
    length = min(max_steps, env.task.max_steps or max_steps)
    obs, state, reward, ended = _play(key, policy, env, length, bool(greedy))
    length = int(np.argmax(ended)) + 1 if np.any(ended) else length
    obs, state = jax.tree.map(lambda x: x[:length], jax.device_get((obs, state)))
    returns = np.cumsum(np.asarray(reward)[:length])
    scene = scenes.scene_for(env, obs)
    frames = []
    for t in range(length):
        seen, inner = jax.tree.map(lambda x, t=t: x[t], (obs, state))
        frame = scene(seen) if draw is None else Image.fromarray(np.asarray(draw(seen, inner)))
        frames.append(scenes.captioned(frame, f"step {t + 1}    return {returns[t]:.4g}"))
    with saving(path) as file:
        frames[0].save(
            file, "GIF", save_all=True, append_images=frames[1:], duration=1000 / fps, loop=0
        )
    return Animation(path, float(returns[-1]), length)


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
