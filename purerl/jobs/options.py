"""The options of `fit` and `sweep`."""

import dataclasses
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from purerl.base.rules import Count, Flag, Real
from purerl.errors import UsageError, brief, unknown
from purerl.training.evaluation import EPISODES

RESULT_OPTIONS = ("log_points", "eval_every", "eval_episodes", "eval_greedy", "target_return")
"""The options that change what is returned, so a run folder holds a call to them."""
SOURCES = ("from_state", "from_weights", "from_actor")
_INTERNAL = ("both_ways", "stops")


@dataclass(frozen=True)
class Options:
    """See `fit`."""

    log_points: int = 100
    eval_every: int | None = None
    eval_episodes: int | None = None
    eval_greedy: bool = True
    eval_env: Any = None
    target_return: float | None = None
    out: str | os.PathLike[str] | None = None
    checkpoint_every: int | None = None
    from_state: Any = None
    from_weights: Any = None
    from_actor: Any = None
    callback: Any = ()
    tensorboard: bool = True
    progress: bool | None = None
    devices: Any = None
    max_memory_bytes: int | None = None
    both_ways: bool = False  # the command's own: score final policies greedily and by sampling
    stops: tuple[int, ...] = ()  # a search's own: when it evaluates, where the last is the budget

    @classmethod
    def of(cls, **given: Any) -> Self:
        """Checked options, each in one type."""
        known = [field.name for field in dataclasses.fields(cls) if field.name not in _INTERNAL]
        for name in given.keys() - set(known):
            raise unknown("option", name, known)
        values = {name: value for name, value in given.items() if value is not None}
        for name in values.keys() & _RULES.keys():
            values[name] = _RULES[name](name, values[name])
        if "target_return" in values:
            values["target_return"] = float(given["target_return"])
        if values.keys() & {"eval_every", "eval_env"}:
            values.setdefault("eval_episodes", EPISODES)
        if "target_return" in values and "eval_every" not in values:
            raise UsageError("target_return is checked at each evaluation, so it needs eval_every")
        if "checkpoint_every" in values and "out" not in values:
            raise UsageError("checkpoint_every needs out, the folder for the checkpoints")
        if len(sources := [name for name in SOURCES if name in values]) > 1:
            raise UsageError(f"give {sources[0]} or {sources[1]}, not both")
        if "out" in values:
            if not isinstance(values["out"], str | os.PathLike):
                raise UsageError(f"out must be a path, got {brief(values['out'])}")
            values["out"] = Path(values["out"]).expanduser().absolute()  # whatever `chdir` follows
        callback = values.get("callback", ())
        values["callback"] = tuple(callback) if isinstance(callback, list | tuple) else (callback,)
        return cls(**values)


_RULES: dict[str, Any] = {
    "log_points": Count(),
    "eval_every": Count(),
    "eval_episodes": Count(),
    "eval_greedy": Flag(),
    "target_return": Real(),
    "checkpoint_every": Count(),
    "tensorboard": Flag(),
    "progress": Flag(),
    "max_memory_bytes": Count(),
}
