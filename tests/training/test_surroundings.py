"""JAX's settings, other installs and the machine's limits."""

import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import purerl as rl
from purerl._speed import programs as compiling
from purerl.training import memory
from tests.envs.test_environments import IDS
from tests.helpers import KEY, small
from tests.host_helpers import ROOT, fit


@pytest.mark.xdist_group("host")
def test_a_default_device_can_be_a_platforms_name():
    with jax.default_device("cpu"):
        found = fit(steps=160, eval_every=None, eval_episodes=None)
    assert found.steps == 160
    assert found.state.fault.devices() == {jax.devices("cpu")[0]}


@pytest.mark.parametrize("name", IDS)
def test_every_environment_is_taken_with_64_bits(name):
    def scores(key):
        run = rl.train(key, small("a2c"), name, steps=64, log_points=3)
        return rl.evaluate(key, run.policy, name, 5).returns

    with jax.enable_x64(True):
        assert jax.eval_shape(scores, KEY).dtype == np.float32


@pytest.mark.parametrize("name", rl.agents.AGENTS)
def test_every_agent_is_taken_with_64_bits(name):
    env = "CartPole-v1" if name in ("dqn", "pqn") else "Pendulum-v1"
    with jax.enable_x64(True):
        params = jax.eval_shape(lambda key: rl.train(key, small(name), env, 9_999).params, KEY)
    assert {x.dtype for x in jax.tree.leaves(params)} == {np.dtype("float32")}


def test_an_option_that_the_compiler_does_not_know_is_left_out(monkeypatch):
    known = rl.compiler_options()
    monkeypatch.setitem(compiling._FOR_A_CPU, "xla_of_the_future", True)
    monkeypatch.setitem(compiling._FOR_A_SMALL_PROGRAM, "xla_of_the_past", 1)
    assert compiling.Program(jnp.negative)(np.float32(2)) == -2
    assert rl.compiler_options() == known


def test_a_gymnax_that_another_package_has_overwritten_is_named(tmp_path):
    (package := tmp_path / "gymnax/environments").mkdir(parents=True)
    (package / "environment.py").write_text("class Environment: pass")
    (package / "spaces.py").touch()
    (package.parent / "__init__.py").write_text("registered_envs = ['CartPole-v1']")
    code = f"import sys; sys.path[:0] = [{str(tmp_path)!r}]\n"
    code += "import purerl; purerl.make_env('CartPole-v1')"
    error = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True).stderr
    assert b"UsageError" in error.splitlines()[-1]
    assert b"stable-gymnax" in error.splitlines()[-1]


MB = 10**6
GROUPS = {
    "version 1": (
        "5:cpu,cpuacct:/other\n4:memory:/slurm/job/step\n0::/",
        {
            "memory/memory.limit_in_bytes": 2**63 - 4096,
            "memory/slurm/job/memory.limit_in_bytes": 30_000 * MB,
            "memory/slurm/job/memory.usage_in_bytes": 30_000 * MB,
            "memory/slurm/job/memory.stat": f"total_cache {300 * MB}\ntotal_shmem {200 * MB}",
        },
    ),
    "version 2, nested": (
        "0::/slurm/job/step",
        {
            "slurm/job/step/memory.max": "max",
            "slurm/job/memory.max": 30_000 * MB,
            "slurm/job/memory.current": 29_950 * MB,
            "slurm/job/memory.stat": f"file {50 * MB}\nshmem 0",
        },
    ),
    "version 1, in a container": (
        "4:memory:/docker/abc",
        {
            "memory/memory.limit_in_bytes": 30_000 * MB,
            "memory/memory.usage_in_bytes": 29_900 * MB,
            "memory/memory.stat": "total_cache 0",
        },
    ),
}


@pytest.mark.skipif(sys.platform != "linux", reason="control groups are Linux's")
@pytest.mark.parametrize("name", GROUPS)
def test_free_memory_is_what_the_tightest_control_group_leaves(name, monkeypatch):
    memberships, files = GROUPS[name]
    files = {"/proc/self/cgroup": memberships} | {f"/sys/fs/cgroup/{k}": files[k] for k in files}

    def read_text(path):
        if str(path) not in files:
            raise FileNotFoundError(path)
        return f"{files[str(path)]}\n"

    monkeypatch.setattr(Path, "read_text", read_text)
    assert memory.free_on_host() == 100 * MB


def test_a_task_that_needs_32_bits_trains_in_a_process_with_64():
    with jax.enable_x64(True):
        run = rl.fit(KEY, small("a2c"), rl.make_env("Pendulum-v1", g=3.0), 64, eval_episodes=2)
    assert -2000 < run.evaluations["eval_return"][0] < 0
