"""Which earlier run each new one starts from."""

import functools
import os
from collections.abc import Iterator, Sequence
from typing import Any

import jax

from purerl.errors import UsageError
from purerl.jobs.descriptions import describe_agent, describe_env
from purerl.jobs.job import Point
from purerl.jobs.options import SOURCES, Options
from purerl.jobs.records import without_keys
from purerl.jobs.values import is_own_code
from purerl.reports.sweep import Sweep
from purerl.reports.text import label_text
from purerl.sweeps import sources
from purerl.sweeps.loading import load

_TAKEN: dict[str, Any] = {
    "from_state": sources.whole_state,
    "from_weights": sources.weights,
    "from_actor": sources.actor,
}
_DESCRIBED: dict[str, Any] = {"env": describe_env, "agent": describe_agent}


def with_source(
    points: Sequence[Point], seeds: int | None, options: Options
) -> tuple[Sequence[Point], Any]:
    """The points as they go on from the options' source, and that source as a `Job` has it."""
    option = next((name for name in SOURCES if getattr(options, name) is not None), None)
    if option is None:
        return points, None
    earlier, take = _loaded(option, getattr(options, option)), _TAKEN[option]
    if isinstance(earlier, Sweep):
        # A run that has diverged goes on as one, so that its point keeps all its seeds.
        runs = list(_runs_before(points, seeds, earlier, option))
        source = jax.device_get([without_keys(take(run)) for some in runs for run in some])
    else:
        runs, source = [[earlier]] * len(points), take(earlier)
        sources.check_is_one_sound_run(earlier)
    if option == "from_state":
        points = [sources.continuing(*pair) for pair in zip(points, runs, strict=True)]
    return points, source


def _runs_before(
    points: Sequence[Point], seeds: int | None, earlier: Sweep, option: str
) -> Iterator[list[Any]]:
    """For each point, those of the earlier one that has its values, wherever both have a key."""
    if seeds is None:
        raise UsageError(f"{option} of fit takes one run; choose it with sweep.run(point, seed)")
    if seeds > earlier.seeds:
        raise UsageError(f"{option} has {earlier.seeds} seeds to go on from, and not {seeds}")
    known, run = {name for label in earlier.points for name in label}, functools.cache(earlier.run)
    for point in points:
        keys = known.intersection(point.label) - {"steps"}
        found = earlier.having({name: point.label[name] for name in keys - _DESCRIBED.keys()})
        # What an agent or an environment is called depends on the others in its grid.
        for name, describe in ((k, x) for k, x in _DESCRIBED.items() if k in keys):
            ours, theirs = getattr(point, name), {i: getattr(run(i, 0), name) for i in found}
            alike = [i for i in found if theirs[i].name == ours.name]
            swept = dict.fromkeys(point.label)  # whose values are matched above, or are new
            wanted = describe(ours) | swept
            found = [i for i in alike if describe(theirs[i]) | swept == wanted] or alike
        if len(found) != 1:
            raise UsageError(
                f"no one point of {option} matches {label_text(point.label) or 'this call'}; "
                f"give a grid of its points, such as {label_text(earlier.points[0])}"
            )
        yield [run(found[0], seed) for seed in range(seeds)]


def _loaded(option: str, source: Any) -> Any:
    if is_own_code(source):
        raise UsageError(f"{option} was an object in Python, so repeat the call there")
    try:
        source = load(source) if isinstance(source, str | os.PathLike) else source
    except UsageError as error:
        text, needs_code, _ = str(error).partition("; pass it as ")
        advice = f"; in Python, give {option}=purerl.load(folder, agent, env)"
        raise UsageError(text + advice * bool(needs_code)) from None
    return source
