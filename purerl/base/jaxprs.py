"""Questions about what a traced function computes."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
from jax.interpreters import partial_eval

from purerl.base.pytrees import Tree


def _all_bodies(equation: Any) -> list[Any]:
    return [x for x in jax.tree.leaves(list(equation.params.values())) if hasattr(x, "eqns")]


def all_equations(
    jaxpr: Any, bodies: Callable[[Any], Sequence[Any]] = _all_bodies
) -> Iterator[Any]:
    """Also those in each equation's `bodies`: by default its calls, branches and loops."""
    for equation in jaxpr.eqns:
        yield equation
        for body in bodies(equation):
            yield from all_equations(body, bodies)


def depends(function: Callable[..., Tree], *args: Tree) -> Tree:
    """For each array of the result, whether it is computed from any of the arguments."""
    closed, shapes = jax.make_jaxpr(function, return_shape=True)(*args)
    count = len(closed.out_avals)
    used = (
        partial_eval.dce_jaxpr(closed.jaxpr, [i == j for j in range(count)]) for i in range(count)
    )
    return jax.tree.unflatten(jax.tree.structure(shapes), [any(inputs) for _, inputs in used])


def is_read(function: Callable[..., Tree], *args: Tree) -> Tree:
    """For each array of the arguments, whether anything that the function does needs it."""
    closed = jax.make_jaxpr(function)(*args)
    _, used = partial_eval.dce_jaxpr(closed.jaxpr, [True] * len(closed.out_avals))
    return jax.tree.unflatten(jax.tree.structure(args), used)
