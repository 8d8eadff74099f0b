"""A policy as a file that JAX runs without purerl."""

import os
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from purerl.base.files import saving
from purerl.base.pytrees import Tree
from purerl.errors import UsageError, brief
from purerl.training import Policy

PLATFORMS = ("cpu", "cuda", "rocm", "tpu")


def export(
    policy: Policy, path: str | os.PathLike[str], greedy: bool = True
) -> jax.export.Exported:
    """Save a policy, with its normaliser and action bounds, for `jax.export.deserialize`.

    The file's `call` takes a batch of raw observations, of any size, and returns the actions.
    A dict has only the entries that the policy acts on.
    If the policy is recurrent, it also takes and returns a [batch, size] memory, which is zero
    at the start of an episode. Without `greedy`, its last argument is one PRNG key.
    """
    if not isinstance(policy, Policy):
        raise UsageError(f"expected a policy, such as run.policy, got {brief(policy)}")
    path = Path(path).expanduser()
    if path.is_dir() or not path.parent.is_dir():
        raise UsageError(f"the path must name a file in a folder that exists, got {path}")
    start, unravel = ravel_pytree(policy.initial_memory())
    if policy.diverged:
        raise UsageError("this policy has diverged, so its actions mean nothing")
    # Zeros must stand for the start. Where that is something else, a last entry says which it is.
    flagged = bool(start.any())
    width = start.size + flagged
    unseen = policy.unseen
    observations = policy.task.observations.without(unseen)
    # Each array of the observation stands for itself by its number.
    layout = _plain(observations.structure.unflatten(range(len(observations.fields))))

    def one(obs: Tree, memory: Array, key: Array) -> tuple[Tree, Array]:
        arrays = dict(zip(jax.tree.leaves(layout), jax.tree.leaves(obs), strict=True))
        obs = observations.structure.unflatten(arrays[i] for i in sorted(arrays))
        obs = policy.task.observations.completed(obs, unseen)
        memory = jnp.where(memory[-1] != 0, memory[:-1], start) if flagged else memory
        action, memory = policy.step(key, unravel(memory), obs, greedy)
        return action, jnp.pad(ravel_pytree(memory)[0], (0, int(flagged)), constant_values=1)

    def act(obs: Tree, *rest: Array) -> Any:
        size = jax.tree.leaves(obs)[0].shape[0]
        memory = rest[0] if start.size else jnp.zeros((size, 0))
        keys = jax.random.split(jax.random.key(0) if greedy else rest[-1], size)
        action, memory = jax.vmap(one)(obs, memory, keys)
        return (action, memory) if start.size else action

    def batched(like: Any) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((batch, *like.shape), like.dtype)

    (batch,) = jax.export.symbolic_shape("batch")
    arguments = [jax.tree.map(lambda i: batched(observations.fields[i]), layout)]
    arguments += [batched(jax.ShapeDtypeStruct((width,), start.dtype))] if start.size else []
    arguments += [] if greedy else [jax.eval_shape(jax.random.key, 0)]
    exported = jax.export.export(jax.jit(act), platforms=PLATFORMS)(*arguments)
    with saving(path) as file:
        file.write_bytes(exported.serialize())
    return exported


def _plain(tree: Tree) -> Tree:
    """With a dict for each class that a process without the environment's code would not know."""
    if jax.tree_util.all_leaves([tree]) or tree is None:
        return tree
    parts = jax.tree.leaves_with_path(tree, is_leaf=lambda node: node is not tree)
    if type(tree) in (tuple, list):
        return type(tree)(_plain(part) for _, part in parts)
    return {jax.tree_util.keystr(path, simple=True): _plain(part) for path, part in parts}
