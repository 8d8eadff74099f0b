"""Values as people type them."""

import re
import tomllib
from decimal import Decimal
from typing import Any

from purerl.errors import UsageError

_WORDS = {"true": True, "yes": True, "false": False, "no": False, "none": None, "null": None}
_FACTORS = {"k": 10**3, "m": 10**6, "b": 10**9, "g": 10**9}
_SIZES = re.compile(r"[\[(]?\s*(\d+\s*([x, ]\s*\d+\s*)*,?\s*)?[\])]?")


def number(text: str) -> int | float | None:
    """From 1000, 1e6, 1_000_000, 1M, 2.5k, 3e-4 or inf."""
    try:
        if match := re.fullmatch(r"([\d_.]+)([kmbg])", text, re.IGNORECASE):
            exact = Decimal(match[1]) * _FACTORS[match[2].lower()]
            return int(exact) if exact == int(exact) else float(exact)
        return int(text) if re.fullmatch(r"[+-]?[\d_]+", text) else float(text)
    except (ValueError, ArithmeticError):
        return None


def value(name: str, text: str) -> Any:
    """A number, a word such as true or none, layer sizes, a TOML list or table, or else text."""
    text = text.strip()
    if name.endswith("sizes") and _SIZES.fullmatch(text):
        return tuple(int(size) for size in re.findall(r"\d+", text))
    if text.startswith(("[", "{")):
        try:
            return tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            raise UsageError(f"{name} has {text!r}, which is not a TOML list or table") from None
    found = number(text)
    return _WORDS.get(text.lower(), text) if found is None else found


def setting_name(text: str) -> str:
    if text.startswith("network."):
        return text.replace(".learning-rate", ".learning_rate")
    return text if text.startswith(("loss.", "reward.", "metric.")) else text.replace("-", "_")


def grid(axes: list[str]) -> dict[str, list[Any]]:
    """From "name=a,b,c" for each axis. Commas inside brackets do not part values."""
    found: dict[str, list[Any]] = {}
    for axis in axes:
        name, _, values = axis.partition("=")
        name = setting_name(name.strip())
        parts = re.findall(r"(?:\([^)]*\)|[\[{][^\]}]*[\]}]|[^,])+", values)
        if not name or not parts:
            raise UsageError(f"--grid takes NAME=A,B,..., such as gamma=0.9,0.99; got {axis!r}")
        if name in found:
            raise UsageError(f"--grid has {name} twice; list all its values once")
        found[name] = [value(name, part) for part in parts]
    return found


def report(entries: list[str]) -> dict[str, str]:
    """From "cost=sum,success=last". A name alone is summed, and "none" reports nothing."""
    parts = [part.strip() for entry in entries for part in entry.split(",") if part.strip()]
    pairs = (part.partition("=") for part in parts if part.lower() != "none")
    return {name.strip(): how.strip() or "sum" for name, _, how in pairs}
