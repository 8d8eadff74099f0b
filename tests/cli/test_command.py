import functools
import json
import re

import jax
import numpy as np
import pytest
from PIL import Image

import purerl as rl
from purerl.cli import training, values
from purerl.jobs.config import to_toml
from purerl.jobs.descriptions import describe
from tests.helpers import assert_same
from tests.host_helpers import (
    AGENT,
    ENV,
    STEPS,
    assert_same_run,
    assert_same_sweep,
    compiles,
    fit,
    main,
    output_of,
    rows_of,
    signal_at,
    start_python,
    sweep,
)

pytestmark = pytest.mark.xdist_group("host")

OWN = "tests.host_helpers:AGENT"
SAME = f"{OWN} {ENV} --steps {STEPS} --log-points 20 --eval-every 400 --eval-episodes 8"


@pytest.fixture
def purerl(capsys):
    def call(line, *more, status=0):
        assert main([*line.split(), *map(str, more)]) == status, capsys.readouterr().err
        out, err = capsys.readouterr()
        return err if status else json.loads(out) if "--json" in line else out

    return call


@pytest.fixture
def planned(monkeypatch):
    """What a command would train, without training it."""

    class Planned(Exception):
        pass

    def stop(key, found, seeds, options):
        raise Planned([describe(point) for point in found], seeds, options)

    def plan(line, *more):
        with pytest.raises(Planned) as stopped:
            main([*line.split(), *map(str, more)])
        return stopped.value.args

    monkeypatch.setattr(training, "run_points", stop)
    return plan


def test_help_does_not_import_jax(tmp_path):
    code = "import sys, atexit; atexit.register(lambda: print('jax' in sys.modules))\n"
    code += "from purerl.cli import main; main(sys.argv[1:])"
    for words in (["--help"], ["sweep", "--help"], []):
        out = output_of(start_python("-c", code, *words, cache=tmp_path))
        assert out.startswith("usage: purerl")
        assert out.endswith("False\n")


def test_list_and_help_show_agents_environments_and_settings(purerl):
    listed = purerl("list --json")
    assert listed["agents"] == list(rl.agents.AGENTS)
    assert ENV in listed["envs"]
    assert re.search(r"^ppo_kl .*^CartPole-v1 ", purerl("list"), re.MULTILINE | re.DOTALL)
    for line in ("list PPO", "train ppo --help"):
        assert re.search(r"--gae-lambda +0\.\d+ +Trace decay", purerl(line))


def test_train_is_fit_with_a_score(purerl, tmp_path):
    result = purerl(f"train {SAME} --json --seed 3 --out", tmp_path)
    run = fit(key=jax.random.key(3))
    assert_same_run(rl.load(tmp_path), run)
    assert result["steps"] == STEPS
    assert result["seconds"] > 0
    assert result["eval_return"] == [run.evaluations["eval_return"][-1]]
    assert f"evaluation return: {result['eval_return'][0]:.4g}" in purerl(f"train {SAME} --seed 3")
    assert len(purerl(f"train {SAME} --seeds 6 --json")["eval_return"]) == 6


def test_a_diverged_run_is_named_and_has_no_score(capsys):
    assert main(f"train {SAME} --learning-rate 1e38 --json".split()) == 0
    out, err = capsys.readouterr()
    assert (json.loads(out)["eval_return"], json.loads(out)["diverged"]) == ([None], [True])
    assert re.search("diverged by step 48, in loss/value", err)


def test_a_sweep_leaves_a_table_and_a_plot_for_the_other_commands(purerl, tmp_path):
    out, runs = tmp_path / "my sweep é", sweep()
    printed = purerl(f"sweep {SAME} --grid learning-rate=0,1e-2 --seeds 3 --out", out)
    assert_same_sweep(rl.load(out), runs)
    assert f"best: learning_rate={runs.best()['learning_rate']:g}" in printed
    assert [float(x["iqm"]) for x in rows_of(out / "summary.csv")] == runs.summary()["iqm"].tolist()
    assert Image.open(out / "plot.png").width > 1000
    again = purerl("sweep --json --config", out / "config.toml")
    assert_same(np.float32(again["eval_return"]), runs.evaluations["eval_return"][..., -1])

    scores = purerl("eval --json --episodes 8 --point 1 --seed 4", out)["eval_return"]
    expected = rl.evaluate(jax.random.key(4), runs.run(1, 2).policy, ENV, 8).returns.mean()
    assert scores[2] == expected
    assert "by seed" in purerl("eval --episodes 8 --best", out)
    purerl("render --max-steps 30", out)
    assert Image.open(out / "episode.gif").n_frames > 1
    assert "takes float32[batch,4]; gives int32[batch]" in purerl("export --point 1 --run 2", out)
    exported = jax.export.deserialize(bytearray((out / "policy.jax").read_bytes()))
    obs = np.float32(np.random.default_rng(0).normal(size=(50, 4)))
    assert_same(exported.call(obs), runs.run(1, 2).policy.act(jax.random.key(0), obs))
    purerl("plot --metric loss/value --out", tmp_path / "both.svg", out, out / ".." / out.name)
    assert "loss/value" in (tmp_path / "both.svg").read_text(encoding="utf-8")
    assert "did you mean 'episode_return'" in purerl("plot --metric episode_retrun", out, status=2)


def test_resume_finishes_what_python_began(purerl, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        sweep(out=tmp_path, callback=signal_at(400))
    purerl("resume", tmp_path)
    assert_same_sweep(rl.load(tmp_path), sweep())


def test_resume_scores_a_run_that_python_did_not_evaluate(purerl, tmp_path):
    run = fit(out=tmp_path, eval_every=None, eval_episodes=None)
    expected = rl.evaluate(jax.random.key(0), run.policy, ENV).returns.mean()
    assert purerl("resume --json", tmp_path)["eval_return"] == [expected]


@pytest.mark.slow
def test_own_code_is_named_on_the_command_line_and_never_by_a_folder(purerl, tmp_path):
    env = "purerl.testing.tiny_tasks:Cue"
    first = purerl(
        f"train {OWN} {env} --steps 160 --env.offset 5 --gamma 0.5 --json --out", tmp_path
    )
    for command in ("resume", "eval"):
        assert "--env MODULE:NAME" in purerl(command, tmp_path, status=2)
    assert purerl(f"resume --json --env {env}", tmp_path)["eval_return"] == first["eval_return"]
    assert purerl(f"eval --json --env {env}", tmp_path)["steps"] == 160
    purerl("plot", tmp_path)


def test_a_config_brings_back_the_parameters_of_an_own_environment(planned, tmp_path):
    line = "train ppo tests.own_envs:wrapped"
    ((settings,), _, _) = planned(line, "--env.goal/at", 2, "--env.max-steps-in-episode", 7)
    assert (settings["env.goal/at"], settings["env.max_steps_in_episode"]) == (2, 7)
    (tmp_path / "c.toml").write_text(to_toml({}, settings, None))
    assert planned(line, "--config", tmp_path / "c.toml")[0] == [settings]


def test_check_reports_random_play_or_lists_what_is_wrong(purerl):
    passed = purerl("check tests.own_envs:walk --env.speed 0")
    assert passed.startswith("Walk passes: observations (1,) and actions Discrete(2)\n32 episodes")
    assert "0 terminated, 32 were truncated, mean length 5, mean return 0" in passed
    failed = purerl("check tests.own_envs:cramped_and_endless --max-steps 50", status=2)
    assert re.fullmatch("purerl: Walk fails.*\n- obs is above.*\n- 32 of 32 .*50 steps.*\n", failed)


@pytest.mark.parametrize(
    "line",
    [
        "train PPO-KL cartpole-v1 --learning_rate 1e-4 --steps 1e6 --hidden-sizes 8 8 --layer-norm",
        "train --learning-rate=.0001 --steps 1M ppo_kl CartPole-v1 "
        "--hidden_sizes [8,8] --layer-norm yes",
        "train ppo_kl CartPole-v1 --steps 1_000_000 --hidden-sizes 8,8 "
        "--layer_norm=True --learning-rate 1E-4",
    ],
)
def test_ordinary_spellings_work(planned, line):
    ((settings,), seeds, _) = planned(line, "--num-envs", "10", "--rollout-length", "100")
    wanted = {"agent": "ppo_kl", "env": ENV, "steps": 10**6, "learning_rate": 1e-4}
    assert settings.items() >= {**wanted, "layer_norm": True}.items()
    assert (settings["hidden_sizes"], seeds) == ([8, 8], None)


def test_flags_reach_torsos_optimizers_losses_and_environments(planned):
    line = (
        "train ppo CartPole-v1 --torso gru --optimizer adamw --loss.entropy none --env.gravity -3"
    )
    ((settings,), _, options) = planned(line, "--eval-every", "1k", "--target-return", "-1e3")
    assert (settings["torso"]["type"], settings["optimizer"]) == ("GRU", "adamw")
    assert (settings["loss.entropy"], settings["env.gravity"]) == (None, -3)
    assert (options.eval_every, options.target_return) == (1000, -1000)


def test_a_grid_takes_lists_and_whole_agents(planned):
    assert values.grid(["hidden-sizes=8x8,[4,4],2", "clip=0.1,none"]) == {
        "hidden_sizes": [(8, 8), (4, 4), (2,)],
        "clip": [0.1, None],
    }
    found, seeds, _ = planned("sweep --grid agent=ppo,dqn gamma=0.5,0.6 ppo CartPole-v1 --seeds 2")
    assert [(x["agent"], x["gamma"]) for x in found] == [
        ("ppo", 0.5),
        ("ppo", 0.6),
        ("dqn", 0.5),
        ("dqn", 0.6),
    ]
    assert seeds == 2


def test_flags_win_over_a_config_and_that_over_tuned_settings(planned, monkeypatch, tmp_path):
    tuned = {"steps": 40_000, "warmup_steps": 4_000, "gamma": 0.1, "n_step": 2, "batch_size": 7}
    monkeypatch.setattr(
        "purerl.jobs.tuning.tuned_settings",
        lambda agent, env: {**tuned, "num_envs": 4, "rollout_length": 1},
    )
    config = tmp_path / "é.toml"
    text = 'agent = "DQN"\nenv = "cartpole-v1"\ngamma = 0.2\n[settings]\nn_step = 3\n'
    config.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    ((settings,), _, _) = planned("train --n-step 4 --steps 500 --config", config)
    assert [settings[name] for name in tuned] == [500, 50, 0.2, 4, 7]
    assert planned("train dqn CartPole-v1")[0][0]["steps"] == 40_000
    assert planned("train dqn CartPole-v1 --no-tuned")[0][0]["batch_size"] == rl.dqn().batch_size


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("trian ppo CartPole-v1", "did you mean 'train'"),
        ("train ppp CartPole-v1", "did you mean 'ppo'"),
        ("train ppo CartPol-v1", "did you mean 'CartPole-v1'"),
        ("train ppo", "name the env"),
        ("train ppo CartPole-v1 --learning-rat 1", "did you mean 'learning_rate'"),
        ("train ppo CartPole-v1 --step 100", "did you mean 'steps'"),
        ("train ppo CartPole-v1 --buffer-size 100", "ppo has no setting 'buffer_size'.*dqn"),
        ("train ppo CartPole-v1 --env.gravty 1", "did you mean 'gravity'"),
        ("train ppo CartPole-v1 --loss.entrpy 1", "did you mean 'entropy'"),
        ("train ppo CartPole-v1 --torso grus", "did you mean 'GRU'"),
        ("train ppo CartPole-v1 --gamma 99", r"gamma must be in \[0, 1\]"),
        ("train ppo CartPole-v1 --gamma", "gamma must be a number"),
        ("train ppo CartPole-v1 --learning-rate nan", "learning_rate must be in"),
        ("train ppo CartPole-v1 --num-envs 0", "num_envs must be a whole number"),
        ("train ppo CartPole-v1 --steps many", "steps must be a whole number"),
        ("train ppo CartPole-v1 --steps 0", "steps must be a whole number"),
        ("train ppo CartPole-v1 --seeds 0", "seeds must be a whole number"),
        ("train ppo CartPole-v1 --seed 1e10", r"less than 2\^32"),
        ("train ppo CartPole-v1 --num-envs 5 --rollout-length 13 --minibatches 4", "do not divide"),
        ("train ppo CartPole-v1 --grid gamma=0.5,0.9", "purerl sweep"),
        ("train ppo CartPole-v1 --config nowhere.toml", "cannot read the config"),
        ("train ppo nowhere:Env", "cannot import nowhere:Env"),
        ("train ppo CartPole-v1 --lr 1", "did you mean 'learning_rate'"),
        ("train ppo tests/own_envs.py", "as in tests/own_envs.py:MyEnv"),
        ("train ppo tests/own_envs.py:wlak", "did you mean 'walk'"),
        ("train ppo tests.own_envs:step", "from no arguments"),
        ("train ppo tests.own_envs:PARAMS", "comes from env_from_functions"),
        ("train ppo tests.own_envs:branching", r"branches in Python.*own_envs.py, line"),
        ("check CartPole-v1 --episode 3", "did you mean '--episodes'"),
        ("train dqn Pendulum-v1", "sac"),
        ("train ddpg CartPole-v1", "dqn"),
        ("train dqn CartPole-v1 --warmup-steps 900 --steps 500", "longer than the budget"),
        ("train dqn CartPole-v1 --buffer-size 1e12", "TB of memory.*lower buffer_size"),
        ("train dqn CartPole-v1 --buffer-size 1e12 --batch-size 1e11", "TB of memory"),
        (
            "train dqn CartPole-v1 --buffer-size 1e7 --batch-size 1e7 --hidden-sizes 1000000",
            "TB of memory.*lower batch_size",
        ),
        ("train ppo CartPole-v1 --torso {type='gru',size=0}", "size must be a whole number"),
        ("train ppo CartPole-v1 --seeds 1e12", "lower seeds or log_points"),
        ("sweep ppo CartPole-v1 --grid seed=1,2", "--seeds K"),
        ("sweep ppo CartPole-v1", "needs --grid"),
        ("sweep ppo CartPole-v1 --grid gamma", "NAME=A,B"),
        ("sweep ppo CartPole-v1 --grid gama=0.5,0.9", "did you mean 'gamma'"),
        ("sweep ppo CartPole-v1 --grid gamma=0.5 --gamma 0.9", "both in --grid"),
        ("eval nowhere --episods 3", "did you mean '--episodes'"),
        *((f"{name} nowhere", "no run folder") for name in ("resume", "eval", "plot", "render")),
        ("export nowhere", "no run folder"),
    ],
)
def test_a_mistake_gets_one_line_and_status_2_before_compiling(purerl, line, message):
    with compiles() as names:
        error = purerl(line, status=2)
    assert re.fullmatch(f"purerl: .*{message}.*\n", error)
    assert not any("advance" in name for name in names)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("stpes = 5", "did you mean 'steps'"),
        ("[settings]\ngama = 0.5", "did you mean 'gamma'"),
        ("[setings]\ngamma = 0.5", "did you mean 'settings'"),
        ("[env_params]\ngravty = 1", "did you mean 'gravity'"),
        ("gamma = 0.5\n[settings]\ngamma = 0.6", "sets gamma twice"),
        ("gamma = 0,5", "not valid TOML.*line 1"),
        ("[grid]\nenv.gravty = [1, 2]", "did you mean 'gravity'"),
        ("grid = 3", "grid"),
        ("[grid]\ngamma = []", "no points"),
        ("out = 'here'", "--out"),
        ("with_nothing = 1", "unknown"),
    ],
)
def test_a_mistake_in_a_config_is_never_ignored(purerl, tmp_path, text, message):
    (tmp_path / "c.toml").write_text(text)
    error = purerl("train ppo CartPole-v1 --config", tmp_path / "c.toml", status=2)
    assert re.search(message, error)


def test_a_buffer_beyond_a_memory_cap_is_refused(tmp_path):
    process = start_python("-m", "tests.host_processes", "too_large_under_a_cap", cache=tmp_path)
    assert re.search(r"needs [\d.]+ GB of memory.*lower buffer_size", output_of(process, 2))


def push(out, batch, towards, width=1.0):
    return ((out.q_values - towards) / width).sum(-1) ** 2


PUSHED = AGENT.with_losses(push=rl.term(push, weight=0.0, towards=np.float32([1, 2])))


def pushed(double=False, learning_rate=0.01, width=1.0):
    """Its arguments do not show in the agent's settings, or show as something else."""
    term = rl.term(functools.partial(push, towards=1 + double), weight=0.0, width=width)
    return AGENT.replace(learning_rate=2 * learning_rate).with_losses(push=term)


@pytest.mark.parametrize(
    ("agent", "flags"),
    [
        ("PUSHED", "--loss.push 5 --gamma 0.5"),
        ("pushed", "--loss.push 5 --double --learning-rate 0.02 --width 3"),
        ("pushed", "--grid loss.push=5,6 --grid width=1,3 --seeds 1"),
    ],
)
@pytest.mark.slow
def test_the_config_of_an_own_agent_repeats_its_run(purerl, tmp_path, agent, flags):
    own, first, second = f"tests.cli.test_command:{agent}", tmp_path / "a", tmp_path / "b"
    command = "sweep" if "--grid" in flags else "train"
    scores = purerl(f"{command} {own} {ENV} {flags} --steps 64 --json --out", first)["eval_return"]
    assert purerl(f"resume --json --agent {own}", first)["eval_return"] == scores
    assert purerl(f"eval --json --agent {own}", first)["steps"] == 64
    purerl(f"{command} {own} --config", first / "config.toml", "--out", second)
    before, after = (json.loads((x / "run.json").read_text())["points"] for x in (first, second))
    assert before[0]["settings"]["loss.push.weight"] == 5
    assert [(x["settings"], x["code"]) for x in after] == [
        (x["settings"], x["code"]) for x in before
    ]


def test_a_flag_reaches_an_own_function_over_the_config_that_it_wrote(planned, tmp_path):
    line = f"train tests.cli.test_command:pushed {ENV}"
    ((settings,), _, _) = planned(line, "--learning-rate", 0.02)
    written = {**settings, "arguments": {"learning_rate": 0.02}}
    (config := tmp_path / "c.toml").write_text(to_toml({}, written, None))
    ((changed,), _, _) = planned(line, "--config", config, "--learning-rate", 0.04, "--width", 3)
    assert changed == {**settings, "learning_rate": 0.08, "loss.push.width": 3}


def test_a_coefficient_of_a_built_in_term_is_no_code_of_ones_own(planned, tmp_path):
    ((settings,), _, _) = planned("train ppo CartPole-v1 --loss.policy.clip 0.05")
    (tmp_path / "c.toml").write_text(to_toml({}, settings, None))
    assert planned("train --config", tmp_path / "c.toml")[0] == [settings]
    assert settings["loss.policy.clip"] == 0.05
