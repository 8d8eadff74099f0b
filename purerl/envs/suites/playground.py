"""The adapter for MuJoCo Playground."""

import copy
from collections.abc import Callable
from typing import Any, cast

import jax
from jax import Array
from mujoco_playground import registry

from purerl.base.rules import Flag
from purerl.envs.env import Env
from purerl.envs.parameters import whole_number
from purerl.envs.suites.physics import from_physics
from purerl.errors import UsageError

# The first is `max_steps_in_episode` here, and the others need Playground's Warp backend.
_NOT_OFFERED = ("episode_length", "impl", "vision")
_RANDOMIZE = "randomize_domain"


def tasks() -> list[str]:
    return list(registry.ALL_ENVS)


def keywords(task: str) -> dict[str, Any]:
    config = registry.get_default_config(task).to_dict()
    leaves = jax.tree.leaves_with_path(config, is_leaf=lambda x: not isinstance(x, dict))
    flat = {jax.tree_util.keystr(path, simple=True, separator="."): x for path, x in leaves}
    offered = {name: x for name, x in flat.items() if not name.startswith(_NOT_OFFERED)}
    return {**offered, _RANDOMIZE: False}


def build(env_id: str, task: str, settings: dict[str, Any], limit: int | None) -> Env:
    config, randomizer = registry.get_default_config(task), None
    if Flag()(_RANDOMIZE, settings.pop(_RANDOMIZE, False)):
        randomizer = registry.get_domain_randomizer(task)
        if randomizer is None:
            raise UsageError("Playground has no domain randomiser for this task")
    with config.ignore_type():  # lists come as tuples
        config.update_from_flattened_dict({**settings, "impl": "jax"})
    repeats = whole_number("action_repeat", config.action_repeat)
    limit = limit or -(-config.episode_length // repeats)
    env = registry.load(task, config)
    if randomizer is not None:
        env = _Randomized(env, randomizer)
    return from_physics(env_id, env, limit, repeats)


class _Randomized:
    """A task whose model is drawn for each episode. The state holds the arrays that were drawn."""

    def __init__(self, env: Any, randomizer: Callable[..., Any]) -> None:
        self.env, self.randomizer, self.action_size = env, randomizer, env.action_size

    def reset(self, key: Array) -> Any:
        key, model_key = jax.random.split(key)
        models, axes = self.randomizer(self.env.mjx_model, model_key[None])
        arrays, structure = cast(Any, jax.tree.flatten(models))
        pairs = zip(arrays, structure.flatten_up_to(axes), strict=True)
        drawn = [None if axis is None else x.squeeze(axis) for x, axis in pairs]
        return _holding(drawn, self._with(drawn).reset(key))

    def step(self, state: Any, action: Array) -> Any:
        info = dict(state.info)
        drawn = info.pop(_RANDOMIZE)
        return _holding(drawn, self._with(drawn).step(state.replace(info=info), action))

    def _with(self, drawn: list[Array | None]) -> Any:
        env = copy.copy(self.env)
        arrays, structure = jax.tree.flatten(env.mjx_model)
        chosen = (x if new is None else new for x, new in zip(arrays, drawn, strict=True))
        env._mjx_model = jax.tree.unflatten(structure, chosen)  # as Playground's own trainer does
        return env


def _holding(drawn: list[Array | None], state: Any) -> Any:
    return state.replace(info={**state.info, _RANDOMIZE: drawn})
