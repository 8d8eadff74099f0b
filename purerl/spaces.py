"""What an agent sees and does: the observation and action spaces of a task."""

import math
from collections.abc import Callable, Container, Mapping, Sized
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import log_ndtr, ndtr

from purerl.base.pytrees import Tree, pytree, static
from purerl.distributions import Categorical, MultiCategorical, mask_logits
from purerl.errors import UsageError

MASK_KEY = "action_mask"
PRIVILEGED_KEY = "privileged_state"


@pytree
class Discrete:
    """One of `n` actions, which the environment counts from `start`."""

    n: int = static()
    start: int = static(default=0)

    @property
    def noise_shape(self) -> tuple[int, ...]:
        return (self.n,)

    def example(self) -> Array:
        return jnp.zeros((), jnp.int32)

    def distribution(self, logits: Array, mask: Array | None) -> Categorical:
        return Categorical(mask_logits(logits, mask))

    def to_env(self, action: Array) -> Array:
        return (action + self.start if self.start else action).astype(jnp.int32)

    def from_env(self, action: Tree) -> Array:
        return jnp.asarray(action, jnp.int32) - self.start


@pytree
class MultiDiscrete:
    """Several choices at once, the i-th from `sizes[i]` options.

    The environment gets an array of `shape`, counted from `starts`. If `structure` is given, it
    gets a tuple or dict of arrays instead, whose shapes and dtypes are `parts`.
    """

    sizes: tuple[int, ...] = static()
    starts: tuple[int, ...] = static(default=(0,))
    shape: tuple[int, ...] = static(default=(-1,))
    structure: Any = static(default=None)
    parts: tuple[tuple[tuple[int, ...], str], ...] = static(default=())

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
        arrays, used = [], 0
        for shape, dtype in self.parts:
            arrays.append(
                action[used : (used := used + math.prod(shape))].reshape(shape).astype(dtype)
            )
        return self.structure.unflatten(arrays)

    def from_env(self, action: Tree) -> Array:
        """The inverse of `to_env`, with any leading axes."""
        if self.structure is None:
            shape = (len(self.sizes),) if -1 in self.shape else self.shape
            return flat_action(action, shape).astype(jnp.int32) - np.array(self.starts)
        given = zip(_arrays_of("an action", self.structure, action), self.parts, strict=True)
        flat = [flat_action(x, shape).astype(jnp.int32) for x, (shape, _) in given]
        leading = jnp.broadcast_shapes(*(x.shape[:-1] for x in flat))
        flat = [jnp.broadcast_to(x, (*leading, x.shape[-1])) for x in flat]
        return jnp.concatenate(flat, -1) - np.array(self.starts)


@pytree
class Box:
    """Real actions between `low` and `high`, which `make_env` makes flat arrays.

    Agents work in unit actions, where -1 and 1 are the bounds, so that no setting depends on
    the environment's units. A dimension that lacks a bound is not scaled.
    """

    low: Any
    high: Any
    shape: tuple[int, ...] = static()
    # `make_env` works these two out.
    bounded: bool = static(default=True)
    pinned: bool = static(default=False)  # the bounds of some dimension are equal

    @property
    def noise_shape(self) -> tuple[int, ...]:
        return (math.prod(self.shape),)

    @property
    def center_and_scale(self) -> tuple[Array, Array]:
        finite = is_finite_bound(self.low) & is_finite_bound(self.high)
        low, high = jnp.where(finite, self.low, -1.0), jnp.where(finite, self.high, 1.0)
        return jnp.clip((low + high) / 2, self.low, self.high), (high - low) / 2

    @property
    def center_and_unit(self) -> tuple[Array, Array]:
        """With 1 for the scale of a dimension whose bounds are equal, so that it can divide."""
        center, scale = self.center_and_scale
        return center, jnp.where(scale > 0, scale, 1.0)

    def example(self) -> Array:
        return jnp.zeros(self.noise_shape, jnp.float32)

    def to_env(self, action: Array) -> Array:
        center, scale = self.center_and_scale
        return jnp.clip(center + scale * action, self.low, self.high).reshape(self.shape)

    def from_env(self, action: Tree) -> Array:
        """The inverse of `to_env`, with any leading axes."""
        center, unit = self.center_and_unit
        return (flat_action(action, self.shape) - center) / unit


ActionSpace = Discrete | MultiDiscrete | Box


def flat_action(action: Tree, shape: tuple[int, ...]) -> Array:
    array = jnp.asarray(action)
    leading = array.shape[: max(array.ndim - len(shape), 0)]
    if array.shape != leading + shape:
        raise UsageError(f"an action has shape {shape}, got {array.shape}")
    return array.reshape(*leading, math.prod(shape))


def _arrays_of(what: str, structure: Any, tree: Tree) -> list[Array]:
    """The arrays of a user's tree, in which any mapping can stand for another."""

    def entry(tree: Tree, step: Any) -> Tree:
        key = getattr(step, "key", getattr(step, "name", getattr(step, "idx", None)))
        return (
            tree[key]
            if isinstance(tree, Mapping) or not isinstance(key, str)
            else getattr(tree, key)
        )

    def arrays(structure: Any, tree: Tree) -> list[Array]:
        like = structure.unflatten([0] * structure.num_leaves)
        if jax.tree_util.all_leaves([like]):
            return [jnp.asarray(tree)]
        steps = jax.tree.leaves_with_path(like, is_leaf=lambda node: node is not like)
        if hasattr(tree, "shape") or (isinstance(tree, Sized) and len(tree) != len(steps)):
            raise ValueError
        pairs = zip(structure.children(), steps, strict=True)
        return [x for child, ((step,), _) in pairs for x in arrays(child, entry(tree, step))]

    try:
        return [jnp.asarray(x) for x in structure.flatten_up_to(tree)]
    except (TypeError, ValueError):
        try:
            return arrays(structure, tree)
        except (TypeError, ValueError, LookupError, AttributeError) as error:
            raise UsageError(f"{what} must be laid out as {structure}") from error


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
    start: int = 0  # the first label


def may_be_channels_first(shape: tuple[int, ...]) -> bool:
    """As (4, 32, 64) and (12, 8, 8) may. Up to four entries on the last axis are colours."""
    if len(shape) != 3:
        return len(shape) > 3
    first, middle, last = shape
    return (first < min(middle, last) and last > 4) or first != middle == last > 5


def check_channels(reader: str, shape: tuple[int, ...], channels_first: bool | None) -> None:
    """Refuse to guess where the channels are, unless the shape is plainly channels last."""
    if channels_first not in (None, True, False):
        raise UsageError(f"channels_first must be True or False, got {channels_first!r}")
    if channels_first is None and may_be_channels_first(shape):
        raise UsageError(
            f"an image of shape {shape} may have its channels first; "
            f"say so with {reader}(..., channels_first=True), or else give channels_first=False"
        )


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

    @property
    def entries(self) -> tuple[str, ...]:
        """The names in a dict, without the mask. Any other observation has none."""
        fields = _without_mask(self.map(lambda field: field))
        return tuple(fields) if isinstance(fields, Mapping) else ()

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
            x = x.astype(jnp.int32) - field.start if field.start else x
            return jax.nn.one_hot(x, field.categories, dtype=jnp.float32)

        return _without_mask(self.map(encode, obs))

    def statistics_like(self) -> Tree:
        """Zeros in the shape of each feature's mean. Images and labels have one mean each."""

        def zeros(field: Field) -> Array:
            pooled = field.categories is not None or len(field.shape) >= 3
            return jnp.zeros(() if pooled else field.shape, jnp.float32)

        return _without_mask(self.map(zeros))

    def without(self, names: Container[str]) -> "Observations":
        """Of a dict that lacks those entries."""
        if not names:
            return self
        kept = {k: x for k, x in self.map(lambda field: field).items() if k not in names}
        fields, structure = jax.tree.flatten(kept)
        return Observations(structure, tuple(fields))

    def completed(self, obs: Tree, missing: Container[str], leading: tuple[int, ...] = ()) -> Tree:
        """From an observation `without` some entries, with zeros for those."""
        if not missing:
            return obs
        blank = self.map(lambda field: jnp.zeros(leading + field.shape, field.dtype))
        return jax.tree.map_with_path(
            lambda path, x: x if path[0].key in missing else obs[path[0].key],
            blank,
            is_leaf=lambda node: node is not blank,
        )

    def as_batch(self, obs: Tree) -> tuple[Tree, tuple[int, ...]]:
        """A user's observations with one leading axis, and the leading axes that they had."""
        arrays = _arrays_of("an observation", self.structure, obs)
        leading = arrays[0].shape[: max(arrays[0].ndim - len(self.fields[0].shape), 0)]
        for field, x in zip(self.fields, arrays, strict=True):
            if x.shape != leading + field.shape:
                raise UsageError(f"an observation has shape {field.shape}, got {x.shape}")
        flat = [x.reshape(-1, *x.shape[len(leading) :]) for x in arrays]
        return self.structure.unflatten(flat), leading


def labels_text(count: int, start: int) -> str:
    return f"Discrete({count}, start={start})" if start else f"Discrete({count})"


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
            labels_text(field.categories, field.start)
            + (f" x {field.shape}" if field.shape else "")
            if field.categories
            else str(field.shape)
            for field in self.observations.fields
        )
        space = self.actions
        actions = f"{type(space).__name__}({', '.join(map(str, space.noise_shape))})"
        if isinstance(space, Discrete):
            actions = labels_text(space.n, space.start)
        elif isinstance(space, MultiDiscrete) and (any(space.starts) or len(set(space.sizes)) > 1):
            actions += f" of sizes {space.sizes}" + any(space.starts) * f" from {space.starts}"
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
