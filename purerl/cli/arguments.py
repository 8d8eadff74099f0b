"""The commands and their flags. An agent's own flags are collected here and checked later."""

import argparse
from collections.abc import Sequence
from functools import partial
from importlib.metadata import version
from typing import Any, NoReturn

from purerl.cli import values
from purerl.errors import UsageError, resolve, unknown

# Flags that stand for keys of a config file.
CONFIG_FLAGS = {
    "steps": ("N", "each run's budget of environment steps, such as 1e6 or 1M"),
    "seed": ("S", "the source of all randomness (default 0)"),
    "seeds": ("K", "train K runs side by side"),
    "log_points": ("N", "rows of metrics for each run (default 100)"),
    "eval_every": ("STEPS", "also evaluate this often, and keep the best policy"),
    "eval_episodes": ("N", "episodes for each evaluation (default 128)"),
    "target_return": ("R", "stop a run at the first evaluation that reaches R"),
    "checkpoint_every": ("STEPS", "with --out (default: once a minute)"),
    "devices": ("N", "use N devices, or all; one run splits its environments over them"),
    "max_memory_bytes": ("N", "memory to stay within on each device, such as 2G"),
}
CONFIG_SWITCHES = {
    "tuned": "start from the tuned settings, where there are some (default)",
    "eval_greedy": "evaluate the most likely action, not a sample (default)",
    "tensorboard": "write TensorBoard logs in --out (default)",
}
CONFIG_PATHS = {
    "from_state": "start from the whole state of the run or sweep in DIR",
    "from_weights": "start from the weights of the run in DIR",
    "from_actor": "start from the actor of the run in DIR",
}
CONFIG_KEYS = (*CONFIG_FLAGS, *CONFIG_SWITCHES, *CONFIG_PATHS)
COMMAND_LINE_ONLY = ("out", "config", "json", "progress", "wandb")

_SETTINGS_HELP = """\
Every setting of the agent is a flag too, such as --learning-rate 3e-4, --hidden-sizes 128,128
or --no-normalize-rewards: `purerl list AGENT` shows them. --env.NAME sets a parameter of the
environment, --loss.NAME the weight of a loss term, and --reward.NAME that of an added reward.
Any real number can be a schedule: "linear(0.2, 0)", or "schedule(module:name)" for your own.
--eval-env ID evaluates on another environment, and --eval-env.NAME with another parameter."""

_EXAMPLES = """\
examples:
  purerl train ppo CartPole-v1
  purerl sweep ppo CartPole-v1 --grid learning_rate=1e-4,1e-3 --seeds 16 --out runs/rates
  purerl render runs/rates"""


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        self.flags: dict[str, bool] = {}  # whether each takes a value
        formatter = argparse.RawDescriptionHelpFormatter
        super().__init__(allow_abbrev=False, formatter_class=formatter, **options)

    def add_argument(self, *names: Any, **options: Any) -> argparse.Action:
        action = super().add_argument(*names, **options)
        self.flags.update(dict.fromkeys(action.option_strings, action.nargs != 0))
        return action

    def add_value(self, name: str, metavar: str, help: str, default: Any = None) -> None:
        parse = partial(values.value, name)
        self.add_argument(flag(name), type=parse, metavar=metavar, help=help, default=default)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see `{self.prog} --help`")


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def parse(argv: Sequence[str]) -> argparse.Namespace:
    parser, commands = _parsers()
    if not argv or argv[0].startswith("-"):
        parser.parse_args(argv or ["--help"])  # ends with the help, the version or an error
    name = resolve("command", argv[0], commands)
    command = commands[name]
    known, settings = _split_off_settings(argv[1:], command.flags)
    for setting in () if name in ("train", "sweep", "check") else settings:
        if name != "eval" or not setting.startswith("env."):
            raise unknown("flag", flag(setting), command.flags)
    arguments = command.parse_intermixed_args(known)
    arguments.settings, arguments.parser, arguments.command = settings, command, name
    if getattr(arguments, "help", False):
        if arguments.agent is None:
            command.parse_args(["--usage"])
        arguments.handler = "listing.agent_help"
    return arguments


def _split_off_settings(
    argv: Sequence[str], flags: dict[str, bool]
) -> tuple[list[str], dict[str, Any]]:
    known, settings, rest = [], {}, list(argv)
    while rest:
        word = rest.pop(0)
        name, equals, text = word.partition("=")
        if not word.startswith("--"):
            known.append(word)
        elif name in ("--grid", "--report") and name in flags:
            known += [word] if equals else [name, *([rest.pop(0)] if rest else [])]
            while rest and "=" in rest[0] and not rest[0].startswith("-"):
                known += [name, rest.pop(0)]
        elif (spelled := name.replace("_", "-")) in flags:
            if not equals and flags[spelled] and rest and values.number(rest[0]) is not None:
                equals, text = "=", rest.pop(0)  # argparse would take -1e3 for a flag
            known.append(spelled + equals + text)
        elif name.startswith(("--no-", "--no_")) and not equals:
            settings[values.setting_name(name[5:])] = False
        else:
            name = values.setting_name(name[2:])
            if not equals:
                text = rest.pop(0) if rest and not rest[0].startswith("--") else "true"
            while name.endswith("sizes") and rest and rest[0].isdecimal():
                text += "," + rest.pop(0)
            settings[name] = values.value(name, text)
    return known, settings


def _parsers() -> tuple[_Parser, dict[str, _Parser]]:
    about = "Reinforcement learning as pure JAX functions."
    parser = _Parser(prog="purerl", description=about, epilog=_EXAMPLES)
    parser.add_argument("--version", action="version", version=f"purerl {version('purerl')}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(name: str, handler: str, summary: str, **options: Any) -> Any:
        sub = subparsers.add_parser(name, help=summary, description=summary, **options)
        sub.set_defaults(handler=handler)
        return sub

    for name, summary in (
        ("train", "train an agent, and print its score"),
        ("sweep", "train a grid of settings from several seeds, and compare them"),
    ):
        sub = command(name, "training.train", summary, epilog=_SETTINGS_HELP, add_help=False)
        _training_flags(sub, sweeping=name == "sweep")

    sub = command("resume", "training.resume", "go on with the run or sweep in a folder")
    sub.add_argument("folder", metavar="DIR")
    sub.add_value("devices", "N", "spread a sweep over N devices")
    _own_code_flags(sub)
    _watching_flags(sub)

    sub = command("eval", "viewing.evaluate", "score the policies in a folder on fresh episodes")
    sub.epilog = "--env.NAME sets a parameter of the environment, as in --env.gravity 20."
    _playing_flags(sub)
    sub.add_value("episodes", "N", "for each policy (default 128)", 128)
    sub.add_argument("--json", action="store_true", help="print one JSON object")

    sub = command("plot", "viewing.plot", "draw the learning curves of one or more folders")
    sub.add_argument("folders", metavar="DIR", nargs="+")
    sub.add_argument("--metric", default="episode_return", help="default: episode_return")
    sub.add_argument("--out", metavar="FILE", help="default: plot.png, in DIR if there is one")

    sub = command("render", "viewing.render", "save an episode as a GIF")
    _playing_flags(sub)
    sub.add_value("run", "I", "in a sweep, which of the point's seeds (default 0)", 0)
    sub.add_value("max_steps", "N", "default 1000", 1_000)
    sub.add_argument("--out", metavar="FILE", help="default: DIR/episode.gif")

    sub = command("export", "viewing.export", "save a policy as a file that JAX alone can run")
    _policy_flags(sub)
    sub.add_value("run", "I", "in a sweep, which of the point's seeds (default 0)", 0)
    sub.add_argument("--out", metavar="FILE", help="default: DIR/policy.jax")

    sub = command("check", "checking.check", "find what goes wrong in an environment")
    sub.add_argument("env", help="module:name for your own, or an id; --env.NAME sets a parameter")
    sub.add_value("episodes", "N", "of random actions (default 32)", 32)
    sub.add_value("max_steps", "N", "for each episode (default 10000)", 10_000)

    sub = command("list", "listing.show", "list agents and environments, or an agent's settings")
    sub.add_argument("topic", nargs="?", metavar="WHAT", help="agents, envs, or an agent's name")
    sub.add_argument("--json", action="store_true", help="print one JSON object")
    return parser, subparsers.choices


def _training_flags(sub: _Parser, sweeping: bool) -> None:
    sub.add_argument("agent", nargs="?", help="such as ppo, or module:name for your own")
    sub.add_argument("env", nargs="?", help="such as CartPole-v1, or module:name for your own")
    sub.add_argument("-h", "--help", action="store_true", help="with an agent, its settings too")
    sub.add_argument("--usage", action="help", help=argparse.SUPPRESS)
    if sweeping:
        meaning = "values of one setting; repeat it for all their combinations"
        sub.add_argument("--grid", action="append", metavar="NAME=A,B", help=meaning)
    meaning = "log an entry of the step's info for each episode, as its sum, mean, max or last"
    sub.add_argument("--report", action="append", metavar="NAME=HOW", help=meaning)
    sub.add_argument("--config", metavar="FILE", help="a TOML file of settings; flags override it")
    sub.add_argument("--out", metavar="DIR", help="save here; the same command resumes from it")
    for name, (metavar, meaning) in CONFIG_FLAGS.items():
        sub.add_value(name, metavar, meaning)
    for name, meaning in CONFIG_PATHS.items():
        sub.add_argument(flag(name), metavar="DIR", help=meaning)
    for name, meaning in CONFIG_SWITCHES.items():
        sub.add_argument(flag(name), action=argparse.BooleanOptionalAction, help=meaning)
    _watching_flags(sub)


def _watching_flags(sub: _Parser) -> None:
    meaning = "show a progress bar (default: in a terminal)"
    sub.add_argument("--progress", action=argparse.BooleanOptionalAction, help=meaning)
    sub.add_argument("--wandb", metavar="PROJECT", help="also log to Weights & Biases")
    sub.add_argument("--json", action="store_true", help="print one JSON object")


def _playing_flags(sub: _Parser) -> None:
    sub.add_value("seed", "S", "of the episodes (default 0)", 0)
    _policy_flags(sub)


def _policy_flags(sub: _Parser) -> None:
    sub.add_argument("folder", metavar="DIR")
    sub.add_value("point", "I", "in a sweep, which point (default: the best)")
    sub.add_argument("--best", action="store_true", help="the best policy, not the last")
    sub.add_argument("--sample", action="store_true", help="sample actions, not the most likely")
    _own_code_flags(sub)


def _own_code_flags(sub: _Parser) -> None:
    for name in ("agent", "env"):
        sub.add_argument(flag(name), metavar="MODULE:NAME", help="where it is your own code")
