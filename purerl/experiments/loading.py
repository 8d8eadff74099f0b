"""Reading a run folder. Nothing in it is changed, and nothing in it is run."""

import os
from pathlib import Path
from typing import Any

from purerl.agents import Agent
from purerl.envs import Env, EnvLike, make_env
from purerl.errors import UsageError
from purerl.experience import Budget
from purerl.experiments import manifest as manifests
from purerl.experiments.checkpoints import Checkpoints
from purerl.experiments.descriptions import (
    Description,
    build_agent,
    build_env,
    describe,
    describe_env,
    from_plain,
    is_own_code,
    plain,
)
from purerl.experiments.fingerprints import code_digests
from purerl.experiments.folder import check_complete
from purerl.experiments.grids import AgentLike, Grid, Label, agent_at, env_at, labels_of
from purerl.experiments.job import Job, Point, Timeline
from purerl.experiments.options import RESULT_OPTIONS, Options
from purerl.experiments.records import Record
from purerl.experiments.results import as_asked, sweep_of
from purerl.experiments.sweeps import Sweep


def load(
    folder: str | os.PathLike[str],
    agent: AgentLike | None = None,
    env: EnvLike = None,
    grid: Grid | None = None,
    check_code: bool = True,
) -> Any:
    """The run or the sweep in a folder, at its last checkpoint. It can still be training.

    Args:
        folder: The `out` of `fit` or `sweep`.
        agent, env, grid: Each as in that call. Give those that hold code of your own, since a
            folder stores no code. Their settings are taken from the folder.
        check_code: Whether to refuse own code that has changed since it was trained.
    """
    path = Path(folder).expanduser()
    manifest = manifests.read_manifest(path)
    entries, call = manifest["points"], manifest["call"]
    labels = [_label(entry) for entry in entries] if grid is None else labels_of(grid)
    if len(labels) != len(entries):
        raise UsageError(f"{path} holds {len(entries)} points, and the grid has {len(labels)}")
    try:
        points = [_point(*pair, agent, env) for pair in zip(entries, labels, strict=True)]
    except UsageError as error:
        raise UsageError(f"cannot load {path}: {error}") from None
    job = Job(manifests.key_of(call), points, call["seeds"], _options(manifest))
    if check_code and manifest["versions"] == manifests.versions():
        for run, *_ in job.groups():
            entry = entries[run // job.runs_per_point]
            digests = entry["code"] and code_digests(job.point_of(run))
            if change := manifests.code_difference(entry, digests):
                raise UsageError(f"cannot load {path}: {change}; check_code=False loads it anyway")
    return as_asked(job, sweep_of(job, _records(path, manifest)))


def load_metrics(folder: str | os.PathLike[str]) -> Sweep:
    """Any folder as a sweep without its runs, for which none of the user's code is needed."""

    def refuse(point: int, record: Record) -> None:
        raise UsageError("only the metrics were loaded; use load")

    path = Path(folder).expanduser()
    manifest = manifests.read_manifest(path)
    labels = [entry["label"] for entry in manifest["points"]]
    timelines = [Timeline(Budget(**x["budget"]), _options(manifest)) for x in manifest["points"]]
    seeds, records = manifest["call"]["seeds"] or 1, _records(path, manifest)
    return Sweep(manifest["title"], labels, seeds, timelines, records, refuse)


def _options(manifest: manifests.Manifest) -> Options:
    return Options.of(**{name: manifest["call"][name] for name in RESULT_OPTIONS})


def _records(path: Path, manifest: manifests.Manifest) -> dict[int, Record]:
    records, _ = Checkpoints(path).load(for_training=False)
    if manifest["finished"]:
        check_complete(path, records, len(manifest["points"]) * (manifest["call"]["seeds"] or 1))
    if not records:
        raise UsageError(f"{path} has no checkpoint yet")
    return records


def _label(entry: dict[str, Any]) -> Label:
    def value(name: str, x: Any) -> Any:
        is_setting = entry["settings"].get(name) == x and not is_own_code(x)
        return from_plain(name if is_setting else "", x)

    return {name: value(name, x) for name, x in entry["label"].items()}


def _point(entry: dict[str, Any], label: Label, agent: AgentLike | None, env: EnvLike) -> Point:
    saved = manifests.saved_settings(entry)
    for name in (name for name, value in label.items() if is_own_code(value)):
        raise UsageError(f"the values of {name} are code of your own; pass grid= and agent=")
    point = Point(
        label,
        build_agent(saved) if agent is None else _own_agent(saved, label, agent),
        build_env(saved) if env is None else _own_env(saved, env),
        Budget(**entry["budget"]),
    )
    given = agent is not None or env is not None
    if given and (changed := manifests.differences(saved, describe(point))):
        raise UsageError(", ".join(changed))
    return point


def _own_agent(saved: Description, label: Label, given: AgentLike) -> Agent:
    """The code of the given agent, with the settings that the folder holds."""
    agent = agent_at({k: x for k, x in label.items() if k not in ("agent", "env")}, given)
    names = [name for name in agent.settings if name in saved and not is_own_code(saved[name])]
    changed = [name for name in names if plain(agent.settings[name]) != saved[name]]
    return agent.replace(**{name: from_plain(name, saved[name]) for name in changed})


def _own_env(saved: Description, given: EnvLike) -> Env:
    """The code of the given environment, with the parameters that the folder holds."""
    now = describe_env(env := make_env(given))
    changed = {k: x for k, x in saved.items() if x != now.get(k) and not is_own_code(x)}
    return env_at(changed, env)
