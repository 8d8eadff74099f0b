"""`python -m purerl` is the `purerl` command."""

from purerl.cli import main

raise SystemExit(main())
