"""Ctrl-C and other signals to stop, put off until the run has been saved."""

import contextlib
import signal
import sys
import threading
from typing import Any, Self

# A closed terminal sends the first, and schedulers send the others ahead of a time limit. They
# are taken over only where they would end the process, so `nohup` and users' handlers still work.
_OTHER_ENDINGS = ("SIGHUP", "SIGUSR1", "SIGUSR2", "SIGXCPU")


class Interrupted(KeyboardInterrupt):
    """Ctrl-C stopped `fit` or `sweep`. `result` is the training so far."""

    def __init__(self, message: str, result: Any) -> None:
        super().__init__(message)
        self.result = result


class Signals:
    """Notes the first signal in `received`. A second Ctrl-C has its usual effect."""

    received: int | None = None

    def __enter__(self) -> Self:
        self._before: dict[int, Any] = {}
        if threading.current_thread() is threading.main_thread():
            others = (getattr(signal, name) for name in _OTHER_ENDINGS if hasattr(signal, name))
            fatal = [number for number in others if signal.getsignal(number) == signal.SIG_DFL]
            for number in (signal.SIGINT, signal.SIGTERM, *fatal):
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
    with contextlib.suppress(OSError):  # the terminal may have gone
        print(message, file=sys.stderr)
    if number != signal.SIGINT:
        raise SystemExit(128 + number)
