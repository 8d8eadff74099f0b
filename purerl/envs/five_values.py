"""Steps in the style of gymnax before 1.1, which return `(obs, state, reward, done, info)`.

Such wrappers expect five values of the environment inside them, and pass on neither the kind of
ending nor the final observation. Those come from tracing the step twice more: as if that
environment had no time limit, and as if it never ended.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from purerl.base.jaxprs import depends
from purerl.base.pytrees import Tree
from purerl.base.rules import MAX_INT32
from purerl.envs import navix
from purerl.envs.declared import action_space
from purerl.envs.gymnax_import import Environment
from purerl.envs.parameters import LIMIT
from purerl.envs.pretences import ENDLESS, UNLIMITED, as_if, held_by, layers, patched, pretence
from purerl.errors import UsageError
from purerl.own_code import cached

_FINAL = "final_observation"
_converting = jax.make_user_context(False)  # so that no other thread, and no cache, is misled


class SixValues:
    """A wrapper that gives gymnax's six values for any mix of the two styles."""

    def __init__(self, env: Any) -> None:
        self.env, self.default_params = env, getattr(env, "default_params", None)
        self.name = getattr(env, "name", type(env).__name__)
        adapters = [x for x in layers(env) if navix.is_its_adapter(x)]
        self.navix = adapters[:1]
        self.stand_in = navix.Mended(adapters[0]) if adapters else None
        self.expects: list[tuple[Any, int]] = []  # inner layers, and how many values each must give
        self.hides_limit = False  # its `step_env` may count the limit as an ending
        self.knows_endings = True

    def __getattr__(self, name: str) -> Any:
        if name in ("reset", "step_env", "action_space", "observation_space"):
            return getattr(self.env, name)
        raise AttributeError(name)

    def step(self, key: Array, state: Tree, action: Tree, params: Tree) -> tuple[Any, ...]:
        obs, after, reward, done, info = self.five(key, state, action, params)
        done = terminated = jnp.asarray(done, bool)
        if not self.knows_endings:
            return obs, after, reward, done, False, {**info, _FINAL: obs}
        if pretence.value is None:
            unlimited = params
            if self.hides_limit:
                unlimited = dataclasses.replace(params, **{LIMIT: MAX_INT32})
            with as_if(self, UNLIMITED):
                terminated = done & jnp.asarray(self.five(key, state, action, unlimited)[3], bool)
        # `corrected_step` finds any final observation that is missing.
        is_genuine = all(count == 5 for _, count in self.expects)
        final = info.get(_FINAL) if is_genuine else None
        return obs, after, reward, terminated, done & ~terminated, {**info, _FINAL: final}

    def five(self, *args: Any) -> tuple[Any, ...]:
        with self.converting():
            return _giving(5, self.env.step)(*args)

    @contextlib.contextmanager
    def converting(self) -> Iterator[None]:
        with _converting(True), contextlib.ExitStack() as stack:
            for adapter in self.navix:
                step = _if_converting(self.stand_in.step, adapter.step)  # type: ignore[union-attr]
                stack.enter_context(patched(adapter, {"step": step}))
            for layer, count in self.expects:
                step = _if_converting(_giving(count, layer.step), layer.step)
                stack.enter_context(patched(layer, {"step": step}))
            yield


def _if_converting(ours: Callable[..., Any], theirs: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: (ours if _converting.value else theirs)(*args, **kwargs)


def _giving(count: int, step: Callable[..., Any]) -> Callable[..., tuple[Any, ...]]:
    def converted(*args: Any, **kwargs: Any) -> tuple[Any, ...]:
        values = tuple(step(*args, **kwargs))
        if len(values) not in (5, 6):
            raise UsageError(f"a gymnax step returns five or six values, got {len(values)}")
        if len(values) == count:
            return values
        obs, state, reward, *flags, info = values
        if count == 5:
            return obs, state, reward, jnp.logical_or(*flags), info
        return obs, state, reward, *flags, jnp.array(False), {_FINAL: obs, **info}

    return converted


def with_six_values(env: Any, may_lose_endings: bool) -> Any:
    """The environment itself, if its step already is in the style of gymnax 1.1."""
    if isinstance(env, SixValues):
        return env
    mended = _mended(env)
    if mended is not env and not (mended.knows_endings or may_lose_endings):
        raise UsageError(
            f"the step of {type(env).__name__} returns five values, and no gymnax environment "
            "inside it tells whether each `done` is a time limit, or what the final_observation "
            "was. Use env_from_functions, or count every ending as a termination with: "
            "purerl.make_env(env, time_limit_terminates=True)"
        )
    return mended


@cached
def _mended(env: Any) -> Any:
    with jax.core.eval_context():  # also inside a user's jit
        if hasattr(env, "default_params") and _count(env) == 6:
            return env
        six = SixValues(env)
        for layer in reversed(layers(env)):
            if held_by(layer):
                _find_what_it_expects(six, layer)
            elif isinstance(layer, Environment) and not navix.is_its_adapter(layer):
                six.hides_limit |= _count(layer) == 5

        def done(*args: Any) -> tuple[Array, Array]:
            real = _trial(six.five, env, *args)[3]
            with as_if(six, ENDLESS):
                return real, _trial(six.five, env, *args)[3]

        # Its endings must come from the environment inside, and from nothing else.
        args = _example(env)
        is_opaque = jax.make_jaxpr(done)(*args).effects or depends(done, *args) != (True, False)
        has_limit = hasattr(six.default_params, LIMIT)
        six.knows_endings = not is_opaque and (has_limit or not six.hides_limit)
    return six


def _find_what_it_expects(six: SixValues, layer: Any) -> None:
    known = six.expects
    for count in (5, 6):
        six.expects = [*known, *((inner, count) for inner in held_by(layer))]
        with six.converting():
            if _count(layer) is not None:
                return


def _count(layer: Any) -> int | None:
    """How many values its step returns, unless it unpacks another number than it gets."""
    try:
        return len(jax.eval_shape(lambda *args: _trial(layer.step, layer, *args), *_example(layer)))
    except ValueError as error:
        if "values to unpack" in str(error):
            return None
        if "vmap was requested to map" in str(error):
            raise UsageError(
                f"{type(layer).__name__} steps a batch of environments, and purerl batches them "
                "itself; leave out VecEnv and the NormalizeVec wrappers, and see the settings "
                "normalize_observations and normalize_rewards"
            ) from error
        raise


def _example(env: Any) -> tuple[Tree, ...]:
    params, key = getattr(env, "default_params", None), jax.random.key(0)
    actions = action_space(env.action_space(params))
    state = jax.eval_shape(lambda: env.reset(key, params)[1])
    return key, state, jax.eval_shape(lambda: actions.to_env(actions.example()))


def _trial(step: Callable[..., Any], env: Any, *args: Any) -> tuple[Any, ...]:
    return tuple(step(*args, getattr(env, "default_params", None)))
