"""Several devices need processes of their own, as JAX fixes their number when it starts."""

import socket

import jax
import pytest

import purerl as rl
from purerl.agents import AGENTS
from tests.helpers import CONTINUOUS_ONLY, KEY
from tests.host_helpers import STEPS, output_of, rows_of, start_python

pytestmark = pytest.mark.slow


@pytest.fixture
def start(tmp_path):
    def start(*args, devices):
        script = ("-m", "tests.host_processes", *args)
        return start_python(*script, cache=tmp_path / "cache", JAX_NUM_CPU_DEVICES=devices)

    return start


def test_a_sweep_resumes_exactly_on_other_numbers_of_devices(start, tmp_path):
    output_of(start("sweep_over_devices", tmp_path / "out", devices=4))
    assert len(rows_of(tmp_path / "out/metrics.csv")) == 5 * 20


def test_a_split_run_keeps_its_devices_in_step(start):
    output_of(start("split_runs", "ppo_kl", "trpo", "sac", devices=2))


def test_a_split_run_reduces_gradients_normalizers_and_metrics(start):
    output_of(start("split_matches_whole", devices=2))


def test_a_split_run_takes_added_networks_reports_and_values_by_environment(start):
    output_of(start("split_additions", devices=2))


def test_two_processes_checkpoint_and_resume(start, tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    members = [start("cluster_member", port, i, tmp_path, devices=1) for i in range(2)]
    try:
        first, second = (output_of(member).splitlines()[-2:] for member in members)
    finally:
        for member in members:
            member.kill()
    assert first == second
    assert rl.load(tmp_path / "split").steps == rl.load(tmp_path / "sweep").steps == STEPS
    assert len(rows_of(tmp_path / "sweep/metrics.csv")) == 2 * 20


@pytest.mark.parametrize("name", AGENTS)
def test_every_agent_lowers_for_cuda_and_tpu(name):
    """`jax.export` also refuses a host callback."""
    env = rl.make_env("Pendulum-v1" if name in CONTINUOUS_ONLY else "CartPole-v1")

    def train_and_score(key, agent):
        run = rl.train(key, agent, env, steps=10_000)
        return run.params, run.means, rl.evaluate(key, run.policy, env)

    exported = jax.export.export(jax.jit(train_and_score), platforms=["cuda", "tpu"])
    assert exported(KEY, AGENTS[name]()).platforms == ("cuda", "tpu")
