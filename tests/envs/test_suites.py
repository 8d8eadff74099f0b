"""The adapters, against the real packages and on tasks that download nothing."""

import functools
import json
import sys
from operator import attrgetter, itemgetter

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import purerl as rl
from purerl.base.pytrees import merge_axes, select
from purerl.envs import suites
from purerl.envs.restarts import restart_if
from purerl.errors import UsageError
from purerl.jobs.descriptions import build_env, describe_env
from purerl.spaces import Box, Discrete, MultiDiscrete, draw_noise, uniform_action
from tests.helpers import KEY, assert_close, assert_same, small
from tests.host_helpers import compiles, main, signal_at

LIMIT, ENVS, STEPS = 6, 20, 14
TASKS = {
    "brax": ("brax/inverted_pendulum", {"backend": "spring"}),
    "playground": ("playground/PendulumSwingup", {"ctrl_dt": 0.04}),
    "craftax": ("craftax/Craftax-Classic-Symbolic-v1", {"day_length": 100}),
    "jumanji": ("jumanji/Snake-v1", {"num_rows": 5, "num_cols": 5}),
}


def over(*names):
    marks = {name: [pytest.mark.suites, pytest.mark.xdist_group(name)] for name in names}
    return pytest.mark.parametrize("suite", [pytest.param(x, marks=marks[x]) for x in names])


each_suite = over(*TASKS)


def short(suite):
    env_id, fields = TASKS[suite]
    return rl.make_env(env_id, max_steps_in_episode=LIMIT, **fields)


@pytest.mark.parametrize("share", [0.0, 0.1, 1.0])
def test_only_ended_episodes_are_reset_under_nested_vmaps(share):
    resets = []

    def reset(key, scale):
        jax.debug.callback(resets.append, scale)
        return {"x": scale * jax.random.uniform(key, (2,))}

    def over_envs_and_scales(function):
        return jax.vmap(jax.vmap(function, (0, 0, None, 0)), (0, None, 0, None))

    ended = jax.random.uniform(KEY, (3, 21)) < share
    args = (ended, jax.random.split(KEY, 21), jnp.arange(1.0, 4.0), {"x": -jnp.ones((21, 2))})
    lazily = over_envs_and_scales(lambda end, key, x, old: restart_if(end, reset, (key, x), old))
    result = jax.block_until_ready(lazily(*args))
    assert ended.sum() <= len(resets) < ended.sum() + 4  # they come in groups of four
    always = over_envs_and_scales(lambda end, key, x, old: select(end, reset(key, x), old))
    jax.tree.map(assert_close, result, always(*args))


@pytest.mark.parametrize("suite", suites.SUITES)
def test_a_missing_extra_gives_the_command_that_installs_it(suite, monkeypatch):
    package = {"playground": "mujoco_playground", "craftax": "craftax.craftax_env"}
    monkeypatch.setitem(sys.modules, package.get(suite, suite), None)
    monkeypatch.delitem(sys.modules, f"purerl.envs.suites.{suite}", raising=False)
    with pytest.raises(UsageError, match=rf'pip install "\.\[{suite}\]"'):
        rl.make_env(TASKS[suite][0])


def test_a_misspelt_suite_gives_the_nearest():
    with pytest.raises(UsageError, match="unknown suite 'jumanjy'; did you mean 'jumanji'"):
        rl.make_env("jumanjy/Snake-v1")


@each_suite
def test_misspelt_tasks_and_keywords_give_the_nearest(suite):
    env_id, fields = TASKS[suite]
    with pytest.raises(UsageError, match=f"did you mean '{env_id.split('/')[1]}'"):
        rl.make_env(env_id + "x")
    for name in fields:
        with pytest.raises(UsageError, match=f"did you mean '{name}'"):
            rl.make_env(env_id, **{name + "x": 1})


@pytest.mark.suites
@pytest.mark.xdist_group("brax")
def test_bad_static_keywords_are_refused():
    with pytest.raises(UsageError, match=r"cannot be built with .*'springy'.*backend should be"):
        rl.make_env("brax/inverted_pendulum", backend="springy")
    with pytest.raises(UsageError, match="healthy_reward must be a number, got 'much'"):
        rl.make_env("brax/hopper", healthy_reward="much")
    with pytest.raises(UsageError, match="healthy_reward is static"):
        jax.vmap(lambda x: rl.make_env("brax/hopper", healthy_reward=x))(jnp.ones(2))


def bare_step(suite):
    """The package's own `(key, state, action) -> (obs, reward, done)`, with a far limit."""
    env_id, fields = TASKS[suite]
    task = env_id.split("/")[1]
    if suite == "craftax":
        from craftax.craftax_env import make_craftax_env_from_name

        env = make_craftax_env_from_name(task, auto_reset=False)
        params = env.default_params.replace(**fields, max_timesteps=20_000)
        return lambda *inputs: itemgetter(0, 2, 3)(env.step(*inputs, params))
    if suite == "jumanji":
        import jumanji

        env = jumanji.make(task, **fields)

        def step(key, state, action):
            _, timestep = env.step(state, action)
            return timestep.observation._asdict(), timestep.reward, timestep.last()

        return step
    from brax import envs
    from mujoco_playground import registry

    if suite == "brax":
        env = envs.get_environment(task, **fields)
    else:
        env = registry.load(task, config_overrides={**fields, "impl": "jax"})
    return lambda key, *inputs: attrgetter("obs", "reward", "done")(env.step(*inputs))


def in_trouble(suite, state):
    """Random play ends only Snake's episodes so soon. Elsewhere the first env is made to fail."""
    if suite == "brax":
        spin = state.pipeline_state.xd_i.ang.at[0].set(30.0)
        return state.tree_replace({"pipeline_state.xd_i.ang": spin})
    if suite == "playground":
        return state.tree_replace({"data.qvel": state.data.qvel.at[0].set(jnp.nan)})
    if suite == "craftax":  # and the second has reached Craftax's own limit, which is lifted
        health, time = state.player_health.at[0].set(0), state.timestep.at[1].set(10_000)
        return state.replace(player_health=health, timestep=time)
    return state


@functools.cache
def played(suite):
    """[time, env] steps of random play, with no regard for masks."""
    env = short(suite)

    def step(state, key):
        actions, keys = env.task.actions, jax.random.split(key, ENVS)
        action, _ = uniform_action(actions, draw_noise(key, actions, (ENVS,)), None)
        action = jax.vmap(actions.to_env)(action)
        outcome = jax.vmap(env.step)(keys, state, action)
        return outcome.state, ((jax.vmap(env.draw)(keys)[0], state.inner, action), outcome)

    _, state = jax.jit(jax.vmap(env.reset))(jax.random.split(KEY, ENVS))
    state = state._replace(inner=in_trouble(suite, state.inner))
    return jax.lax.scan(step, state, jax.random.split(jax.random.key(1), STEPS))[1]


@each_suite
def test_steps_are_the_packages_own_up_to_the_final_observation(suite):
    inputs, outcome = merge_axes(played(suite))
    obs, reward, done = jax.jit(jax.vmap(bare_step(suite)))(*inputs)
    assert outcome.terminated.any()
    assert (outcome.truncated & ~outcome.terminated).any()
    np.testing.assert_array_equal(outcome.terminated, done)
    close = functools.partial(assert_close, atol=1e-3, equal_nan=suite == "playground")
    jax.tree.map(close, (outcome.final_obs, outcome.reward), (obs, reward))


@each_suite
def test_episodes_are_truncated_at_the_limit_and_start_afresh(suite):
    outcome = played(suite)[1]
    ended, age = np.asarray(outcome.terminated | outcome.truncated), np.zeros(ENVS)
    for time in range(STEPS):
        np.testing.assert_array_equal(outcome.truncated[time], age + 1 == LIMIT)
        age = np.where(ended[time], 0, age + 1)
    obs, final_obs = (
        np.concatenate([np.reshape(x, (STEPS, ENVS, -1)) for x in jax.tree.leaves(tree)], -1)
        for tree in (outcome.obs, outcome.final_obs)
    )
    np.testing.assert_array_equal((obs != final_obs).any(-1), ended)
    assert np.isfinite(obs).all()
    # Snake has only 600 starts, and Craftax's first view is mostly grass.
    starts = [np.unique(obs[ended[:, env], env], axis=0) for env in range(ENVS)]
    assert sum(map(len, starts)) > 0.9 * ended.sum() > ENVS


@each_suite
def test_the_same_id_compiles_once(suite):
    env, traces = short(suite), []
    traced = jax.jit(traces.append)
    respelt = rl.make_env(env.name.upper(), **TASKS[suite][1], max_steps_in_episode=float(LIMIT))
    for again in (env, short(suite), respelt, rl.make_env(env, max_steps_in_episode=LIMIT)):
        traced(again)
    assert len(traces) == 1


@each_suite
def test_train_takes_every_suite(suite):
    run = rl.train(KEY, small("ppo"), short(suite), steps=256, log_points=2)
    assert not run.diverged
    assert (run.metrics["episode_length"] <= LIMIT).all()
    assert np.isfinite(run.metrics["episode_return"]).all()
    with compiles() as compiled:
        rl.train(KEY, small("ppo"), short(suite), steps=256, log_points=2)
    assert not compiled
    scored = jax.eval_shape(lambda: rl.evaluate(KEY, run.policy, short(suite), episodes=3))
    assert scored.returns.shape == (3,)


@each_suite
def test_a_run_folder_can_rebuild_the_env(suite):
    env, (env_id, fields) = short(suite), TASKS[suite]
    keywords = {f"env.{k}": x for k, x in {**fields, "max_steps_in_episode": LIMIT}.items()}
    keywords |= {"env.report": dict(env.report)} if env.report else {}
    assert describe_env(env) == {"env": env_id, **keywords}
    assert_same(build_env(describe_env(env)), env)


@over("playground", "jumanji")  # the others would add two minutes of compiling
def test_the_command_trains_and_its_folder_loads_with_the_same_keywords(suite, tmp_path, capsys):
    env_id, fields = TASKS[suite]
    flags = " ".join(f"--env.{name} {value}" for name, value in fields.items())
    line = (
        f"train ppo {env_id} {flags} --env.max_steps_in_episode {LIMIT} --steps 64 --num-envs 4 "
        "--rollout-length 8 --hidden-sizes 8 --eval-episodes 4 --json"
    )
    assert main([*line.split(), "--out", str(tmp_path)]) == 0
    (score,) = json.loads(capsys.readouterr().out)["eval_return"]
    assert np.isfinite(score)
    assert rl.load(tmp_path).steps == 64
    assert rl.load(tmp_path, env=short(suite)).steps == 64  # it refuses any other keywords


@pytest.mark.suites
@pytest.mark.xdist_group("craftax")
def test_craftax_parameters_are_traced():
    def health(value):
        return rl.make_env(TASKS["craftax"][0], cow_health=value).params["cow_health"]

    assert_same(jax.vmap(health)(jnp.arange(2)), np.arange(2))


@pytest.mark.suites
@pytest.mark.xdist_group("jumanji")
class TestJumanji:
    @pytest.mark.parametrize(
        ("task", "actions", "limit"),
        [
            ("Knapsack-v1", Discrete(50), None),
            ("Tetris-v0", Discrete(40), 400),
            ("MultiCVRP-v0", MultiDiscrete((21, 21)), None),
            ("LevelBasedForaging-v0", MultiDiscrete((6, 6)), 100),
            ("RubiksCube-partly-scrambled-v0", MultiDiscrete((6, 1, 3), (0, 0, 0), (3,)), 20),
        ],
    )
    def test_spaces(self, task, actions, limit):
        env = rl.make_env(f"jumanji/{task}")
        assert (env.task.actions, env.task.max_steps) == (actions, limit)

    def test_a_joint_mask_and_its_flat_action_mean_the_same_cell(self):
        env = rl.make_env("jumanji/Minesweeper-v0")
        obs = env.step(KEY, env.reset(KEY)[1], 27).final_obs
        assert np.argwhere(obs["board"] >= 0).tolist() == [[2, 7]]
        assert np.flatnonzero(~obs["action_mask"]).tolist() == [27]

    def test_agents_take_only_allowed_actions(self):
        # A city visited twice would end the tour early.
        run = rl.train(KEY, small("ppo"), "jumanji/TSP-v1", steps=320, log_points=2)
        assert_same(run.metrics["episode_length"], np.full(2, 20))
        assert run.policy.task.observations.map(lambda x: x.categories)["position"] == 20

    def test_a_limit_that_shapes_the_rewards_is_a_termination(self):
        env = rl.make_env("jumanji/SearchAndRescue-v0", max_steps_in_episode=1)
        assert isinstance(env.task.actions, Box)
        assert env.step(KEY, env.reset(KEY)[1], jnp.zeros((2, 2))).terminated

    def test_an_env_first_made_inside_jit_works_outside(self):
        jax.eval_shape(lambda: rl.make_env("jumanji/Maze-v0").reset(KEY))
        assert rl.make_env("jumanji/Maze-v0").reset(KEY)[0]["action_mask"].any()


@each_suite
def test_a_suite_takes_keys_of_another_kind(suite):
    env = short(suite)

    def first_step(key):
        action = env.task.actions.to_env(env.task.actions.example())
        return env.step(key, env.reset(key)[1], action).reward

    assert jax.eval_shape(first_step, jax.random.key(0, impl="rbg")).shape == ()


@pytest.mark.suites
@pytest.mark.xdist_group("playground")
def test_playgrounds_action_repeat_is_applied():
    once, twice = (rl.make_env("playground/CartpoleBalance", action_repeat=n) for n in (1, 2))
    assert (once.task.max_steps, twice.task.max_steps) == (1000, 500)

    def steps(env, count):
        def step(state, _):
            taken = env.simulator.transition(KEY, state, jnp.ones(1), env.params)
            return taken.state, (taken.obs, taken.reward)

        obs, rewards = jax.lax.scan(step, env.reset(KEY)[1], length=count)[1]
        return obs[-1], rewards.sum()

    for found, expected in zip(steps(twice, 1), steps(once, 2), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)


USUAL = {
    "brax": ("brax/hopper", {"reward_forward": "sum", "x_position": "last"}),
    "playground": ("playground/CartpoleBalance", {"reward/upright": "sum"}),
    "craftax": (TASKS["craftax"][0], {"Achievements/collect_wood": "last", "score": "last"}),
    "jumanji": ("jumanji/Game2048-v1", {"highest_tile": "last"}),
}


@each_suite
def test_a_suite_reports_its_usual_figures(suite):
    env_id, usual = USUAL[suite]
    assert usual.items() <= dict(rl.make_env(env_id).report).items()
    assert rl.make_env(env_id, report={}).report == ()


@over("craftax")
def test_achievements_count_in_an_episode_that_the_limit_cuts(suite):
    _, state = (env := short(suite)).reset(KEY)
    inner = state.inner.replace(achievements=state.inner.achievements.at[0].set(True))
    outcome = jax.jit(env.step)(KEY, state._replace(inner=inner), 0)
    assert (outcome.terminated, outcome.info["Achievements/collect_wood"]) == (False, 100)


@over("jumanji")
def test_a_folder_from_before_reports_resumes_and_loads_without_them(suite, tmp_path):
    def fit(env, **options):
        return rl.fit(KEY, small("a2c"), env, 160, out=tmp_path, checkpoint_every=16, **options)

    with pytest.raises(KeyboardInterrupt):
        fit(rl.make_env(USUAL[suite][0], report={}), callback=signal_at(32))
    about = json.loads((tmp_path / "run.json").read_text())
    del about["points"][0]["settings"]["env.report"]
    (tmp_path / "run.json").write_text(json.dumps(about))
    assert rl.load(tmp_path).steps < fit(USUAL[suite][0]).steps == rl.load(tmp_path).steps


@pytest.mark.suites
@pytest.mark.xdist_group("playground")
def test_playground_s_randomiser_draws_a_model_for_each_episode(monkeypatch):
    """The tasks that have one download files, so this one is lent a randomiser of that form."""
    from mujoco_playground import registry

    def randomizer(model, rng):
        damping = jax.vmap(lambda key: jax.random.uniform(key, (1,), maxval=2.0))(rng)
        axes = jax.tree.map(lambda _: None, model).tree_replace({"dof_damping": 0})
        return model.tree_replace({"dof_damping": damping}), axes

    with pytest.raises(UsageError, match="no domain randomiser"):
        rl.make_env("playground/PendulumSwingup", randomize_domain=True)
    monkeypatch.setattr(registry, "get_domain_randomizer", lambda task: randomizer)
    env = rl.make_env("playground/PendulumSwingup", randomize_domain=True, max_steps_in_episode=2)

    def step(state, key):
        (damping,) = jax.tree.leaves(state.inner.info["randomize_domain"])
        outcome = env.step(key, state, jnp.ones(1))
        return outcome.state, (damping, state.inner.data, outcome.final_obs)

    keys = jax.random.split(KEY, 4)
    damping, data, obs = jax.jit(lambda: jax.lax.scan(step, env.reset(KEY)[1], keys)[1])()
    assert damping[0] == damping[1] != damping[2] == damping[3]

    task = registry.load("PendulumSwingup", config_overrides={"impl": "jax"})

    def bare(damping, data):
        task._mjx_model = task.mjx_model.tree_replace({"dof_damping": damping})
        return task.step(task.reset(jax.random.PRNGKey(0)).replace(data=data), jnp.ones(1)).obs

    assert_close(obs, jax.jit(jax.vmap(bare))(damping, data))
