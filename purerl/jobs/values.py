"""One setting as a plain value, such as a config file holds, and back.

Whatever only Python can pass stands as "<own code: its name>".
"""

import ast
import dataclasses
import inspect
import re
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
import optax

from purerl import networks
from purerl.agents.settings import describe as describe_setting
from purerl.base.rules import Count, Flag, Sizes
from purerl.base.schedules import linear, own_functions, piecewise
from purerl.envs.parameters import is_varying, per_env
from purerl.errors import UsageError, resolve
from purerl.jobs.fingerprints import array_digest
from purerl.networks.torsos import ACTIVATIONS, Recurrent

OWN_CODE = "<own code: "
_TORSOS = {name: getattr(networks, name) for name in ("MLP", "CNN", "GRU", "LSTM")}
_CALLS: dict[str, Any] = {"linear": linear, "piecewise": piecewise, "per_env": per_env}
_MAX_LISTED = 64  # numbers of an array


def own_code(thing: Any) -> str:
    thing = getattr(thing, "func", thing)
    name = thing if isinstance(thing, str) else getattr(thing, "__name__", type(thing).__name__)
    return f"{OWN_CODE}{name}>"


def is_own_code(value: Any) -> bool:
    return isinstance(value, str) and value.startswith(OWN_CODE)


def plain(value: Any) -> Any:
    """The value in JSON's types."""
    if isinstance(value, np.generic | np.ndarray | jax.Array):
        array = np.asarray(value)
        if array.size > _MAX_LISTED:
            return own_code(f"array {array_digest(array)}")
        # By way of text, so that a float32 0.001 is 0.001.
        return (array.astype(str).astype(float) if array.dtype.kind == "f" else array).tolist()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if is_varying(value):
        return own_code(repr(value)) if own_functions(value) else repr(value)
    if isinstance(value, tuple | list):
        return [plain(x) for x in value]
    if isinstance(value, dict):
        return {str(name): plain(x) for name, x in value.items()}
    for name, function in ACTIVATIONS.items():
        if value is function:
            return name
    if getattr(optax, name := getattr(value, "__name__", ""), None) is value:
        return name
    if (torso := _plain_torso(value)) is not None:
        return torso
    arrays = [
        x for x in jax.tree.leaves(value) if isinstance(x, np.generic | np.ndarray | jax.Array)
    ]
    return own_code(f"{type(value).__name__} {array_digest(arrays)}" if arrays else value)


def _plain_torso(torso: Any) -> dict[str, Any] | None:
    if type(torso) in (networks.MLP, networks.CNN):
        names = [f.name for f in dataclasses.fields(torso) if f.name not in ("parent", "name")]
        fields = {name: plain(getattr(torso, name)) for name in names}
        described = {
            "type": type(torso).__name__,
            **{k: x for k, x in fields.items() if x is not None},
        }
        return None if any(map(is_own_code, fields.values())) else described
    if isinstance(torso, Recurrent) and (encoder := _plain_torso(torso.encoder)):
        size = getattr(torso.cell, "features", 0)
        for name in ("GRU", "LSTM"):
            if _TORSOS[name](size, torso.encoder) == torso:
                return {"type": name, "size": size, "encoder": encoder}
    return None


def from_plain(name: str, value: Any) -> Any:
    """The setting that a plain value stands for."""
    if isinstance(value, str) and re.match(rf"\s*({'|'.join(_CALLS)})\s*\(", value):
        return _called(name, value)
    if name.rpartition(".")[2] == "optimizer" and isinstance(value, str):
        return getattr(optax, resolve("Optax optimizer", value, _optimizers()))
    if name in ("torso", "critic_torso", "encoder") and isinstance(value, str | Mapping):
        fields = {"type": value} if isinstance(value, str) else dict(value)
        torso = _TORSOS[resolve("torso", str(fields.pop("type", "")), _TORSOS)]
        known = [x for x in inspect.signature(torso).parameters if x not in ("parent", "name")]
        fields = {resolve("torso setting", key, known): x for key, x in fields.items()}
        return torso(**{key: _torso_field(key, x) for key, x in fields.items()})
    return tuple(value) if isinstance(value, list) else value


def _torso_field(name: str, value: Any) -> Any:
    if name == "encoder":
        return from_plain(name, value)
    rules: dict[str, Any] = {
        "channels": Sizes(),
        "size": Count(),
        "kernel_size": Count(),
        "stride": Count(),
        "channels_first": Flag(),
    }
    return (rules.get(name) or describe_setting(name, value).rule)(name, value)


def _optimizers() -> list[str]:
    functions = {name: x for name, x in vars(optax).items() if inspect.isfunction(x)}
    return [
        k
        for k, x in functions.items()
        if [*inspect.signature(x).parameters][:1] == ["learning_rate"]
    ]


def _called(name: str, text: str) -> Any:
    """From text such as "linear(0.2, 0)". Nothing in it is run."""
    try:
        call: Any = ast.parse(re.sub(r"\binf\b", "1e999", text.strip()), mode="eval").body
        args = [ast.literal_eval(x) for x in call.args]
        kwargs = {x.arg: ast.literal_eval(x.value) for x in call.keywords}
        args = [args] if call.func.id != "linear" and len(args) > 1 else args
        return _CALLS[call.func.id](*args, **kwargs)
    except UsageError:
        raise
    except (SyntaxError, ValueError, TypeError, AttributeError):
        raise UsageError(
            f"{name} is {text!r}; write numbers, as in linear(0.2, 0) or per_env([5, 10])"
        ) from None
