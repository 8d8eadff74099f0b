"""`python -m purerl` is the `purerl` command."""

from purerl.cli import run_as_process

raise SystemExit(run_as_process())
