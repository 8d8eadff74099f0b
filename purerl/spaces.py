"""What an agent sees and does: the observation and action spaces of a task."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import log_ndtr, ndtr

from purerl.distributions import Categorical, MultiCategorical, mask_logits
from purerl.errors import UsageError
from purerl.pytrees import Tree, pytree, static

MASK_KEY = "action_mask"


@pytree
class Discrete:
    """One of `n` actions."""

    n: int = static()

    @property
    def noise_shape(self) -> tuple[int, ...]:
        return (self.n,)

    def example(self) -> Array:
        return jnp.zeros((), jnp.int32)

    def distribution(self, logits: Array, mask: Array | None) -> Categorical:
        return Categorical(mask_logits(logits, mask))

    def to_env(self, action: Array) -> Array:
        return action.astype(jnp.int32)

    def from_env(self, action: Tree) -> Array:
        return jnp.asarray(action)


@pytree
class MultiDiscrete:
    """Several choices at once, the i-th from `sizes[i]` options.

    The environment gets an array of `shape` counted from `starts`, or a tuple or dict of
    scalars if `structure` is given.
    """

    sizes: tuple[int, ...] = static()
    starts: tuple[int, ...] = static(default=(0,))
    shape: tuple[int, ...] = static(default=(-1,))
    structure: Any = static(default=None)

    @property
    def noise_shape(self) -> tuple[int, ...]:
        return (len(self.sizes), max(self.sizes))

    def example(self) -> Array:
        return jnp.zeros(len(self.sizes), jnp.int32)

    def distribution(self, logits: Array, mask: Array | None) -> MultiCategorical:
        exists = jnp.arange(max(self.sizes)) < np.array(self.sizes)[:, None]
        return MultiCategorical(mask_logits(mask_logits(logits, mask), exists))

    def to_env(self, action: Array) -> Tree:
        action = (action + np.array(self.starts)).astype(jnp.int32)
        if self.structure is None:
            return action.reshape(self.shape)
        return self.structure.unflatten(list(action))

    def from_env(self, action: Tree) -> Array:
        """The inverse of `to_env`, with any leading axes."""
        if self.structure is not None:
            action = jnp.stack(jnp.broadcast_arrays(*self.structure.flatten_up_to(action)), -1)
        shape = (
            self.shape if self.structure is None and -1 not in self.shape else (len(self.sizes),)
        )
        return _flat_action(action, shape) - np.array(self.starts)


@pytree
class Box:
    """Real actions between `low` and `high`, which `make_env` makes flat arrays.

    Agents work in unit actions, where -1 and 1 are the bounds, so that no setting depends on
    the environment's units. A dimension that lacks a bound is not scaled.
    """

    low: Any
    high: Any
    shape: tuple[int, ...] = static()
    bounded: bool = static(default=True)  # `make_env` works it out

    @property
    def noise_shape(self) -> tuple[int, ...]:
        return (math.prod(self.shape),)

    @property
    def center_and_scale(self) -> tuple[Array, Array]:
        finite = is_finite_bound(self.low) & is_finite_bound(self.high)
        low, high = jnp.where(finite, self.low, -1.0), jnp.where(finite, self.high, 1.0)
        return jnp.clip((low + high) / 2, self.low, self.high), (high - low) / 2

    def example(self) -> Array:
        return jnp.zeros(self.noise_shape, jnp.float32)

    def to_env(self, action: Array) -> Array:
        center, scale = self.center_and_scale
        return jnp.clip(center + scale * action, self.low, self.high).reshape(self.shape)

    def from_env(self, action: Tree) -> Array:
        """The inverse of `to_env`, with any leading axes."""
        center, scale = self.center_and_scale
        return (_flat_action(action, self.shape) - center) / jnp.where(scale > 0, scale, 1.0)


ActionSpace = Discrete | MultiDiscrete | Box


def _flat_action(action: Tree, shape: tuple[int, ...]) -> Array:
    array = jnp.asarray(action)
    leading = array.shape[: max(array.ndim - len(shape), 0)]
    if array.shape != leading + shape:
        raise UsageError(f"an action has shape {shape}, got {array.shape}")
    return array.reshape(*leading, math.prod(shape))


def is_finite_bound(bound: Any) -> Any:
    """Some environments write the largest float32 for "no bound"."""
    return abs(bound) < 1e30


def draw_noise(key: Array, space: ActionSpace, shape: tuple[int, ...]) -> Array:
    """The noise that a distribution over `space` takes in `sample_with`."""
    draw = jax.random.normal if isinstance(space, Box) else jax.random.gumbel
    return draw(key, (*shape, *space.noise_shape), jnp.float32)


def noise_from_normal(space: ActionSpace, normal: Array) -> Array:
    """Standard normal noise turned, quantile for quantile, into that of `draw_noise`."""
    return normal if isinstance(space, Box) else -jnp.log(-log_ndtr(normal))


def uniform_action(space: ActionSpace, noise: Array, mask: Array | None) -> tuple[Array, Array]:
    """An action drawn evenly from the allowed ones, and its log-probability."""
    if isinstance(space, Box):
        return 2.0 * ndtr(noise) - 1.0, jnp.full(noise.shape[:-1], -noise.shape[-1] * math.log(2))
    uniform = space.distribution(jnp.zeros_like(noise), mask)
    action = uniform.sample_with(noise)
    return action, uniform.log_prob(action)


@dataclass(frozen=True)
class Field:
    """One array of an observation."""

    shape: tuple[int, ...]
    dtype: np.dtype
    categories: int | None = None  # set where the value is a label, not a quantity
    binary: bool = False  # known to hold only 0 and 1, so it can be stored as bits


@dataclass(frozen=True)
class Observations:
    """The structure of an observation: one array, or any tree of them.

    In a dict, the entry "action_mask" says which discrete actions are allowed.
    """

    structure: Any
    fields: tuple[Field, ...]

    def map(self, function: Callable[..., Any], *observations: Tree) -> Tree:
        """`function(field, *arrays)` for each field."""
        return jax.tree.map(function, self.structure.unflatten(self.fields), *observations)

    def example(self) -> Tree:
        return self.map(lambda field: jnp.zeros(field.shape, field.dtype))

    def narrow(self, obs: Tree) -> Tree:
        """The observation as it is stored."""
        return self.map(lambda field, x: x.astype(bool if field.binary else field.dtype), obs)

    def widen(self, obs: Tree) -> Tree:
        """The observation as the environment gave it."""
        return self.map(lambda field, x: x.astype(field.dtype), obs)

    def mask(self, obs: Tree) -> Array | None:
        return obs[MASK_KEY].astype(bool) if _has_mask(obs) else None

    def features(self, obs: Tree) -> Tree:
        """What a network takes: floats, with labels one-hot and without the mask."""

        def encode(field: Field, x: Array) -> Array:
            if field.categories is None:
                return x.astype(jnp.float32)
            return jax.nn.one_hot(x, field.categories, dtype=jnp.float32)

        return _without_mask(self.map(encode, obs))

    def statistics_like(self) -> Tree:
        """Zeros in the shape of each feature's mean. Images and labels have one mean each."""

        def zeros(field: Field) -> Array:
            pooled = field.categories is not None or len(field.shape) >= 3
            return jnp.zeros(() if pooled else field.shape, jnp.float32)

        return _without_mask(self.map(zeros))

    def as_batch(self, obs: Tree) -> tuple[Tree, tuple[int, ...]]:
        """A user's observations with one leading axis, and the leading axes that they had."""
        try:
            arrays = [jnp.asarray(x) for x in self.structure.flatten_up_to(obs)]
        except (TypeError, ValueError) as error:
            raise UsageError(f"an observation must be laid out as {self.structure}") from error
        leading = arrays[0].shape[: max(arrays[0].ndim - len(self.fields[0].shape), 0)]
        for field, x in zip(self.fields, arrays, strict=True):
            if x.shape != leading + field.shape:
                raise UsageError(f"an observation has shape {field.shape}, got {x.shape}")
        flat = [x.reshape(-1, *x.shape[len(leading) :]) for x in arrays]
        return self.structure.unflatten(flat), leading


def _has_mask(obs: Tree) -> bool:
    return isinstance(obs, Mapping) and MASK_KEY in obs


def _without_mask(obs: Tree) -> Tree:
    return {name: x for name, x in obs.items() if name != MASK_KEY} if _has_mask(obs) else obs


@pytree
class Task:
    """All that an agent knows of its environment."""

    actions: ActionSpace
    observations: Observations = static()
    max_steps: int | None = static()

    @property
    def shapes(self) -> str:
        """In words, all that a policy must match."""
        observed = ", ".join(
            f"Discrete({field.categories})" + (f" x {field.shape}" if field.shape else "")
            if field.categories
            else str(field.shape)
            for field in self.observations.fields
        )
        actions = f"{type(self.actions).__name__}({', '.join(map(str, self.actions.noise_shape))})"
        return f"observations {observed} and actions {actions}"

    def check(self) -> None:
        """Raise if the observation holds a mask that does not fit the actions."""
        fields = self.observations.map(lambda field: field)
        if not _has_mask(fields):
            return
        if isinstance(self.actions, Box):
            raise UsageError(f"{MASK_KEY} needs discrete actions, and these are continuous")
        needed, shape = self.actions.noise_shape, getattr(fields[MASK_KEY], "shape", None)
        if shape != needed:
            raise UsageError(f"{MASK_KEY} must be one array of shape {needed}, got {shape}")
