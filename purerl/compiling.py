"""`jax.jit` for whole programs, with the compiler set for them."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax

from purerl.backends import is_debugging
from purerl.collector import paused_collector
from purerl.pytrees import is_traced

_FOR_A_CPU = {
    # A training program is hundreds of small kernels, and they run no faster for more effort.
    "xla_backend_optimization_level": 1,
    "xla_llvm_disable_expensive_passes": True,
    # A processor without such vectors takes its widest.
    "xla_cpu_prefer_vector_width": 512,
    # A closer look at which of a loop's arrays can be overwritten saves many small copies.
    "xla_cpu_copy_insertion_use_region_analysis": True,
}
# On arrays up to this size, waking a second thread for one kernel costs more than it saves.
_SMALL_ELEMENTS = 2**16
_FOR_A_SMALL_PROGRAM = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}


def compiler_options() -> dict[str, Any]:
    """What purerl's own programs are compiled with, for `jax.jit(..., compiler_options=...)`.

    JAX takes options only from the outermost `jit`, so inside yours they are yours to pass.
    """
    return dict(_FOR_A_CPU) if jax.default_backend() == "cpu" else {}


class Program:
    """Like `jax.jit(function, **options)`, with `compiler_options()` where JAX allows them."""

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        self._nested = jax.jit(function, **options)
        self._with = functools.cache(
            lambda **chosen: jax.jit(function, **options, compiler_options=chosen)
        )
        self._by_signature: dict[Any, Any] = {}

    def _outermost(self, *args: Any) -> Any:
        if is_debugging():
            return self._with(**compiler_options())
        leaves, structure = jax.tree.flatten(args)
        alone = not any(map(is_traced, leaves))  # under a `vmap`, the shapes understate the arrays
        # Even finding a trace again would take longer than a short call.
        signature = (structure, alone, *(getattr(x, "shape", x) for x in leaves))
        if (jitted := self._by_signature.get(signature)) is None:
            jitted = self._by_signature[signature] = self._choose(args, alone)
        return jitted

    @paused_collector()
    def _choose(self, args: tuple[Any, ...], alone: bool) -> Any:
        """The jitted function for these arguments. It reuses the trace that is made here."""
        chosen, jaxpr = compiler_options(), self._nested.trace(*args).jaxpr
        if chosen and alone and _is_small(jaxpr):
            chosen.update(_FOR_A_SMALL_PROGRAM)
        return self._with(**chosen)

    def __call__(self, *args: Any) -> Any:
        try:
            return self._outermost(*args)(*args)
        except ValueError as error:
            # JAX has no public way to ask whether a call is nested.
            if "`compiler_options` can only be passed to top-level" not in str(error):
                raise
        return self._nested(*args)

    def trace(self, *args: Any) -> Any:
        return self._outermost(*args).trace(*args)

    def eval_shape(self, *args: Any) -> Any:
        return self._nested.eval_shape(*args)


def _is_small(jaxpr: Any) -> bool:
    arithmetic = (x for x in all_equations(jaxpr) if x.primitive.name in ("add", "mul", "select_n"))
    return all(x.outvars[0].aval.size <= _SMALL_ELEMENTS for x in arithmetic)


def all_equations(jaxpr: Any) -> Iterator[Any]:
    """Also those in its calls, branches and loops."""
    for equation in jaxpr.eqns:
        yield equation
        for inner in jax.tree.leaves(list(equation.params.values())):
            if hasattr(inner, "eqns"):
                yield from all_equations(inner)
