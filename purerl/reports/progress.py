"""The progress bar."""

import contextlib
import math
import sys
from typing import Any

from tqdm import tqdm

_FORMAT = (
    "{desc} {percentage:3.0f}%|{bar}| {n_fmt}/{total_fmt}, {rate_fmt}{postfix}, {remaining} left"
)


class Bar:
    """Steps of all runs together. It is plain text, so it needs no widgets in a notebook."""

    def __init__(self, title: str, total: int, done: int, shown: bool | None) -> None:
        if shown is None:
            shown = sys.stderr.isatty() or "ipykernel" in sys.modules
        self._bar = tqdm(
            desc=title,
            total=total,
            initial=done,
            unit=" steps",
            unit_scale=True,
            bar_format=_FORMAT,
            postfix="compiling",
            dynamic_ncols=True,
            miniters=0,
            disable=not shown,
        )

    def compiled(self) -> None:
        """Start the clock, so that compiling does not count against the rate."""
        self._bar.unpause()

    def advance(self, steps: int, latest_return: float) -> None:
        text = "" if math.isnan(latest_return) else f"return {latest_return:.4g}"
        self._bar.set_postfix_str(text, refresh=False)
        self._bar.update(steps)

    def skip(self, steps: int) -> None:
        """Steps that will not be taken, as a run has reached its target."""
        self._bar.total -= steps

    def close(self, *error: Any) -> None:
        with contextlib.suppress(OSError):  # the terminal may have gone
            self._bar.close()
