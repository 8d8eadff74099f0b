"""Keeping JAX's caches true to the user's code as it is now.

JAX knows a function by its identity, so it would go on running the old trace after an edit to a
global or an attribute. An edition is a digest of all that the code reaches. While one is in
force it is part of every key in JAX's caches, also those of gymnax's and the user's own `jit`s.
"""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax

from purerl.base.pytrees import Tree
from purerl.own_code.arrays import LARGE, SHARE_SPENT_READING
from purerl.own_code.functions import digest
from purerl.own_code.reach import CALLS_THE_HOST, reach

_REMEMBERED = 256
_MANY_PARTS = 2_000

_in_force, _attempt = jax.make_user_context(), jax.make_user_context()
_retired: dict[str, int] = {}
# What code changes while it runs, such as a count of calls, is no edit. Each such part has its
# latest text here, and the text from before that it stands for: None if it was not there.
_as_before: dict[str, tuple[str, str | None]] = {}
# For code that reaches a great deal: the latest look at it, and how long that may serve a loop.
_slow: dict[Any, tuple[str, dict[str, str], float]] = {}


@contextlib.contextmanager
def edition(tree: Tree, *others: Any, hurried: bool = False) -> Iterator[None]:
    """Trace, inside the block, the code that the tree's structure and the `others` hold.

    A call that is made in loops is `hurried`, and spends only a small share of its time looking.
    """
    structure = jax.tree.structure(tree) if _in_force.value is None else None
    if structure is None or not (others or _is_editable(structure)):
        yield
        return
    roots, key, started = _roots(structure, others), (structure, *map(id, others)), time.monotonic()
    name, before, until = _slow.get(key, ("", {}, 0.0))
    if looks := not hurried or started > until:
        before = _texts(roots, hurried)
        name = digest(repr(sorted(before.items())))
    spent = time.monotonic() - started
    if looks:
        _slow.pop(key, None)
    if looks and len(before) > _MANY_PARTS:
        if len(_slow) > _REMEMBERED:
            _slow.clear()
        _slow[key] = (name, before, started + spent / SHARE_SPENT_READING)
    with _in_force((name, _retired.get(name, 0)) if before else None):
        yield
    if CALLS_THE_HOST in before:
        jax.effects_barrier()
    may_have_traced = time.monotonic() - started > 10 * spent
    if looks and (may_have_traced or CALLS_THE_HOST in before):
        _note_own_changes(roots, before)


def _note_own_changes(roots: dict[str, Any], before: dict[str, str]) -> None:
    for path, part in reach(roots, only_editable=True, hurried=True).items():
        # A large array may only now have been read in full, with an edit from before the call.
        unsure = path in before and part.text.startswith(LARGE)
        if _text(path, part.text) != before.get(path) and not unsure:
            _as_before[path] = (part.text, before.get(path))


def _text(path: str, text: str) -> str | None:
    latest, earlier = _as_before.get(path, (None, None))
    return earlier if text == latest else text


def up_to_date[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Call the function under the edition of its arguments."""

    @functools.wraps(function)
    def current(*args: P.args, **kwargs: P.kwargs) -> T:
        with edition((args, kwargs), hurried=True):
            return function(*args, **kwargs)

    return current


def cached[T](function: Callable[..., T]) -> Callable[..., T]:
    """Remember, for each edition, what `function(code, *args)` has learned of some code."""
    known: dict[Any, tuple[Any, T]] = {}

    @functools.wraps(function)
    def remembered(code: Any, *args: Any) -> T:
        if (key := (_in_force.value, id(code), args)) not in known:
            if len(known) == _REMEMBERED:
                del known[next(iter(known))]
            known[key] = (code, function(code, *args))  # held, so that its id stays its own
        return known[key][1]

    return remembered


def afresh() -> contextlib.AbstractContextManager[None]:
    """Inside the block, no trace comes from a cache."""
    return _attempt(object())


def retire() -> None:
    """Never use the traces of the edition in force again."""
    if _in_force.value is not None:
        name, count = _in_force.value
        _retired[name] = count + 1


def _texts(roots: dict[str, Any], hurried: bool) -> dict[str, str]:
    parts = reach(roots, only_editable=True, hurried=hurried).items()
    texts = {path: _text(path, part.text) for path, part in parts}
    return {path: text for path, text in texts.items() if text is not None}


@functools.lru_cache(_REMEMBERED)
def _is_editable(structure: Any) -> bool:
    return bool(reach(_roots(structure, ()), only_editable=True))


def _roots(structure: Any, others: tuple[Any, ...]) -> dict[str, Any]:
    """The classes and the static values in a tree's structure."""
    roots, waiting = {f"argument {i}": x for i, x in enumerate(others)}, [structure]
    while waiting:
        waiting += (node := waiting.pop()).children()
        kind, static = node.node_data() or (tuple, None)
        if kind.__module__ not in ("builtins", "collections"):
            name = kind.__name__
            while name in roots:
                name += "'"
            roots[name] = (kind, static)
    return roots
