"""Pausing Python's cycle collector while a lot is built that will all be kept."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def paused_collector() -> Iterator[None]:
    """Importing and tracing set off full collections, which free little and take a quarter of
    their time. Also a decorator."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
