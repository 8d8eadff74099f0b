"""`purerl check`."""

import argparse

from purerl.cli.arguments import flag
from purerl.cli.names import named_env
from purerl.errors import unknown
from purerl.jobs.grids import ENV, env_at
from purerl.reports.text import printable, score_text
from purerl.testing import check_env


def check(arguments: argparse.Namespace) -> None:
    for name in (name for name in arguments.settings if not name.startswith(ENV)):
        raise unknown("flag", flag(name), [*arguments.parser.flags, "--env.NAME"])
    env = env_at(arguments.settings, named_env(arguments.env))
    report = check_env(env, arguments.episodes, arguments.max_steps)
    print(printable(f"{env.name} passes: {env.task.shapes}"))
    print(
        f"{len(report.lengths)} episodes of random actions: "
        f"{report.terminated.sum()} terminated, {report.truncated.sum()} were truncated, "
        f"mean length {score_text(report.lengths.mean())}, "
        f"mean return {score_text(report.returns.mean())}"
    )
