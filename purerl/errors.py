"""The error that a user's mistake raises, and help with misspelt names."""

import difflib
from collections.abc import Iterable

_LONGEST_SHOWN = 80


class UsageError(ValueError):
    """A name, setting or input that cannot work. The message gives the cause."""


def brief(value: object) -> str:
    """A value for a message: as it prints if that is short, and otherwise its type."""
    text = repr(value)
    if isinstance(value, str) or (len(text) <= _LONGEST_SHOWN and "\n" not in text):
        return text
    shape = getattr(value, "shape", None)
    return f"a value of type {type(value).__name__}" + (f" and shape {shape}" if shape else "")


def unknown(kind: str, name: str, known: Iterable[str]) -> UsageError:
    """An error that offers the nearest known name, or all of them when none is near."""
    by_spelling = {_plain(option): option for option in known}
    shortened = [option for option in by_spelling if _is_short_for(_plain(name), option)]
    nearest = difflib.get_close_matches(_plain(name), by_spelling, n=1) or shortened
    if nearest:
        return UsageError(f"unknown {kind} {name!r}; did you mean {by_spelling[nearest[0]]!r}?")
    return UsageError(f"unknown {kind} {name!r}; choose from {', '.join(by_spelling.values())}")


def resolve(kind: str, name: str, known: Iterable[str]) -> str:
    """The known name that `name` spells, whatever its case and with `-` for `_`."""
    options = list(known)
    matches = [name] if name in options else [o for o in options if _plain(o) == _plain(name)]
    if not matches:
        raise unknown(kind, name, options)
    return matches[0]


def _is_short_for(name: str, option: str) -> bool:
    return option.startswith(name) or name == "".join(word[:1] for word in option.split("_"))


def _plain(name: str) -> str:
    return name.lower().replace("-", "_")
