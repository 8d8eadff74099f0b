"""Compiled programs kept on disk, so that a new process need not compile them again."""

import os

import jax
import platformdirs


def enable_compile_cache(folder: str | os.PathLike[str] | None = None) -> None:
    """Keep compiled programs in `folder`. Call it before anything compiles.

    By default that is the folder that JAX is set to use, or else the user's cache folder.
    """
    folder = folder or jax.config.jax_compilation_cache_dir or platformdirs.user_cache_dir("purerl")  # type: ignore[attr-defined]
    jax.config.update("jax_compilation_cache_dir", os.fspath(folder))
    # JAX skips programs that compile in under a second, and those add up.
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
