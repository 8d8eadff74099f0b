"""Run folders, configs and the command, with added networks, rewards, reports and schedules."""

import json

import jax
import numpy as np
import pytest
from flax import linen as nn

import purerl as rl
from purerl.jobs.descriptions import build_agent, build_env, describe_agent, describe_env
from purerl.testing.subject import distance
from tests.additions import counter, full_env, with_everything
from tests.helpers import KEY, assert_close, assert_same, small
from tests.host_helpers import assert_same_run, main, rows_of, signal_at


def test_descriptions_rebuild_schedules_reports_and_values_by_environment():
    agent = rl.ppo(clip=rl.linear(0.2, 0, 0.5)).with_losses(entropy=rl.linear(1e-7, 0.1))
    assert repr(build_agent({"agent": "ppo", **describe_agent(agent)})) == repr(agent)
    varying = {"gravity": rl.linear(1, 2), "length": rl.per_env([0.1, np.inf])}
    described = describe_env(
        env := rl.make_env("CartPole-v1", **varying, report={"discount": "max"})
    )
    assert (described["env"], described["env.length"]) == ("CartPole-v1", "per_env([0.1, inf])")
    assert_same(build_env(json.loads(json.dumps(described))), env)


@pytest.mark.slow
def test_a_run_with_every_addition_resumes_exactly_loads_exports_and_sees_an_edit(tmp_path):
    def fit(agent=None, **options):
        agent = agent or with_everything("dqn")
        return rl.fit(KEY, agent, full_env(), 640, log_points=10, eval_every=320, **options)

    out = tmp_path / "run"
    with pytest.raises(KeyboardInterrupt):
        fit(out=out, callback=signal_at(128), checkpoint_every=64)
    assert_same_run(run := fit(out=out), fit())
    assert_same_run(rl.load(out, with_everything("dqn"), full_env()), run)
    assert rows_of(out / "metrics.csv")[-1]["episode/cost"] == "10.0"
    exported = rl.export(run.best_policy, tmp_path / "policy.jax")
    assert exported.call(np.zeros((2, 1), np.float32)).shape == (2,)
    for other, message in [
        (run.agent.with_networks(target=nn.Dense(3, use_bias=False)), "code has changed"),
        (run.agent.with_rewards(novelty=0.5), r"reward.novelty.weight was linear\(0.1, 0.0\)"),
    ]:
        with pytest.raises(rl.UsageError, match=message):
            fit(other, out=out)


@pytest.mark.slow
def test_a_sweep_varies_a_network_s_rate_a_reward_s_weight_and_a_schedule_s_ends():
    grid = {"network.predictor.learning_rate": [0.0, 0.01], "reward.novelty": [0.5]}
    grid["env.pay"] = [rl.linear(0, 1), rl.linear(0, 2)]
    runs = rl.sweep(KEY, with_everything("a2c"), counter(), grid, 1, 160, eval_episodes=2)
    assert runs.scores().ravel().tolist() == [4, 8, 4, 8]
    still, also_still, moved, _ = (runs.run(i).params["predictor"] for i in range(4))
    assert distance(still, also_still) == 0 < distance(still, moved)
    assert "linear(0.0, 2.0)" in repr(runs)


@pytest.mark.slow
def test_a_warm_start_takes_the_actor_alone_or_the_networks_that_both_agents_have():
    first = rl.train(KEY, with_everything("a2c"), counter(), 160)
    other = small("ppo", learning_rate=0, critic_hidden_sizes=(3, 3))
    run = rl.fit(jax.random.key(1), other, counter(), 16, from_actor=first.policy)
    assert_same(run.params["actor"], first.params["actor"])
    with pytest.raises(rl.UsageError, match="from_weights does not fit"):
        rl.fit(KEY, other, counter(), 16, from_weights=first)
    fewer = first.agent.replace(learning_rate=0).with_losses(probe=None).with_networks(probe=None)
    run = rl.fit(jax.random.key(1), fewer, counter(), 16, from_weights=first)
    assert_same(run.params, {k: x for k, x in first.params.items() if k != "probe"})


@pytest.mark.slow
def test_the_command_takes_inherited_flags_schedules_and_reports(tmp_path, capsys):
    own = ["tests.additions:thrifty", "tests.additions:counter"]
    flags = ["--steps", "64", "--price", "linear(0, 1)", "--env.pay", "linear(1, 2)", "--json"]
    flags += ["--gae-lambda", "schedule(tests.additions:falling)", "--report", "cost=max,second"]
    assert main(["train", *own, *flags, "--out", str(tmp_path / "own")]) == 0
    result = json.loads(capsys.readouterr().out)
    assert [result[x] for x in ("eval_return", "episode/cost", "episode/second")] == [[8], [4], [1]]
    assert main(["train", own[0], "--help"]) == 0
    assert {"--price", "--gae-lambda"} <= set(capsys.readouterr().out.split())


@pytest.mark.slow
def test_a_folder_s_config_repeats_a_sweep_over_schedules(tmp_path, capsys):
    out = tmp_path / "runs"
    words = ["sweep", "a2c", "CartPole-v1", "--grid", "gamma=linear(0.5,0.9),linear(0.9,1)"]
    words += ["--env.length", "per_env([0.4, 0.6])", "--report", "discount=sum", "--steps", "512"]
    assert main([*words, "--seeds", "1", "--out", str(out)]) == 0
    assert main(["resume", str(out)]) == 0
    assert (
        main(["sweep", "--config", str(out / "config.toml"), "--out", str(tmp_path / "again")]) == 0
    )
    first, again = rl.load(out), rl.load(tmp_path / "again")
    assert_same(first.metrics, again.metrics)
    assert_close(first.points[1]["gamma"].end, 1)
    assert "episode/discount" in first.metrics
