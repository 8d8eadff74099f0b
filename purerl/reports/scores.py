"""One number for each run of a sweep. Arrays here start with [points, seeds]."""

from collections.abc import Hashable, Sequence

import numpy as np


def last_tenth(values: np.ndarray) -> np.ndarray:
    """The mean of the windows that have a value, in the last tenth of those up to the latest."""
    seen = np.isfinite(values)
    last = np.where(seen, np.arange(1, seen.shape[-1] + 1), 0).max(-1, keepdims=True)
    counted = seen & (np.arange(seen.shape[-1]) >= last - np.ceil(last / 10))
    with np.errstate(invalid="ignore"):
        return np.where(counted, values.astype(np.float64), 0).sum(-1) / counted.sum(-1)


def has_outlasted(lengths: np.ndarray, windows_done: np.ndarray, running: np.ndarray) -> np.ndarray:
    """Whether the episodes under way say more of a run than those that ended.

    They do if none ended in its last tenth, and they have been `running` longer than the last did.
    """
    windows, done = np.arange(lengths.shape[-1]), windows_done[..., None]
    recent = np.isfinite(lengths) & (windows >= done - np.ceil(done / 10))
    return ~recent.any(-1) & (running > np.nan_to_num(last_tenth(lengths)))


def with_failures_last(
    scores: np.ndarray, failed: np.ndarray, seen: Sequence[np.ndarray], tasks: Sequence[Hashable]
) -> np.ndarray:
    """A run that has failed gets the lowest of the scores and the values `seen` on its own task."""
    scores = np.where(failed, np.nan, scores)
    for task in {tasks[point] for point in np.flatnonzero(failed.any(1)).tolist()}:
        same = np.array([x == task for x in tasks])
        values = np.concatenate([x[same].ravel() for x in (scores, *seen)])
        values = values[np.isfinite(values)]
        scores[failed & same[:, None]] = values.min() if values.size else np.nan
    return scores
