"""gymnax, imported quickly, and checked to be the real one."""

from purerl.envs.deferred import deferring
from purerl.errors import UsageError

_REPLACED = (
    "the installed gymnax is not gymnax 1.1 or later: another package, such as stable-gymnax, has "
    "overwritten its files; run `pip uninstall stable-gymnax gymnax`, then `pip install gymnax`"
)

_ONLY_TO_RENDER = ("matplotlib", "matplotlib.colors", "matplotlib.pyplot", "seaborn")

try:
    with deferring(*_ONLY_TO_RENDER):
        import gymnax
        from gymnax.environments import environment, spaces
except (ImportError, AttributeError) as error:
    raise UsageError(f"cannot import gymnax ({error}). Most likely {_REPLACED}") from error

Environment = environment.Environment
if not hasattr(Environment, "is_truncated"):
    raise UsageError(_REPLACED)

__all__ = ["Environment", "environment", "gymnax", "spaces"]
