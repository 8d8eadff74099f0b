"""A record of the user's code that can be stored, and compared after any upgrade."""

from collections.abc import Mapping
from typing import Any

from purerl.own_code.functions import digest, source_digest
from purerl.own_code.reach import Part, reach

Fingerprint = dict[str, list[str]]
"""The digests of each part. A function has two, and is the same if either is."""


def fingerprint(roots: Mapping[str, Any]) -> Fingerprint:
    def digests(part: Part) -> list[str]:
        source = part.code and source_digest(part.code)
        return [digest(part.text), *([source] if source else [])]

    return {name: digests(part) for name, part in reach(roots).items() if part.lasting}


def edits(before: Fingerprint, now: Fingerprint) -> list[str]:
    """The parts that differ.

    A part that only one side has needs no look. Either the function, class or container that
    holds it differs too, or a library has been rearranged inside.
    """
    return [name for name in before if name in now and not set(before[name]) & set(now[name])]
