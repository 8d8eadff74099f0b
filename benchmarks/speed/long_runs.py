"""Checks of `fit` and `sweep` that take too long for the tests.

python -m benchmarks.speed.long_runs kills     # a DQN sweep killed 20 times equals one never killed
python -m benchmarks.speed.long_runs memory    # the peak memory of 1,024 seeds of ppo-small
python -m benchmarks.speed.long_runs overhead  # fit, with a run folder, beside train
python -m benchmarks.speed.long_runs cores     # a sweep on one CPU device, and on one for each core
"""

import argparse
import contextlib
import os
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import numpy as np

import purerl as rl
from benchmarks.reporting import timed
from benchmarks.speed.workloads import WORKLOADS, purerl_agent
from purerl.base.pytrees import by_path
from purerl.jobs.records import without_keys
from purerl.sweeps.wave import Wave

DQN_SWEEP = (
    "sweep dqn CartPole-v1 --no-tuned --grid learning_rate=3e-4,1e-3 --seeds 2 --steps 40k "
    "--hidden-sizes 32,32 --batch-size 32 --buffer-size 10k --num-envs 4 "
    "--checkpoint-every 500 --eval-every 10k --eval-episodes 8"
)


def kills(arguments):
    """With --folder, a second call goes on where the first one stopped."""
    folder = Path(arguments.folder or tempfile.mkdtemp())
    whole, killed, tally = folder / "whole", folder / "killed", folder / "kills.txt"

    def command(out):
        return [sys.executable, "-m", "purerl", *DQN_SWEEP.split(), "--out", str(out)]

    def changed(path):
        return path.stat().st_mtime_ns if path.exists() else 0

    subprocess.run(command(whole), check=True, stdout=subprocess.DEVNULL)
    tally.touch()
    while (done := len(tally.read_text().splitlines())) < arguments.kills:
        before = changed(killed / "metrics.csv")
        process = subprocess.Popen(command(killed), stdout=subprocess.DEVNULL)
        if random.random() < 0.85:  # else while it starts and reads the folder
            while changed(killed / "metrics.csv") == before and process.poll() is None:
                time.sleep(0.01)
            time.sleep(random.uniform(0, 1.5))
        else:
            time.sleep(random.uniform(0, 6))
        process.kill()
        if process.wait() != -9:
            raise SystemExit(f"the sweep ended by itself, with status {process.returncode}")
        found = sorted(path.name for path in killed.glob("checkpoints/*"))
        with tally.open("a") as file:
            print(found, file=file)
        print(f"kill {done + 1} left {found}", flush=True)
    if done < 20:
        return
    subprocess.run(command(killed), check=True, stdout=subprocess.DEVNULL)
    a, b = rl.load(whole), rl.load(killed)
    for index in np.ndindex(len(a.points), a.seeds):
        x, y = (
            by_path(without_keys((r.state, r.means, r.best)))
            for r in (a.run(*index), b.run(*index))
        )
        np.testing.assert_equal(jax.device_get(x), jax.device_get(y))
    for name in ("metrics.csv", "evaluations.csv", "summary.csv"):
        assert (whole / name).read_bytes() == (killed / name).read_bytes(), name
    print(f"after {done} kills, every array and every CSV file is the same")


def memory(arguments):
    work = WORKLOADS["ppo-small"]
    steps = work.but(iterations=arguments.iterations).steps
    runs = rl.sweep(jax.random.key(0), purerl_agent(work), work.env, seeds=1024, steps=steps)
    print(runs)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(f"peak resident memory: {peak / 1e9:.2f} GB")


def overhead(arguments):
    """Compiling is left out. The first fit pays for importing Orbax and TensorBoard."""
    work, key = WORKLOADS[arguments.workload], jax.random.key(0)
    agent, env, steps = purerl_agent(work), rl.make_env(work.env), arguments.steps
    train = jax.jit(
        lambda key: rl.train(key, agent, env, steps), compiler_options=rl.compiler_options()
    )
    train = train.lower(key).compile()
    with contextlib.suppress(StopIteration):  # compiles, and stops at the first row
        rl.fit(key, agent, env, steps, callback=lambda row: next(iter(())))
    ratios, chunks, advance = [], [], Wave.advance
    Wave.advance = lambda wave, count: chunks.append(timed(advance, wave, count)[1])
    for _ in range(arguments.pairs):
        chunks.clear()
        with tempfile.TemporaryDirectory() as out:
            _, driven = timed(lambda out=out: rl.fit(key, agent, env, steps, out=out))
        _, alone = timed(train, key)
        between = f"{driven - sum(chunks):.2f} s of it outside its {len(chunks)} chunks"
        print(f"train {alone:.2f} s; fit {driven:.2f} s, {between}", flush=True)
        ratios.append(driven / alone)
    print(f"fit takes {statistics.median(ratios):.3f} times as long as train")


def cores(arguments):
    count = len(os.sched_getaffinity(0))
    jax.config.update("jax_num_cpu_devices", count)
    work = WORKLOADS[arguments.workload]
    agent, seeds = purerl_agent(work), arguments.seeds

    def sweep(devices):
        return rl.sweep(
            jax.random.key(0), agent, work.env, None, seeds, arguments.steps, devices=devices
        )

    for devices in (1, count):
        sweep(devices)
        seconds = min(timed(sweep, devices)[1] for _ in range(2))
        print(f"{devices} devices: {seeds * arguments.steps / seconds:,.0f} steps/s", flush=True)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    checks = parser.add_subparsers(required=True)
    for check, defaults in {
        kills: {"kills": 20, "folder": ""},
        memory: {"iterations": 4},
        overhead: {"workload": "ppo-small", "steps": 10_000_000, "pairs": 3},
        cores: {"workload": "ppo-small", "steps": 10_240, "seeds": 32},
    }.items():
        sub = checks.add_parser(check.__name__)
        sub.set_defaults(check=check)
        for name, default in defaults.items():
            sub.add_argument(f"--{name}", type=type(default), default=default)
    arguments = parser.parse_args()
    rl.enable_compile_cache()
    arguments.check(arguments)


if __name__ == "__main__":
    main()
