"""config.toml: a whole call of `fit` or `sweep` as plain values.

In memory a config is flat: the keys of a description, the options, "seed" or "key", "seeds", and
for a sweep "grid" or "points".
"""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w

from purerl.errors import UsageError
from purerl.jobs.grids import ENV, PREFIXES, REPORT

Config = dict[str, Any]

NONE = "none"  # TOML has no null
_TABLES = {"env_params": ENV, **PREFIXES, "settings": ""}
_WHOLE_TABLES = ("torso", "critic_torso", "arguments", "report", REPORT)
_FIRST = ("agent", "env", "steps", "arguments")


def to_toml(call: Config, shared: Config, points: list[Config] | None) -> str:
    document = {**{name: shared[name] for name in _FIRST if name in shared}, **call}
    for name, value in shared.items():
        if name not in _FIRST:
            table = next(table for table, prefix in _TABLES.items() if name.startswith(prefix))
            document.setdefault(table, {})[name.removeprefix(_TABLES[table])] = value
    if points is not None:
        document["points"] = points
    return tomli_w.dumps(_replaced(document, None, NONE))


def read_config(path: str | Path) -> Config:
    try:
        document = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UsageError(f"cannot read the config {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UsageError(f"the config {path} is not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"the config {path} is not valid TOML: {error}") from None
    config: Config = {}
    for name, value in _replaced(document, NONE, None).items():
        if name in _TABLES and isinstance(value, dict):
            entries = {_TABLES[name] + key: x for key, x in dotted(value).items()}
        elif name == "grid" and isinstance(value, dict):
            entries = {name: dotted(value)}
        elif name == "points" and isinstance(value, list):
            entries = {name: [dotted(x) if isinstance(x, dict) else x for x in value]}
        else:
            entries = dotted({name: value}) if f"{name}." in PREFIXES.values() else {name: value}
            entries = {REPORT: value} if name == "report" else entries
        for key in entries.keys() & config.keys():
            raise UsageError(f"the config {path} sets {key} twice")
        config.update(entries)
    return config


def dotted(table: Mapping[str, Any]) -> Config:
    """TOML reads `env.gravity = 5` as a table. Only a few names are meant as one."""
    flat = {}
    for name, value in table.items():
        if isinstance(value, dict) and value and name not in _WHOLE_TABLES:
            flat.update({f"{name}.{key}": x for key, x in dotted(value).items()})
        else:
            flat[name] = value
    return flat


def _replaced(value: Any, old: Any, new: Any) -> Any:
    if isinstance(value, dict):
        return {name: _replaced(x, old, new) for name, x in value.items()}
    if isinstance(value, list):
        return [_replaced(x, old, new) for x in value]
    return new if value == old else value
