"""`jax.jit` for whole programs, with the compiler set for them."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from purerl.collector import paused_collector

_FOR_A_CPU = {
    # A training program is hundreds of small kernels, and they run no faster for more effort.
    "xla_backend_optimization_level": 1,
    "xla_llvm_disable_expensive_passes": True,
    # A processor without such vectors takes its widest.
    "xla_cpu_prefer_vector_width": 512,
    # A closer look at which of a loop's arrays can be overwritten saves many small copies.
    "xla_cpu_copy_insertion_use_region_analysis": True,
}


def compiler_options() -> dict[str, Any]:
    """What purerl's own programs are compiled with, for `jax.jit(..., compiler_options=...)`.

    JAX takes options only from the outermost `jit`, so inside yours they are yours to pass.
    """
    return dict(_FOR_A_CPU) if jax.default_backend() == "cpu" else {}


class Program:
    """Like `jax.jit(function, **options)`, with `compiler_options()` where JAX allows them."""

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        self._jit = functools.partial(jax.jit, function, **options)
        self._nested = self._jit()

    @functools.cached_property
    def _outermost(self) -> Any:  # made late, since asking for the backend starts it
        return self._jit(compiler_options=compiler_options())

    @paused_collector()
    def __call__(self, *args: Any) -> Any:
        try:
            return self._outermost(*args)
        except ValueError as error:
            # JAX has no public way to ask whether a call is nested. The trace is reused.
            if "`compiler_options` can only be passed to top-level" not in str(error):
                raise
        return self._nested(*args)

    def __getattr__(self, name: str) -> Any:
        if name not in ("eval_shape", "lower", "trace"):
            raise AttributeError(name)
        return getattr(self._outermost, name)
