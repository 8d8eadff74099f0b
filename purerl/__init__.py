"""Reinforcement learning as pure JAX functions."""

import lazy_loader

# Names load on first use, so that `purerl --help` need not wait for JAX. They are in the stub.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
