"""One small DQN call that the tests of the host side share, so that it compiles once."""

import contextlib
import csv
import os
import signal
import subprocess
import sys
from pathlib import Path
from unittest import mock

import jax
import numpy as np

import purerl as rl
from purerl import cli
from purerl.base.pytrees import by_path
from purerl.jobs.records import without_keys
from tests.helpers import KEY, small

ROOT = Path(__file__).parent.parent
ENV, STEPS = "CartPole-v1", 1_600  # 100 iterations
AGENT = small("dqn", learning_rate_decay=0.5, epsilon_decay_fraction=0.5)
OPTIONS = {"log_points": 20, "eval_every": 400, "eval_episodes": 8}
RATES = {"learning_rate": [0.0, 0.01]}


def fit(agent=AGENT, env=ENV, key=KEY, steps=STEPS, **options):
    return rl.fit(key, agent, env, steps, **{**OPTIONS, **options})


def sweep(grid=RATES, agent=AGENT, seeds=3, **options):
    return rl.sweep(KEY, agent, ENV, grid, seeds, STEPS, **{**OPTIONS, **options})


def main(argv):
    """The command in this process, which it must not leave writing to the user's cache."""
    with (
        mock.patch("purerl.cli.training.enable_compile_cache"),
        mock.patch("purerl.cli.viewing.enable_compile_cache"),
    ):
        return cli.main(argv)


def assert_same_run(a, b):
    a, b = (by_path(without_keys((x.state, x.metrics, x.evaluations, x.best))) for x in (a, b))
    assert a.keys() == b.keys()
    for name in a:
        np.testing.assert_array_equal(a[name], b[name], err_msg=name)


def assert_same_sweep(a, b):
    assert (a.points, a.seeds) == (b.points, b.seeds)
    for index in np.ndindex(len(a.points), a.seeds):
        assert_same_run(a.run(*index), b.run(*index))


def signal_at(steps, number=signal.SIGINT):
    """A callback that sends this process one signal."""
    sent = []

    def callback(row):
        if row["steps"] >= steps and not sent:
            sent.append(number)
            signal.raise_signal(number)

    return callback


@contextlib.contextmanager
def compiles():
    """The names of the programs that compile, or come from the disk cache, meanwhile."""
    names = []

    def note(event, duration, **about):
        if event == "/jax/core/compile/backend_compile_duration":
            names.append(about["fun_name"])

    jax.monitoring.register_event_duration_secs_listener(note)
    try:
        yield names
    finally:
        jax.monitoring.unregister_event_duration_listener(note)


def rows_of(path):
    with open(path, encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def start_python(*args, cache, **variables):
    """A new process in the repository, which shares compiled programs with its like."""
    variables = {"JAX_COMPILATION_CACHE_DIR": cache, "JAX_PLATFORMS": "cpu", **variables}
    variables["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = 0
    return subprocess.Popen(
        [sys.executable, *map(str, args)],
        cwd=ROOT,
        env={**os.environ, **{name: str(value) for name, value in variables.items()}},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def output_of(process, status=0):
    try:
        out, err = process.communicate(timeout=600)
    finally:
        process.kill()
    assert process.returncode == status, err[-3000:]
    return out
