"""Running a traced function again, with some of its operations replaced."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import jax
from jax.extend import source_info_util
from jax.extend.core import ClosedJaxpr, Literal, jaxpr_as_fun

from purerl.base.jaxprs import all_equations
from purerl.base.pytrees import Tree

Equation = Any  # a `JaxprEqn`, whose own annotations do not know that its values are arrays

Place = tuple[int, ...]
"""Where an equation is: its number, after those of the calls and branches around it."""

Rule = Callable[[Place, Equation, list[Any]], Sequence[Any]]
"""Gives an equation's outputs, from its inputs."""


class Trace:
    """`function`, traced for arguments like these."""

    def __init__(self, function: Callable[..., Tree], *args: Tree) -> None:
        self.jaxpr, shapes = jax.make_jaxpr(function, return_shape=True)(*args)
        self._structure = jax.tree.structure(shapes)

    def __call__(self, *args: Tree) -> Tree:
        return jax.tree.unflatten(self._structure, jaxpr_as_fun(self.jaxpr)(*jax.tree.leaves(args)))

    def replacing(self, chosen: Callable[[Equation], bool], rule: Rule, *args: Tree) -> Tree:
        """The function's result, with `rule` for the chosen equations that are in no loop."""

        def visit(place: Place, equation: Equation, inputs: list[Any]) -> Sequence[Any]:
            if chosen(equation):
                return rule(place, equation, inputs)
            if not encloses(equation, chosen):
                return bind(equation, inputs)
            runs = [partial(walk, x, visit, (*place, i)) for i, x in enumerate(bodies(equation))]
            if equation.primitive.name == "cond":
                return jax.lax.switch(inputs[0], runs, inputs[1:])
            return runs[0](inputs)

        return jax.tree.unflatten(
            self._structure, walk(self.jaxpr, visit, (), jax.tree.leaves(args))
        )


def walk(closed: ClosedJaxpr, rule: Rule, place: Place, inputs: Sequence[Any]) -> list[Any]:
    """A jaxpr's outputs, with `rule` giving those of each of its equations."""
    jaxpr = closed.jaxpr
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *inputs], strict=True))

    def read(atoms: Sequence[Any]) -> list[Any]:
        return [x.val if isinstance(x, Literal) else values[x] for x in atoms]

    for i, equation in enumerate(jaxpr.eqns):
        outputs = rule((*place, i), equation, read(equation.invars))
        values.update(zip(equation.outvars, outputs, strict=True))
    return read(jaxpr.outvars)


def bind(equation: Equation, inputs: Sequence[Any]) -> Sequence[Any]:
    """The equation as it is. Errors and profiles still point to the line that wrote it."""
    primitive, source = equation.primitive, equation.source_info
    names = source_info_util.current_name_stack() + source.name_stack
    with source_info_util.user_context(source.traceback, name_stack=names), equation.ctx.manager:
        outputs = primitive.bind(*inputs, **primitive.get_bind_params(equation.params))
    return outputs if primitive.multiple_results else [outputs]


def bodies(equation: Equation) -> Sequence[ClosedJaxpr]:
    """What a call or a conditional runs. A choice by backend stays closed, as loops do."""
    if equation.primitive.name == "jit":
        return [equation.params["jaxpr"]]
    if equation.primitive.name == "cond" and not equation.params.get("branches_platforms"):
        return equation.params["branches"]
    return []


def equations(closed: ClosedJaxpr) -> Iterator[Equation]:
    """A jaxpr's own, and those of the `bodies` in it."""
    return all_equations(closed, bodies)


def encloses(equation: Equation, chosen: Callable[[Equation], bool]) -> bool:
    return any(chosen(inner) for body in bodies(equation) for inner in equations(body))
