"""A run on the host: NumPy arrays under readable paths, such as "state/learning/params/actor/...".

Checkpoints store records, and results and logs are read from them. A record has these parts:
"state/" and "log/" are what training carries; "metrics/" and "evaluations/" are what it reports;
"best/" is the best policy so far; "iterations" and "finished" say how far the run has come.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from purerl.base.pytrees import Tree, first_mismatch, path_name, pytree, static, types_of
from purerl.errors import UsageError

Record = dict[str, np.ndarray]

REPLAY = "state/experience/"
EVALUATED = ("eval_length", "eval_return", "eval_unfinished")
OTHER_WAY = "other_way_return"
"""The final policy's score by sampling, if its evaluations are greedy, and the other way round."""
_MEMORY = "state/episodes/memory/"


@pytree
class _RawKey:
    data: Any
    impl: Any = static()


def without_keys(tree: Tree) -> Tree:
    """Replace PRNG keys, which NumPy cannot hold, with their bits."""

    def raw(leaf: Any) -> Any:
        if jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            return _RawKey(jax.random.key_data(leaf), jax.random.key_impl(leaf))
        return leaf

    return jax.tree.map(raw, tree)


def with_keys(tree: Tree) -> Tree:
    def is_raw(node: Any) -> bool:
        return isinstance(node, _RawKey)

    def wrap(node: Any) -> Any:
        return jax.random.wrap_key_data(node.data, impl=node.impl) if is_raw(node) else node

    return jax.tree.map(wrap, tree, is_leaf=is_raw)


def unflatten(like: Tree, record: Mapping[str, np.ndarray]) -> Tree:
    """The tree of `like`'s structure and shapes, filled from the record."""

    def fill(path: jax.tree_util.KeyPath, leaf: Any) -> np.ndarray:
        name = path_name(path)
        if leaf.size == 0:  # Orbax cannot store these
            return np.zeros(leaf.shape, leaf.dtype)
        array = record.get(name)
        if array is not None and name.startswith(_MEMORY) and array.dtype == np.float32:
            array = array.astype(leaf.dtype)  # 0.1.2 kept a cell's integers as floats
        check_fit("the saved run", {name: array}, {name: leaf})
        return array  # type: ignore[return-value]

    return jax.tree.map_with_path(fill, like)


def check_fit(what: str, given: Tree, needed: Tree) -> None:
    if mismatch := first_mismatch(types_of(given), types_of(needed)):
        name, has, needs = mismatch
        raise UsageError(
            f"{what} does not fit this agent and environment: its {name} is {has}, "
            f"and should be {needs}"
        )


def under(prefix: str, record: Mapping[str, np.ndarray]) -> Record:
    """The arrays whose paths start with `prefix`, by the rest of their paths."""
    return {name[len(prefix) :]: x for name, x in record.items() if name.startswith(prefix)}


def stack(trees: Sequence[Tree]) -> Tree:
    if len(trees) == 1:  # a view: one run's replay ring can be most of the memory
        return jax.tree.map(lambda x: np.asarray(x)[None], trees[0])
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def row(stacked: Mapping[str, np.ndarray], index: int) -> Record:
    return {name: array[index, ...] for name, array in stacked.items()}


def without_replay(record: Record) -> Record:
    return {name: array for name, array in record.items() if not name.startswith(REPLAY)}
