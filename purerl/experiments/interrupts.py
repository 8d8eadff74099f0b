"""Ctrl-C and SIGTERM, put off until the run has been saved."""

import signal
import sys
import threading
from typing import Any, Self


class Interrupted(KeyboardInterrupt):
    """Ctrl-C stopped `fit` or `sweep`. `result` is the training so far."""

    def __init__(self, message: str, result: Any) -> None:
        super().__init__(message)
        self.result = result


class Signals:
    """Notes the first signal in `received`. A second one has its usual effect."""

    received: int | None = None

    def __enter__(self) -> Self:
        self._before: dict[int, Any] = {}
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) is not None:  # else a handler that we cannot put back
                    self._before[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, *error: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)

    def _note(self, number: int, frame: object) -> None:
        self.received = number
        if number == signal.SIGINT:  # launchers often send SIGTERM more than once
            signal.signal(number, signal.default_int_handler)


def stop(number: int, message: str, result: Any) -> None:
    """End a script. At a prompt or in a notebook, Ctrl-C only ends the training."""
    if number == signal.SIGINT and not hasattr(sys, "ps1"):
        raise Interrupted(message, result)
    print(message, file=sys.stderr)
    if number == signal.SIGTERM:
        raise SystemExit(128 + number)
