"""Putting off imports that another package makes and seldom needs."""

import contextlib
import importlib
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any


@contextlib.contextmanager
def deferring(*names: str) -> Iterator[None]:
    """Code that imports these modules inside the block gets each one only when it first uses it."""
    stand_ins = {name: _StandIn(name) for name in names if name not in sys.modules}
    for name, stand_in in stand_ins.items():
        package, _, child = name.rpartition(".")
        if package in stand_ins:
            setattr(stand_ins[package], child, stand_in)
    sys.modules.update(stand_ins)
    try:
        yield
    finally:
        _withdraw_all()


class _StandIn(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # the import system and `inspect` only look around
            raise AttributeError(name)
        _withdraw_all()
        return getattr(importlib.import_module(self.__name__), name)


def _withdraw_all() -> None:
    for name in [name for name, module in sys.modules.copy().items() if type(module) is _StandIn]:
        del sys.modules[name]
