"""`purerl train`, `sweep` and `resume`."""

import argparse
import contextlib
import dataclasses
import os
import sys
import time
from pathlib import Path
from typing import Any

import jax
import psutil

from purerl.base.rules import Count, Flag
from purerl.cli import reports
from purerl.cli.arguments import COMMAND_LINE_ONLY, CONFIG_KEYS
from purerl.cli.configs import given_config, saved_config
from purerl.cli.names import named_env
from purerl.cli.points import point_from
from purerl.errors import UsageError
from purerl.jobs.config import Config
from purerl.jobs.descriptions import describe
from purerl.jobs.grids import labels_of
from purerl.jobs.job import Point
from purerl.jobs.options import Options
from purerl.jobs.values import is_own_code
from purerl.reports.loggers import WandB
from purerl.storage.compile_cache import enable_compile_cache
from purerl.storage.manifest import NAME, key_of, read_manifest
from purerl.sweeps.fitting import run_points
from purerl.sweeps.loading import saved_label

_SWEEP_SEEDS = 8


def train(arguments: argparse.Namespace) -> None:
    _run(given_config(arguments), arguments.out, arguments)


def resume(arguments: argparse.Namespace) -> None:
    _run(saved_config(arguments), arguments.folder, arguments)


def _run(config: Config, out: str | None, arguments: argparse.Namespace) -> None:
    started = time.perf_counter()
    if config.keys() >= {"grid", "points"}:
        raise UsageError("a config takes a grid or points, not both")
    if not isinstance(config.get("grid", {}), dict):
        raise UsageError("a grid is for `purerl sweep --grid NAME=A,B`, or a config's [grid] table")
    for name in config.keys() & COMMAND_LINE_ONLY:
        raise UsageError(f"{name} cannot be set in a config; pass --{name}")
    grid = config.pop("grid", config.pop("points", None))
    labels = labels_of(grid)
    for name in arguments.settings.keys() & {name for label in labels for name in label}:
        raise UsageError(f"{name} is both in --grid and a flag of its own")
    seeds = config.pop("seeds", _SWEEP_SEEDS if grid else None)
    seeds = None if seeds is None else Count()("seeds", seeds)
    randomness = {name: config.pop(name, None) for name in ("seed", "key", "key_impl")}
    if randomness["seed"] is not None:
        randomness["seed"] = reports.checked_seed(randomness["seed"])
    use_tuned = Flag()("tuned", config.pop("tuned", True))
    given = {name: config.pop(name) for name in CONFIG_KEYS if name != "steps" and name in config}
    if "search" in config:
        raise UsageError("this is the config of a search; repeat its call in Python, which resumes")
    given["eval_env"] = _eval_env(config)
    if out is None and arguments.command != "resume" and arguments.checkpoint_every is None:
        given.pop("checkpoint_every", None)  # from the config of a run that had a folder
    callback = WandB(arguments.wandb) if arguments.wandb else None
    options = Options.of(**given, out=out, progress=arguments.progress, callback=callback)
    options = dataclasses.replace(options, both_ways=True)

    _use_cpu_cores(len(labels) * (seeds or 1), options.devices)
    enable_compile_cache()
    # A user's own code may print, and standard output is for the result.
    with contextlib.redirect_stdout(sys.stderr):
        points = [point_from(config, label, use_tuned, arguments.settings) for label in labels]
        points = _as_first_labelled(points, arguments)
        result = run_points(key_of(randomness), points, seeds, options)
        files = reports.save_summary(result, result.folder) if result.folder and seeds else []
    out = out if result.folder == options.out else str(result.folder)
    if jax.process_index() == 0:
        reports.report(result, time.perf_counter() - started, out, files, arguments.json)


def _eval_env(config: Config) -> Config | None:
    """It takes a file's table and the flags --eval-env and --eval-env.NAME out of the config."""
    given = config.pop("eval_env", None) or {}
    fields = dict(given) if isinstance(given, dict) else {"env": given}
    for name in [name for name in config if name.startswith("eval_env.")]:
        fields[name.removeprefix("eval_env.")] = config.pop(name)
    if any(map(is_own_code, fields.values())):
        raise UsageError("eval_env is code of your own, so repeat the first call")
    if "env" in fields:
        fields["env"] = named_env(str(fields["env"]))
    return fields or None


def _as_first_labelled(points: list[Point], arguments: argparse.Namespace) -> list[Point]:
    """A folder's config lists all the settings in which points differ, and not only swept ones."""
    is_resumed = arguments.command == "resume"
    config = Path(arguments.folder, "config.toml") if is_resumed else Path(arguments.config or ".")
    folder = config.expanduser().parent
    if (
        config.name != "config.toml"
        or getattr(arguments, "grid", None)
        or not (folder / NAME).exists()
    ):
        return points
    entries = read_manifest(folder)["points"]
    if len(entries) != len(points):
        return points

    def as_first(point: Point, entry: dict[str, Any]) -> Point:
        settings, now = entry["settings"], describe(point)
        if any(now.get(name) != x for name, x in settings.items() if name != "steps"):
            return point  # a flag or an edit has changed it
        return dataclasses.replace(point, label=saved_label(entry), tuned=entry.get("tuned", False))

    return list(map(as_first, points, entries))


def _use_cpu_cores(runs: int, wanted: Any) -> None:
    """A JAX device for each core: small kernels do not spread well over many threads."""
    config: Any = jax.config
    if config.jax_num_cpu_devices > 0 or "device_count" in os.environ.get("XLA_FLAGS", ""):
        return
    process = psutil.Process()
    cores = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count()
    # With a few runs more than cores, a device each wastes less than padding would.
    count = runs if runs < 2 * cores else cores
    if wanted is not None:
        count = wanted if isinstance(wanted, int) and 0 < wanted <= 8 * cores else cores
    with contextlib.suppress(RuntimeError):  # called from a program that already uses JAX
        jax.config.update("jax_num_cpu_devices", count)
