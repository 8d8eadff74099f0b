import signal
import sys
import types

import jax
import numpy as np
import optax
import pytest
from PIL import Image

import purerl as rl
from purerl.sweeps import driver
from tests.helpers import KEY, assert_close, assert_same, small
from tests.host_helpers import AGENT, ENV, STEPS, assert_same_run, compiles, fit, signal_at, sweep

pytestmark = pytest.mark.xdist_group("host")


@pytest.fixture(scope="module")
def run():
    return fit()


def test_fit_is_the_same_training_as_train(run):
    solo = rl.train(KEY, AGENT, ENV, STEPS, log_points=20)
    assert run.steps == solo.steps == STEPS
    assert run.metrics.keys() == solo.metrics.keys()
    for name, values in solo.metrics.items():
        assert_close(run.metrics[name], values, equal_nan=True, err_msg=name)
    jax.tree.map(assert_close, run.params, solo.params)


def test_watching_changes_nothing_and_compiles_nothing(run, monkeypatch, tmp_path):
    monkeypatch.setattr(driver, "_CHUNK_SECONDS", 0)
    with compiles() as names:
        watched = fit(eval_every=130, out=tmp_path, checkpoint_every=700, callback=lambda row: 0)
        fit(AGENT.replace(gamma=0.5), key=jax.random.key(1))
    assert names == []
    assert_same((watched.params, watched.metrics), (run.params, run.metrics))
    assert watched.evaluations["steps"][:3].tolist() == [144, 272, 400]


def test_the_replay_ring_is_never_copied():
    from purerl.base.pytrees import size_in_bytes
    from purerl.jobs.job import Job, Point
    from purerl.jobs.options import Options
    from purerl.sweeps.groups import Group

    point = Point({}, AGENT.replace(buffer_size=10**6), rl.make_env(ENV), fit().state.budget)
    group = Group(Job(KEY, [point], None, Options()), [0], tuple(jax.devices()[:1]))
    group.compile(None)
    sizes, ring = group.advance.memory_analysis(), size_in_bytes(group.state.experience)
    assert sizes.alias_size_in_bytes >= ring
    assert sizes.temp_size_in_bytes < ring / 100


def test_a_callback_gets_every_row_once_in_order(run):
    rows = []
    fit(callback=rows.append)
    assert [row["steps"] for row in rows] == sorted(row["steps"] for row in rows)
    for name, source in (("loss/value", run.metrics), ("eval_return", run.evaluations)):
        got = [(row["steps"], row[name]) for row in rows if name in row]
        np.testing.assert_array_equal(got, np.stack([source["steps"], source[name]], 1))


def test_the_best_policy_is_the_one_that_a_target_stops_at(run):
    scores = run.evaluations["eval_return"]
    assert run.evaluations["steps"].tolist() == [400, 800, 1200, 1600]
    stopped = fit(target_return=scores.max())
    assert stopped.steps == run.evaluations["steps"][scores.argmax()]
    assert (scores == scores.max()).sum() > 1 or jax.tree.all(
        jax.tree.map(np.array_equal, stopped.policy, run.best_policy)
    )
    assert fit(target_return=-1).steps == 400
    assert fit(target_return=501).steps == STEPS


def test_the_best_policy_stays_when_later_ones_are_worse(monkeypatch):
    from purerl.sweeps import wave

    scores, fetch = iter([1, 9, 3, 2]), wave.fetch

    def scripted(tree):
        if isinstance(tree, dict) and "eval_return" in tree:
            return {**fetch(tree), "eval_return": np.float32([next(scores)])}
        return fetch(tree)

    monkeypatch.setattr(wave, "fetch", scripted)
    best = fit().best_policy
    scores = iter([1, 9])
    assert_same(best, fit(target_return=9).policy)


def test_ctrl_c_raises_in_a_script_and_returns_at_a_prompt(monkeypatch, capsys):
    before = signal.getsignal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt, match=r"stopped after \d+ of 1,600 steps") as stopped:
        fit(callback=signal_at(400))
    assert stopped.value.result.steps == 400
    monkeypatch.setattr(sys, "ps1", ">>> ", raising=False)
    so_far = fit(callback=signal_at(400))
    assert_same_run(so_far, stopped.value.result)
    assert so_far.policy.act(KEY, np.zeros(4)) in (0, 1)
    assert "stopped after 400" in capsys.readouterr().err
    assert signal.getsignal(signal.SIGINT) is before


def test_the_bar_is_quiet_when_piped(capsys):
    fit()
    assert capsys.readouterr() == ("", "")
    fit(progress=True)
    out, err = capsys.readouterr()
    assert out == ""
    assert all(word in err for word in ("dqn on CartPole-v1", "100%", "steps/s", "return", "left"))


def test_a_run_starts_from_anothers_whole_state(run):
    frozen = fit(AGENT.replace(learning_rate=0.0), from_state=run)
    assert_same(frozen.params, run.params)
    assert frozen.steps == STEPS
    assert frozen.state.observation_normalizer.rollouts == 200
    assert np.isfinite(frozen.metrics["loss/value"][0])  # the buffer is full, so no warm-up


def test_a_run_starts_from_anothers_weights(run):
    frozen = fit(AGENT.replace(learning_rate=0.0), key=jax.random.key(5), from_weights=run)
    assert_same(frozen.params, run.params)
    jax.tree.map(assert_close, frozen.state.learning.extra.params, run.params)
    assert frozen.state.budget.first == 0


@pytest.mark.parametrize("option", ["from_state", "from_weights"])
def test_a_start_that_does_not_fit_is_refused(run, option):
    with pytest.raises(rl.UsageError, match=f"{option} does not fit"):
        fit(AGENT.replace(hidden_sizes=(9,)), **{option: run})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"checkpoint_evry": 5}, "did you mean 'checkpoint_every'"),
        ({"checkpoint_every": 5}, "needs out"),
        ({"eval_every": None, "target_return": 1}, "needs eval_every"),
        ({"eval_every": 0}, "eval_every must be a whole number"),
        ({"callback": 3}, "callback must be a function"),
        ({"devices": 999}, "devices must be"),
        ({"agent": AGENT.replace(buffer_size=10**12)}, r"needs [\d.,]+ TB.*lower buffer_size"),
        ({"agent": AGENT.replace(hidden_sizes=(10**6, 10**6))}, "lower hidden_sizes"),
        ({"agent": rl.ppo(num_envs=2**24, rollout_length=2**16)}, "lower num_envs"),
    ],
)
def test_mistakes_are_refused_before_compiling(run, options, message):
    with compiles() as names, pytest.raises(rl.UsageError, match=message):
        fit(**options)
    assert names == []


def test_weights_and_biases_gets_a_run_that_resumes(monkeypatch, tmp_path):
    started = []

    class StandIn:
        def __init__(self, **options):
            self.options, self.rows, self.finished = options, [], False
            started.append(self)

        def log(self, row, step):
            self.rows.append((step, row))

        def finish(self):
            self.finished = True

    monkeypatch.setitem(sys.modules, "wandb", types.SimpleNamespace(init=StandIn))
    with pytest.raises(KeyboardInterrupt):
        fit(out=tmp_path, callback=[rl.WandB("study"), signal_at(400)])
    run = fit(out=tmp_path, callback=rl.WandB("study"))
    first, second = started
    assert first.options["id"] == second.options["id"]
    assert (first.options["project"], first.options["config"]["gamma"]) == ("study", 0.9)
    assert first.finished
    assert second.finished
    logged = [step for step, row in first.rows + second.rows if "episode_return" in row]
    assert logged == run.metrics["steps"].tolist()

    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(rl.UsageError, match=r"pip install wandb$"):
        rl.WandB()


def test_a_run_shows_itself(run, tmp_path):
    assert repr(run).startswith("Run(dqn on CartPole-v1, 1,600 steps")
    assert "<td>eval_return</td>" in run._repr_html_()
    (line,) = run.plot(metric="eval_return").axes[0].lines
    assert_close(line.get_ydata(), run.evaluations["eval_return"])

    gif = rl.render(KEY, run.policy, ENV, tmp_path / "a.gif", max_steps=30)
    with Image.open(gif.path) as image:
        assert image.n_frames == gif.episode_length == gif.episode_return
    with pytest.raises(rl.UsageError, match="Pendulum-v1 has"):
        rl.render(KEY, run.policy, "Pendulum-v1", tmp_path / "b.gif")


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("Pendulum-v1", (3,)),
        ("Acrobot-v1", (6,)),
        ("MountainCar-v0", (2,)),
        ("Breakout-MinAtar", (10, 10, 4)),
        ("Catch-bsuite", (10, 5)),
        ("Own", ()),
    ],
)
def test_each_kind_of_scene_follows_the_observation(name, shape):
    from purerl.reports.scenes import scene_for

    episode = np.random.default_rng(0).uniform(-1, 0.5, (2, *shape))
    scene = scene_for(types.SimpleNamespace(name=name), episode)
    assert scene(episode[0]).tobytes() != scene(episode[1]).tobytes()


def injected(rate):
    return optax.chain(optax.inject_hyperparams(optax.adam)(learning_rate=rate))


@pytest.mark.slow
def test_a_rate_that_the_optimiser_keeps_in_its_state_follows_the_agents():
    agent = AGENT.replace(optimizer=injected, learning_rate_decay=0.9)
    options = {"steps": 160, "eval_every": None, "eval_episodes": None}
    first = fit(agent, **options)
    rate = first.state.learning.optimizer["critic"][0].hyperparams["learning_rate"]
    assert_close(rate, 0.01 * (1 - 0.9 * 0.9))
    assert_same(
        fit(agent.replace(learning_rate=0), from_state=first, **options).params, first.params
    )


def test_a_fixed_kl_penalty_follows_the_agents():
    agent = small("ppo_kl", desired_kl=None, kl_weight=1.0)
    state = rl.init(KEY, agent, ENV, 100)
    assert (rl.example_batch(KEY, agent.replace(kl_weight=7.0), ENV, state)[1].kl_weight == 7).all()


def test_a_large_object_in_the_wrong_place_gets_a_short_message(run):
    for call, message in [
        (lambda: fit(from_state=run.params), "from_state takes a run.*type dict"),
        (lambda: fit(from_weights=run.params), "from_weights takes a run.*type dict"),
        (lambda: rl.evaluate(KEY, run.params, ENV), "expected a policy"),
        (lambda: rl.train(run.state, AGENT, ENV, 9), "expected one key"),
        (lambda: rl.advance(run, AGENT, ENV, 0, 1), "expected a state"),
        (lambda: rl.Policy.of(run.state, run.params, ENV), "expected an agent"),
        (lambda: rl.evaluate(KEY, run.policy, ENV, episodes=10**10), "lower episodes"),
        (lambda: rl.evaluate(KEY, run.policy, ENV, max_steps=10**10), "max_steps must be at most"),
        (lambda: rl.testing.check_env(ENV, episodes=10**10), "lower episodes"),
        (lambda: rl.train(KEY, AGENT, ENV, STEPS, log_points=10**10), "lower log_points"),
        (lambda: rl.advance(run.state, AGENT, ENV, 2**31, 1), "start must be at most"),
    ]:
        with pytest.raises(rl.UsageError, match=message) as caught:
            call()
        assert len(str(caught.value)) < 200
    assert_same(rl.Policy.of(run.state, AGENT, ENV), run.policy)


def test_weights_and_biases_groups_only_the_seeds_of_one_point(monkeypatch):
    groups = []

    def init(group, **options):
        groups.append(group)
        return types.SimpleNamespace(log=lambda row, step: None, finish=lambda: None)

    monkeypatch.setitem(sys.modules, "wandb", types.SimpleNamespace(init=init))
    for agent in (AGENT, AGENT.replace(gamma=0.5)):
        sweep(agent=agent, callback=rl.WandB())
    assert [groups.count(group) for group in dict.fromkeys(groups)] == [3] * 4
    assert groups[0].startswith("dqn on CartPole-v1, learning_rate=0 ")
