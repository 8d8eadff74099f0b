import gc
import os
from pathlib import Path

import pytest

# The suite's time goes on compiling. At this level that takes about half as long, and programs
# run about as fast. Flags given from outside come later, and so win.
os.environ["XLA_FLAGS"] = f"--xla_backend_optimization_level=1 {os.environ.get('XLA_FLAGS', '')}"

MAPS = Path("/proc/self/maps")


@pytest.fixture(scope="module", autouse=True)
def room_to_compile():
    """Each compiled program maps memory many times, and Linux aborts a process at 65,530 maps."""
    if MAPS.exists() and MAPS.read_bytes().count(b"\n") > 20_000:
        import jax

        jax.clear_caches()
        gc.collect()
