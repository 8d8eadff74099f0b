"""Which modules are the user's, and which are libraries."""

import functools
import sys
import sysconfig
from pathlib import Path

# What purerl runs on. Their code is never the user's, wherever it is installed.
_FRAMEWORKS = frozenset(
    {"purerl", "jax", "jaxlib", "ml_dtypes", "numpy", "scipy", "flax", "optax", "chex"}
    | {"gymnax", "gymnasium", "brax", "mujoco", "mujoco_playground", "craftax", "jumanji"}
)


def package_of(module: object) -> str:
    return module.partition(".")[0] if isinstance(module, str) else "__main__"


@functools.cache
def is_framework(package: str) -> bool:
    """Also the standard library."""
    if package in _FRAMEWORKS:
        return True
    file = _file(package)
    standard = file is None or file.is_relative_to(sysconfig.get_path("stdlib"))
    return package in sys.stdlib_module_names and standard


@functools.cache
def is_installed(package: str) -> bool:
    file = _file(package)
    in_site = file is not None and bool({"site-packages", "dist-packages"} & set(file.parts))
    return in_site and package != "__main__"


def _file(package: str) -> Path | None:
    module = sys.modules.get(package)
    file = getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", ())), None)
    return Path(file) if file else None
