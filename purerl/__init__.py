"""Reinforcement learning as pure JAX functions."""

import lazy_loader

from purerl.collector import paused_collector

# Names load on first use, so that `purerl --help` need not wait for JAX. They are in the stub.
_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__getattr__ = paused_collector()(_load)
