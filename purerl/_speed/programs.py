"""`jax.jit` for whole programs, with the compiler set for them."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from purerl._speed.switch import is_on, quickly
from purerl.base.devices import default_device
from purerl.base.jaxprs import all_equations
from purerl.base.pytrees import is_traced
from purerl.own_code import edition

_FOR_A_CPU = {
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
    return _known(_FOR_A_CPU) if default_device().platform == "cpu" and is_on() else {}


def _known(options: dict[str, Any]) -> dict[str, Any]:
    """Those that this XLA takes. They only tune it, and its releases add and drop them."""
    items = tuple(options.items())
    return dict(items if _compiles_with(items) else (x for x in items if _compiles_with((x,))))


@functools.cache
def _compiles_with(options: tuple[tuple[str, Any], ...]) -> bool:
    try:
        with jax.core.eval_context(), jax.disable_jit(False):
            jax.jit(lambda: None).lower().compile(dict(options))
    except (jax.errors.JaxRuntimeError, ValueError):
        return False
    return True


class Program:
    """Like `jax.jit(function, **options)`, with the quicker forms and the compiler's options.

    It runs the user's code as it is now. One that is called `in_a_loop` checks that quickly.
    """

    def __init__(
        self, function: Callable[..., Any], in_a_loop: bool = False, **options: Any
    ) -> None:
        @functools.wraps(function)
        def quick(*args: Any) -> Any:
            with quickly():
                return function(*args)

        self._in_a_loop = in_a_loop
        self._nested = jax.jit(quick, **options)
        self._with = functools.cache(
            lambda **chosen: jax.jit(quick, **options, compiler_options=chosen)
        )
        self._by_signature: dict[Any, Any] = {}

    def _outermost(self, *args: Any) -> Any:
        if not is_on():
            return self._nested
        leaves, structure = jax.tree.flatten(args)
        alone = not any(map(is_traced, leaves))  # under a `vmap`, the shapes understate the arrays
        # Even finding a trace again would take longer than a short call.
        signature = (structure, alone, default_device(), *(getattr(x, "shape", x) for x in leaves))
        if (jitted := self._by_signature.get(signature)) is None:
            jitted = self._by_signature[signature] = self._choose(args, alone)
        return jitted

    def _choose(self, args: tuple[Any, ...], alone: bool) -> Any:
        """The jitted function for these arguments. It reuses the trace that is made here."""
        chosen, jaxpr = compiler_options(), self._nested.trace(*args).jaxpr
        if chosen and alone and _is_small(jaxpr):
            chosen = _known(chosen | _FOR_A_SMALL_PROGRAM)
        return self._with(**chosen)

    def __call__(self, *args: Any) -> Any:
        with edition(args, hurried=self._in_a_loop):
            try:
                return self._outermost(*args)(*args)
            except ValueError as error:
                # JAX has no public way to ask whether a call is nested.
                if "`compiler_options` can only be passed to top-level" not in str(error):
                    raise
            return self._nested(*args)

    def trace(self, *args: Any) -> Any:
        with edition(args):
            return self._outermost(*args).trace(*args)

    def eval_shape(self, *args: Any) -> Any:
        with edition(args):
            return self._nested.eval_shape(*args)


def _is_small(jaxpr: Any) -> bool:
    arithmetic = (x for x in all_equations(jaxpr) if x.primitive.name in ("add", "mul", "select_n"))
    return all(x.outvars[0].aval.size <= _SMALL_ELEMENTS for x in arithmetic)
