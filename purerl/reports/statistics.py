"""Statistics over seeds and tasks, with bootstrap intervals (Agarwal et al., 2021)."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import batched
from typing import Any, NamedTuple

import numpy as np

from purerl.errors import UsageError

_RESAMPLES = 2_000
_MOST_RESAMPLED = 2**23  # scores in memory at once

Statistic = Callable[[np.ndarray], np.ndarray]
ByTask = Sequence[np.ndarray]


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


def _over_seeds(scores: np.ndarray) -> np.ndarray:
    return np.stack([statistic(scores) for statistic in STATISTICS.values()])


AGGREGATES = ("iqm", "mean", "median", "optimality_gap")


def _over_tasks(*scores: np.ndarray) -> np.ndarray:
    """The `AGGREGATES`. The IQM is of all runs, and the median of the tasks' means."""
    means = np.stack([x.mean(-1) for x in scores], -1)
    gap = 1 - np.mean([np.minimum(x, 1).mean(-1) for x in scores], 0)
    pooled = interquartile_mean(np.concatenate(scores, -1))
    return np.stack([pooled, means.mean(-1), np.median(means, -1), gap])


def _estimates(
    rows: Sequence[Sequence[np.ndarray]], statistics: Callable[..., np.ndarray], confidence: float
) -> np.ndarray:
    """[rows, statistics, 3]: values and their percentile intervals.

    A row has the scores of each task, and each is resampled apart. One score has no interval.
    """
    confidence, alike = _checked(confidence), defaultdict(list)
    for i, row in enumerate(rows):
        alike[tuple(map(len, row))].append(i)
    found = np.full((len(rows), len(statistics(np.zeros(1))), 3), np.nan)
    for sizes, numbers in alike.items():
        at_once = max(_MOST_RESAMPLED // max(sum(sizes), 1), 1)
        for some in batched(numbers if min(sizes) else (), max(at_once // _RESAMPLES, 1)):
            scores = [np.stack(x) for x in zip(*(rows[i] for i in some), strict=True)]
            found[some, :, 0] = statistics(*scores).T
            if min(sizes) > 1:
                found[some, :, 1:] = _bootstrap(scores, statistics, confidence, at_once).T
    return found


def _bootstrap(scores: Any, statistics: Any, confidence: float, batch: int) -> np.ndarray:
    from scipy import stats

    found = stats.bootstrap(
        scores,
        lambda *x, axis: statistics(*x),
        n_resamples=_RESAMPLES,
        batch=batch,
        axis=-1,
        confidence_level=confidence,
        method="percentile",
        rng=0,
    )
    return np.array(found.confidence_interval)


def _by_name(names: Iterable[str], estimates: np.ndarray) -> list[dict[str, float]]:
    columns = [name + end for name in names for end in ("", "_low", "_high")]
    return [dict(zip(columns, row.ravel().tolist(), strict=True)) for row in estimates]


def estimate(scores: np.ndarray, statistic: Statistic, confidence: float = 0.95) -> Interval:
    return Interval(
        *_estimates([[scores]], lambda x: statistic(x)[None], confidence)[0, 0].tolist()
    )


def summarize(rows: Sequence[np.ndarray], confidence: float = 0.95) -> list[dict[str, float]]:
    """For each row of scores its `STATISTICS`, with intervals as "<name>_low" and "<name>_high"."""
    return _by_name(STATISTICS, _estimates([[x] for x in rows], _over_seeds, confidence))


def aggregate(rows: Sequence[ByTask], confidence: float = 0.95) -> list[dict[str, float]]:
    """The same for the `AGGREGATES` of normalised scores."""
    return _by_name(AGGREGATES, _estimates(rows, _over_tasks, confidence))


def probability_of_improvement(a: ByTask, b: ByTask, confidence: float = 0.95) -> Interval:
    """How often a score from `a` is above one from `b`, as a mean over tasks. A tie is a half."""
    if not (fewest := min(map(len, (*a, *b)))):
        return Interval(np.nan, np.nan, np.nan)
    random, chances = np.random.default_rng(0), np.zeros(1 + _RESAMPLES)
    for ours, theirs in zip(a, b, strict=True):
        shares, others = _shares(random, len(ours)), _shares(random, len(theirs))
        order = np.argsort(theirs)
        up_to = np.pad(others[:, order].cumsum(1), ((0, 0), (1, 0)))
        for side in ("left", "right"):
            beaten = up_to[:, np.searchsorted(theirs[order], ours, side)]  # type: ignore[call-overload]
            chances += (shares * beaten).sum(1) / (2 * len(a))
    ends = _percentiles(chances[1:], confidence) if fewest > 1 else [np.nan] * 2
    return Interval(float(chances[0]), *ends)


def performance_profile(scores: ByTask, thresholds: np.ndarray, confidence: float) -> np.ndarray:
    """[3, thresholds]: the share of runs above each, as a mean over tasks, and its interval."""
    found, random = np.full((3, len(thresholds)), np.nan), np.random.default_rng(0)
    if fewest := min(map(len, scores)):
        weights = np.hstack([_shares(random, len(x)) for x in scores]) / len(scores)
        shares = (np.concatenate(scores) > thresholds[:, None]) @ weights.T
        found[0] = shares[:, 0]
        if fewest > 1:
            found[1:] = _percentiles(shares[:, 1:], confidence)
    return found


def mean_curve(curves: np.ndarray, confidence: float = 0.95) -> np.ndarray:
    """[3, times]: the mean of [seeds, times] curves that have gaps, and its interval."""
    seen = np.isfinite(curves)
    shares = _shares(np.random.default_rng(0), len(curves))
    with np.errstate(invalid="ignore"):
        means = (shares @ np.where(seen, curves, 0)) / (shares @ seen)
    result = np.full((3, curves.shape[1]), np.nan)
    result[0] = means[0]
    for time in np.flatnonzero(seen.sum(0) > 1):
        result[1:, time] = _percentiles(means[1:, time], confidence)
    return result


def _shares(random: np.random.Generator, size: int) -> np.ndarray:
    """Each of `size` seeds' share: of the scores as they are, and then of each resample."""
    drawn = random.integers(size, size=(_RESAMPLES, size)) + size * np.arange(_RESAMPLES)[:, None]
    counts = np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape)
    return np.vstack([np.ones(size), counts]) / size


def _percentiles(resampled: np.ndarray, confidence: float) -> list[Any]:
    """Over the last axis."""
    outside = (1 - _checked(confidence)) / 2
    quantile = np.nanquantile if np.isnan(resampled).any() else np.quantile
    return quantile(resampled, [outside, 1 - outside], axis=-1).tolist()


def _checked(confidence: float) -> float:
    if not 0 < confidence < 1:
        raise UsageError(f"confidence must be between 0 and 1, got {confidence}")
    return confidence
