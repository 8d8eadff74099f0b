"""The `purerl` command. JAX is imported only once the arguments have been read."""

import atexit
import gc
import importlib
import io
import re
import sys
from collections.abc import Sequence

from purerl.cli.arguments import parse
from purerl.errors import UsageError


def run_as_process() -> int:
    """The command's entry point. As it owns its process, it may tune Python's garbage collector."""
    gc.set_threshold(1_000_000)  # importing and tracing make many objects, and nearly all are kept
    atexit.register(gc.freeze)  # taking JAX's objects apart one by one would take half a second
    return main()


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit status: 2 for a mistake in the input, 1 for a failed write."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may hold what the terminal cannot show
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        arguments = parse(sys.argv[1:] if argv is None else argv)
        module, function = arguments.handler.split(".")
        getattr(importlib.import_module(f"purerl.cli.{module}"), function)(arguments)
    except (UsageError, OSError) as error:
        # One line, unless it is a list.
        print("purerl:", re.sub(r"\n(?!- )", " ", str(error)), file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt as error:
        print("purerl:", str(error) or "stopped", file=sys.stderr)
        return 130
    return 0
