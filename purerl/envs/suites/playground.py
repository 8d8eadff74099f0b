"""The adapter for MuJoCo Playground."""

from typing import Any

import jax
from mujoco_playground import registry

from purerl.envs.env import Env
from purerl.envs.parameters import whole_number
from purerl.envs.suites.physics import from_physics

# The first is `max_steps_in_episode` here, and the others need Playground's Warp backend.
_NOT_OFFERED = ("episode_length", "impl", "vision")


def tasks() -> list[str]:
    return list(registry.ALL_ENVS)


def keywords(task: str) -> dict[str, Any]:
    config = registry.get_default_config(task).to_dict()
    leaves = jax.tree.leaves_with_path(config, is_leaf=lambda x: not isinstance(x, dict))
    flat = {jax.tree_util.keystr(path, simple=True, separator="."): x for path, x in leaves}
    return {name: x for name, x in flat.items() if not name.startswith(_NOT_OFFERED)}


def build(env_id: str, task: str, settings: dict[str, Any], limit: int | None) -> Env:
    config = registry.get_default_config(task)
    with config.ignore_type():  # lists come as tuples
        config.update_from_flattened_dict({**settings, "impl": "jax"})
    repeats = whole_number("action_repeat", config.action_repeat)
    limit = limit or -(-config.episode_length // repeats)
    return from_physics(env_id, registry.load(task, config), limit, repeats)
