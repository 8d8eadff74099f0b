"""Transitions, with whatever an agent has worked out about them."""

from collections.abc import Callable
from dataclasses import field
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from purerl.base.pytrees import Replaceable, Tree, merge_axes, pytree, static
from purerl.errors import UsageError


@pytree
class Batch(Replaceable):
    """Steps as [time, env] arrays or, as the `batch` of a loss term, with one axis of samples.

    A field that an agent has no use for is None.
    """

    obs: Tree
    action: Array  # as drawn: a continuous one is a unit action, and not yet clipped
    reward: Array  # after the reward normaliser
    terminated: Array
    truncated: Array
    next_obs: Tree  # at an episode's end, the observation before the reset
    memory: Tree = ()  # the networks' memory before the step
    log_prob: Any = None  # of the action, under the policy that took it
    weight: Any = None  # what the step's loss is multiplied by: 0 if it does not count

    policy: Any = None  # the action distribution before this update
    value: Any = None  # the critic before this update
    next_value: Any = None
    ratio: Any = None  # the probability of the action before this update, over `log_prob`'s
    advantage: Any = None
    target: Any = None  # what the critic should have said
    noise: Any = None  # for `out.action`
    info: dict[str, Any] = field(default_factory=dict)  # the environment's, of this step
    own_fields: dict[str, Any] = field(default_factory=dict)  # see `with_fields`

    sequence_length: int = static(default=1)  # samples form time-major sequences this long
    truncates_once: bool = static(default=False)  # no env is truncated twice in these steps

    def with_fields(self, **fields: Any) -> Self:
        """Like `replace`, and a name that is new becomes a field too.

        Its arrays have the batch's leading axes, and are shuffled and split with the others.
        """
        own = {name: fields.pop(name) for name in list(fields) if name not in vars(self)}
        for name, value in own.items():
            shapes = {jnp.shape(x)[: self.reward.ndim] for x in jax.tree.leaves(value)}
            if hasattr(Batch, name):
                raise UsageError(f"a batch uses the name {name} itself; choose another")
            if wrong := shapes - {self.reward.shape}:
                raise UsageError(
                    f"the field {name} must start with the batch's axes {self.reward.shape}, "
                    f"got {wrong.pop()}"
                )
        return self.replace(**fields, own_fields=self.own_fields | own)

    def __getattr__(self, name: str) -> Any:
        own = vars(self).get("own_fields", {})
        if name not in own:
            raise AttributeError(f"this batch has no field {name!r}")
        return own[name]

    @property
    def ended(self) -> Array:
        return self.terminated | self.truncated

    @property
    def first(self) -> Self:
        """The first step of each env."""
        return jax.tree.map(lambda x: x[0], self)

    def as_samples(self) -> Self:
        """From [time, env] to one axis. Steps with a memory stay sequences."""
        length = len(self.reward) if jax.tree.leaves(self.memory) else 1
        return merge_axes(self).replace(sequence_length=length)

    def at(self, time: Array) -> Self:
        """One step of each env, from that env's entry of `time`."""
        envs = jnp.arange(self.reward.shape[1])
        return jax.tree.map(lambda x: x[time, envs], self)

    def values_after(self, value: Array, bootstrap: Callable[[Self], Array]) -> Array:
        """The value of each step's `next_obs`, given the `value` of each step's `obs`.

        Mostly that is the next step's value. `bootstrap` values the `next_obs` of a flat
        batch, and is asked only about the steps that need it where those are known to be few.
        """
        length, envs = value.shape
        following = jnp.concatenate([value[1:], value[-1:]])
        if not self.truncates_once or length <= 2:
            at_truncation = bootstrap(merge_axes(self)).reshape(length, envs)
            at_last = at_truncation[-1]
        else:
            times = jnp.stack([jnp.argmax(self.truncated, 0), jnp.full(envs, length - 1)])
            at_truncation, at_last = bootstrap(merge_axes(self.at(times))).reshape(2, envs)
        return jnp.where(self.truncated, at_truncation, following).at[-1].set(at_last)
