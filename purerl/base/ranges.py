"""Ranges to draw from: each is a function of a number that is uniform in [0, 1)."""

import dataclasses
import math
from typing import Any

from purerl.base.pytrees import is_traced
from purerl.errors import UsageError


@dataclasses.dataclass(frozen=True)
class uniform:
    """A range for `random_search`."""

    low: float
    high: float

    def __post_init__(self) -> None:
        _check_static(self)
        if not -math.inf < self.low <= self.high < math.inf:
            raise UsageError(f"{self} needs finite bounds with low <= high")

    def __call__(self, share: Any) -> Any:
        return self.low + share * (self.high - self.low)


@dataclasses.dataclass(frozen=True)
class log_uniform:
    """A range for `random_search` in which each factor of ten is as likely as the next."""

    low: float
    high: float

    def __post_init__(self) -> None:
        _check_static(self)
        if not 0 < self.low < self.high < math.inf:
            raise UsageError(f"{self} needs finite bounds with 0 < low < high")

    def __call__(self, share: float) -> float:
        return self.low * (self.high / self.low) ** share


def _check_static(span: uniform | log_uniform) -> None:
    if is_traced(span.low) or is_traced(span.high):
        raise UsageError(f"a {type(span).__name__} is static, so it cannot be traced or vmapped")
