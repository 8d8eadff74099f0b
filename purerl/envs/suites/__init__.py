"""The tasks of other suites, by ids such as "brax/hopper".

A suite is an extra, and a module here of the same name with three functions: `tasks()`,
`keywords(task)` for the static settings with their defaults, and `build`.
The suites keep keys in their states, and get the old style of key that they were written for.
"""

from purerl.envs.suites.suite import SUITES, Suite, adapt

__all__ = ["SUITES", "Suite", "adapt"]
