"""`purerl train`, `sweep` and `resume`."""

import argparse
import contextlib
import os
import sys
import time
from pathlib import Path
from typing import Any

import jax
import psutil

from purerl.agents.rules import Count, Flag
from purerl.cli import reports, values
from purerl.cli.arguments import CONFIG_FLAGS, CONFIG_PATHS, CONFIG_SWITCHES
from purerl.cli.points import point_from
from purerl.errors import UsageError
from purerl.experiments.compile_cache import enable_compile_cache
from purerl.experiments.config import Config, read_config
from purerl.experiments.descriptions import is_own_code
from purerl.experiments.fitting import run_points
from purerl.experiments.grids import ENV, LOSS, labels_of
from purerl.experiments.loggers import WandB
from purerl.experiments.manifest import key_of, read_manifest
from purerl.experiments.options import Options

_EVAL_EPISODES = 128
_SWEEP_SEEDS = 8
_CONFIG_KEYS = (*CONFIG_FLAGS, *CONFIG_SWITCHES, *CONFIG_PATHS)


def train(arguments: argparse.Namespace) -> None:
    config = read_config(arguments.config) if arguments.config else {}
    if arguments.out is None or not _is_config_of(arguments.out, arguments.config):
        config.setdefault("eval_episodes", _EVAL_EPISODES)
    if arguments.seed is not None:
        config.pop("key", None)
    if getattr(arguments, "grid", None):
        config.pop("points", None)
        config["grid"] = values.grid(arguments.grid)
    several = arguments.seeds is not None or config.keys() & {"grid", "points", "seeds"}
    if arguments.command == "sweep" and not several:
        raise UsageError("a sweep needs --grid NAME=A,B,... or --seeds")
    given = {name: getattr(arguments, name) for name in _CONFIG_KEYS}
    config = _with_code(config, arguments)
    config |= {name: value for name, value in given.items() if value is not None}
    _run({**config, **arguments.settings}, arguments.out, arguments)


def _is_config_of(folder: str, config: str | None) -> bool:
    """Then the call is the folder's own, which may have been made without an evaluation."""
    return config is not None and Path(config).resolve().parent == Path(folder).resolve()


def resume(arguments: argparse.Namespace) -> None:
    folder = Path(arguments.folder).expanduser()
    read_manifest(folder)
    config = _with_code(read_config(folder / "config.toml"), arguments)
    for point in (config, *config.get("points", ())):
        for name in ("agent", "env"):
            named = point.get(name)
            if isinstance(named, str) and ":" in named and named != getattr(arguments, name):
                raise UsageError(f"the {name} in {folder} is your own; pass --{name} MODULE:NAME")
    if arguments.devices is not None:
        config["devices"] = arguments.devices
    _run(config, arguments.folder, arguments)


def _with_code(config: Config, arguments: argparse.Namespace) -> Config:
    """The config with the agent and environment that the command line names."""
    if arguments.agent and ":" in arguments.agent:  # it brings the parts that a file cannot
        parts = tuple(name for name, value in config.items() if is_own_code(value))
        terms = tuple(f"{name}." for name in parts if name.startswith((LOSS, "with_")))
        config = {
            name: value
            for name, value in config.items()
            if (name not in parts or name == "env") and not name.startswith(terms)
        }
    if arguments.env and is_own_code(config.get("env")):
        unsettable = [
            k for k, x in config.items() if k.startswith(ENV) and (x is None or is_own_code(x))
        ]
        config = {name: value for name, value in config.items() if name not in unsettable}
    named = {"agent": arguments.agent, "env": arguments.env}
    return {**config, **{name: value for name, value in named.items() if value is not None}}


def _run(config: Config, out: str | None, arguments: argparse.Namespace) -> None:
    started = time.perf_counter()
    if config.keys() >= {"grid", "points"}:
        raise UsageError("a config takes a grid or points, not both")
    if not isinstance(config.get("grid", {}), dict):
        raise UsageError("a grid is for `purerl sweep --grid NAME=A,B`, or a config's [grid] table")
    for name in config.keys() & {"out", "config", "json", "progress", "wandb"}:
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
    given = {name: config.pop(name) for name in _CONFIG_KEYS if name != "steps" and name in config}
    if out is None and arguments.command != "resume" and arguments.checkpoint_every is None:
        given.pop("checkpoint_every", None)  # from the config of a run that had a folder
    callback = WandB(arguments.wandb) if arguments.wandb else None
    options = Options.of(**given, out=out, progress=arguments.progress, callback=callback)

    _use_cpu_cores(len(labels) * (seeds or 1), options.devices)
    enable_compile_cache()
    # A user's own code may print, and standard output is for the result.
    with contextlib.redirect_stdout(sys.stderr):
        points = [point_from(config, label, use_tuned) for label in labels]
        result = run_points(key_of(randomness), points, seeds, options)
        files = reports.save_summary(result, Path(out).expanduser()) if out and seeds else []
    if jax.process_index() == 0:
        reports.report(result, time.perf_counter() - started, out, files, arguments.json)


def _use_cpu_cores(runs: int, wanted: Any) -> None:
    """A JAX device for each core: small programs are faster apart than spread over threads."""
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
