"""Statistics over seeds, with bootstrap intervals (Agarwal et al., 2021)."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from purerl.errors import UsageError

_RESAMPLES = 2_000

Statistic = Callable[[np.ndarray], np.ndarray]


class Interval(NamedTuple):
    value: float
    low: float
    high: float


def interquartile_mean(x: np.ndarray) -> np.ndarray:
    """The mean of the middle half, over the last axis."""
    if x.shape[-1] < 4:  # nothing is cut, so a lone run need not wait for SciPy's import
        return x.mean(-1)
    from scipy import stats

    return stats.trim_mean(x, 0.25, axis=-1)


STATISTICS: dict[str, Statistic] = {
    "mean": lambda x: x.mean(-1),
    "median": lambda x: np.median(x, -1),
    "iqm": interquartile_mean,
}


def estimate(scores: np.ndarray, statistic: Statistic, confidence: float = 0.95) -> Interval:
    """A statistic of some scores, with its percentile interval. One score has no interval."""
    value = float(statistic(scores)) if len(scores) else np.nan
    if len(scores) < 2:
        return Interval(value, np.nan, np.nan)
    from scipy import stats

    found = stats.bootstrap(
        (scores,),
        lambda x, axis: statistic(x),
        n_resamples=_RESAMPLES,
        confidence_level=_checked(confidence),
        method="percentile",
        rng=0,
    )
    return Interval(value, *map(float, found.confidence_interval))


def summarize(scores: np.ndarray, confidence: float = 0.95) -> dict[str, float]:
    """Each statistic by name, with the ends of its interval as "<name>_low" and "<name>_high"."""
    return {
        name + end: value
        for name, statistic in STATISTICS.items()
        for end, value in zip(
            ("", "_low", "_high"), estimate(scores, statistic, confidence), strict=True
        )
    }


def probability_of_improvement(a: np.ndarray, b: np.ndarray, confidence: float = 0.95) -> Interval:
    """How often a score from `a` is above one from `b`. A tie counts as a half."""
    if not (len(a) and len(b)):
        return Interval(np.nan, np.nan, np.nan)
    wins = (a[:, None] > b) + 0.5 * (a[:, None] == b)
    if min(wins.shape) < 2:
        return Interval(float(wins.mean()), np.nan, np.nan)
    random = np.random.default_rng(0)
    shares_a, shares_b = (_counts(random, n) / n for n in wins.shape)
    resampled = ((shares_a @ wins) * shares_b).sum(1)
    return Interval(float(wins.mean()), *_percentiles(resampled, confidence))


def mean_curve(curves: np.ndarray, confidence: float = 0.95) -> np.ndarray:
    """[3, times]: the mean of [seeds, times] curves that have gaps, and its interval."""
    seen = np.isfinite(curves)
    counts = np.vstack([np.ones(len(curves)), _counts(np.random.default_rng(0), len(curves))])
    with np.errstate(invalid="ignore"):
        means = (counts @ np.where(seen, curves, 0)) / (counts @ seen)
    result = np.full((3, curves.shape[1]), np.nan)
    result[0] = means[0]
    for time in np.flatnonzero(seen.sum(0) > 1):
        result[1:, time] = _percentiles(means[1:, time], confidence)
    return result


def _counts(random: np.random.Generator, size: int) -> np.ndarray:
    """How often each of `size` seeds is drawn, in each resample."""
    return random.multinomial(size, np.full(size, 1 / size), _RESAMPLES)


def _percentiles(resampled: np.ndarray, confidence: float) -> list[float]:
    outside = (1 - _checked(confidence)) / 2
    return np.nanquantile(resampled, [outside, 1 - outside]).tolist()


def _checked(confidence: float) -> float:
    if not 0 < confidence < 1:
        raise UsageError(f"confidence must be between 0 and 1, got {confidence}")
    return confidence
