"""A result is that of the user's code as it is now, in a process and in a run folder."""

import json
import linecache
import shutil
import subprocess
import sys
import time
import types

import gymnax
import jax
import numpy as np
import pytest

import purerl as rl
from purerl._speed.programs import Program
from tests.helpers import KEY, assert_close, assert_same, small
from tests.host_helpers import ROOT, compiles, contents

pytestmark = pytest.mark.xdist_group("edits")

AGENT = small("a2c", num_envs=2, hidden_sizes=(), normalize_rewards=False)
STEPS = 16

HEAD = """
import collections, dataclasses, functools, os, types
import jax, jax.numpy as jnp, numpy as np, purerl as rl
"""
TAIL = """
def reset(key, params): return jnp.zeros(1), ()
def step(key, state, action, params): return jnp.zeros(1), (), pay(), True
env = rl.env_from_functions(reset, step, rl.spaces.Discrete(2))
"""
GLOBAL = "PAY = 1.0\ndef pay(): return PAY"


def run_cell(source, file="<cell>"):
    names = {"__name__": "__main__"}
    exec(compile(HEAD + source + TAIL, file, "exec"), names)
    return names


def paid(env):
    """By a program that JAX has every chance to take from its cache."""
    shapes = jax.eval_shape(lambda key: rl.train(key, AGENT, env, STEPS).policy, KEY)
    policy = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
    return rl.evaluate(KEY, policy, env, episodes=1).returns.item()


# Each way for code to reach a value of 1, and an edit that makes it 2.
EDITS = {
    "global": (GLOBAL, "PAY = 2.0"),
    "helper": ("def inner(): return 1\ndef pay(): return inner()", "def inner(): return 2"),
    "reloaded": ("def pay(): return 1", "pay.__code__ = (lambda: 2).__code__"),
    "entry": ("C = {'a': [0, 1]}\ndef pay(): return sum(C['a'])", "C['a'][0] = 1"),
    "get": ("C = {}\nget = C.get\ndef pay(): return get('a', 1)", "C['a'] = 2"),
    "array": ("A = np.ones(3)\ndef pay(): return jnp.asarray(A)[1]", "A[1] = 2"),
    "large": ("A = np.ones(999_999, 'f')\ndef pay(): return jnp.asarray(A)[7]", "A[7] = 2"),
    "jax array": ("A = jnp.ones(())\ndef pay(): return A", "A = 2 * A"),
    "namespace": ("c = types.SimpleNamespace(x=1)\ndef pay(): return c.x", "c.x = 2"),
    "module": ("m = types.ModuleType('m')\nm.x = 1\ndef pay(): return m.x", "m.x = 2"),
    "class": ("class C: x = 1\nc = C()\ndef pay(): return c.x", "C.x = 2"),
    "shadowed": ("class C: x = 1\nc = C()\ndef pay(): return c.x", "c.x = 2"),
    "property": (
        "X = 1\nclass B:\n @property\n def x(_): return X\nclass C(B): pass\npay = lambda: C().x",
        "X = 2",
    ),
    "slots": ("class C: __slots__ = 'x'\nc = C()\nc.x = 1\npay = lambda: [c][0].x", "c.x = 2"),
    "closure": (
        "def make():\n x = 1\n def set():\n  nonlocal x\n  x = 2\n return lambda: x, set\n"
        "pay, set = make()",
        "set()",
    ),
    "default": ("L = [1]\ndef pay(x=L): return x[0]", "L[0] = 2"),
    "partial": ("L = [1]\npay = functools.partial(sum, L)", "L[0] = 2"),
    "comprehension": ("X = 1\ndef pay(): return sum([X for _ in 'a'])", "X = 2"),
    "own jit": ("X = 1\n@jax.jit\ndef pay(): return X", "X = 2"),
    "branch": ("X = 1\ndef a(): return X\npay = lambda: jax.lax.cond(True, a, a)", "X = 2"),
    "method": (
        "class C:\n x = 1\n def pay(self): return self.inner()\n def inner(self): return self.x\n"
        "c = C()\npay = c.pay",
        "c.x = 2",
    ),
    "override": (
        "class B:\n def x(_): return 1\nclass C(B): pass\npay = lambda: C().x()",
        "C.x = lambda _: 2",
    ),
    "frozen dict": (
        "from flax.core import FrozenDict as F\nc = [types.SimpleNamespace(_p=F(x=1))]\n"
        "pay = lambda: [*c][0]._p['x']",
        "c[0]._p = F(x=2)",
    ),
    "table": ("T = [{'x': 1} for _ in range(99)]\npay = lambda: T[50]['x']", "T[50]['x'] = 2"),
    "named variable": (
        "os.environ['MY_PAY'] = '1'\nNAME = 'MY_PAY'\npay = lambda: int(os.environ[NAME])",
        "os.environ[NAME] = '2'",
    ),
    "hash alike": ("X = -1\ndef pay(): return -X", "X = -2"),
    "variable": (
        "os.environ['MY_PAY'] = '1'\ndef pay(): return int(os.getenv('MY_PAY'))",
        "os.environ['MY_PAY'] = '2'",
    ),
}


@pytest.mark.parametrize("kind", EDITS)
def test_an_edit_shows_however_the_code_reaches_it(kind, monkeypatch):
    from purerl.own_code import edits, fingerprint

    monkeypatch.setenv("MY_PAY", "")
    source, edit = EDITS[kind]
    names = run_cell(source)
    env = names["env"]
    cached_step = Program(lambda env: env.step(KEY, env.reset(KEY)[1], 0).reward)
    assert cached_step(env) == 1
    before = fingerprint({"env": env.simulator})
    assert edits(before, fingerprint({"env": run_cell("\n# moved\n" + source)["step"]})) == []
    exec(edit, names)
    assert cached_step(env) == 2
    assert edits(before, fingerprint({"env": env.simulator}))


@pytest.mark.slow
def test_every_call_gives_the_edited_result_and_unchanged_code_compiles_nothing(tmp_path):
    names = run_cell("CALLS = 0\nPAY = 1.0\ndef pay():\n global CALLS\n CALLS += 1\n return PAY")
    env = names["env"]

    def results(out=None):
        run = rl.train(KEY, AGENT, env, STEPS, log_points=1)
        fitted = rl.fit(KEY, AGENT, env, STEPS, log_points=1, eval_episodes=1, out=out)
        runs = rl.sweep(KEY, AGENT, env, None, 1, STEPS, log_points=1, eval_episodes=1)
        found = [
            run.metrics["episode_return"],
            rl.evaluate(KEY, run.policy, env, episodes=1).returns,
            rl.advance(run.state, AGENT, env, 0, 1)[1]["episode_return"],
            rl.example_batch(KEY, AGENT, env)[1].reward[0],
            fitted.metrics["episode_return"],
            fitted.evaluations["eval_return"],
            runs.scores(),
        ]
        return {x.item() for x in found}

    built_in = rl.init(KEY, AGENT, "CartPole-v1", STEPS)
    assert results() == {1}
    names["PAY"] = 2.0
    assert results(tmp_path) == {2}
    with compiles() as compiled:
        assert results() == {2}
        assert_same(rl.init(KEY, AGENT, "CartPole-v1", STEPS).params, built_in.params)
    assert compiled == []


SCALE = np.ones(1, np.float32)


def scaled(out, batch):
    return SCALE[0] + 0 * out.entropy


@pytest.mark.slow
def test_an_array_that_a_loss_reads_can_change_in_place():
    agent = AGENT.with_losses(scaled=scaled)
    for value in (1, 3):
        SCALE[0] = value
        assert rl.train(KEY, agent, "CartPole-v1", 8, 1).metrics["loss/scaled"] == value


def test_an_attribute_of_a_gymnax_instance_can_change():
    catch, _ = gymnax.make("Catch-bsuite")
    for rows in (10, 6):
        catch.rows = rows
        env = rl.make_env(catch)
        assert env.reset(KEY)[0].shape == env.task.observations.fields[0].shape == (rows, 5)
    catch.rows = 7
    with pytest.raises(rl.UsageError, match=r"was float32\[6, 5\].*now float32\[7, 5\]"):
        rl.init(KEY, AGENT, env, STEPS)


def test_what_code_only_writes_to_or_never_looks_up_is_no_edit():
    source = "LOG = []\nc = types.SimpleNamespace(x=1, seed=0)\n"
    names = run_cell(source + "def pay():\n LOG.append(0)\n return c.x")
    assert paid(names["env"]) == 1
    names["LOG"].append("from a callback")
    names["c"].seed = 1
    with compiles() as compiled:
        assert paid(names["env"]) == 1
    assert compiled == []


def test_built_in_parts_are_never_looked_into(monkeypatch):
    from purerl.own_code import editions

    agent = small("ppo", torso=rl.networks.GRU(4))
    env = rl.envs.frame_stack("Acrobot-v1", 2)
    with editions.edition((agent, env)):
        assert editions._in_force.value is None
    monkeypatch.setattr(editions, "reach", None)
    with editions.edition((agent.replace(gamma=0.1), env)):
        pass


def test_advance_does_not_read_a_large_array_at_each_call(monkeypatch):
    from purerl.own_code import arrays

    table, reads, digest = np.ones(10**6), [], arrays._digest
    monkeypatch.setattr(arrays, "_digest", lambda x: reads.append(0) or digest(x))
    monkeypatch.setattr(arrays, "SHARE_SPENT_READING", 1e-9)
    texts = {arrays.array_text(table, hurried=True) for _ in range(5)}
    assert len(texts) == len(reads) == 1
    table *= 2
    assert arrays.array_text(table, hurried=True) not in texts


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    out = tmp_path_factory.mktemp("own")
    rl.fit(KEY, AGENT, run_cell(GLOBAL)["env"], STEPS, log_points=1, out=out)
    return out


@pytest.mark.parametrize("package", ["python", "numpy", "jax", "purerl"])
def test_a_folder_notices_an_edit_whatever_was_upgraded(folder, tmp_path, package):
    out = shutil.copytree(folder, tmp_path / "copy")
    about = json.loads((out / "run.json").read_text())
    about["versions"][package] = "0.0.1"
    if package in ("jax", "purerl"):  # these trace the same code to another program
        about["points"][0]["code"] = {"environment": "0", "agent": "0"}
    (out / "run.json").write_text(json.dumps(about))
    before, names = contents(out), run_cell("# a comment\n" + GLOBAL)
    calls = [
        lambda: rl.fit(KEY, AGENT, names["env"], STEPS, log_points=1, out=out),
        lambda: rl.load(out, env=names["env"]),
    ]
    for call in calls:
        assert call().metrics["episode_return"] == 1
    names["PAY"] = 2.0
    for call in calls:
        with pytest.raises(
            rl.UsageError, match=r"environment's code has changed \(PAY in pay\(\)\)"
        ):
            call()
    assert contents(out) == before


def test_a_folder_notices_a_file_that_its_code_reads(tmp_path):
    (file := tmp_path / "pay").write_text("1")
    env = run_cell(f"def pay(): return np.loadtxt({str(file)!r})")["env"]
    assert paid(env) == 1
    file.write_text("2")
    run = rl.fit(KEY, AGENT, env, STEPS, log_points=1, eval_episodes=1, out=tmp_path / "out")
    assert_close([run.metrics["episode_return"], run.evaluations["eval_return"]], 2)


def test_a_function_is_known_by_its_source_unless_the_file_has_changed_since(tmp_path):
    from purerl.own_code.functions import source_digest

    def defined(source):
        (file := tmp_path / "code.py").write_text(source)
        linecache.clearcache()
        module = types.ModuleType("mine")
        exec(compile(source, str(file), "exec"), vars(module))
        return module.f.__code__

    first = source_digest(old := defined("def f(x): return [y - 1 for y in x if y]"))
    tidied = "# Why.\ndef f(x: list):\n  'Less.'\n  return [\n    y - 1 for y in x if y\n  ]"
    assert source_digest(defined(tidied)) == first is not None
    assert source_digest(defined("def f(x): return [y - 1 for y in x if not y]")) != first
    assert source_digest(old) is None


def test_a_fingerprint_is_the_same_in_another_process():
    code = """
import flax.linen as nn, optax, purerl as rl
from purerl.jobs.fingerprints import fingerprints
from purerl.jobs.cells import point_at
from tests import own_envs
OPTIMIZER, NAMES = optax.adam(0.1), {"a", "b", "c"}
class Net(nn.Module):
    @nn.compact
    def __call__(self, x): return nn.Dense(len(NAMES))(x)
agent = rl.ppo(torso=Net(), optimizer=lambda rate: OPTIMIZER)
print(fingerprints(point_at({}, agent, own_envs.wrapped(), 9)))
"""
    texts = [
        subprocess.check_output([sys.executable, "-c", before + code], cwd=ROOT)
        for before in ("", "import flax.linen as nn; nn.Dense(1)\n")
    ]
    assert texts[0] == texts[1]
    assert all(name in texts[0] for name in (b"Net.__call__", b"OPTIMIZER", b"b1", b"times"))


@pytest.mark.parametrize("kind", ["large", "on the host"])
@pytest.mark.slow
def test_a_folder_notices_what_the_text_of_a_program_might_not_show(tmp_path, kind):
    calling = (
        "lambda: jax.pure_callback(lambda: np.float32(X), jnp.zeros(()), vmap_method='sequential')"
    )
    source, edit = EDITS.get(kind, (f"X = 1\npay = {calling}", "X = 2"))
    names = run_cell(source)
    rl.fit(KEY, AGENT, names["env"], STEPS, log_points=1, out=tmp_path)
    assert rl.load(tmp_path, env=names["env"]).steps == STEPS
    exec(edit, names)
    with pytest.raises(rl.UsageError, match="code has changed"):
        rl.load(tmp_path, env=names["env"])


def test_a_fingerprint_shows_another_function_in_the_same_place():
    from purerl.own_code import edits, fingerprint

    names = run_cell(GLOBAL + "\ndef other(*args): return step(*args)")
    envs = [
        names["env"],
        rl.env_from_functions(names["reset"], names["other"], rl.spaces.Discrete(2)),
    ]
    assert edits(*(fingerprint({"env": env.simulator}) for env in envs)) == ["env.dynamics.step"]


class Experiment:
    def __init__(self):
        self.history, self.scale, self.calls = [], 1.0, {"host": 0}

    def loss(self, out, batch):
        jax.debug.callback(self.count)
        return self.scale + 0 * out.entropy

    def count(self):
        self.calls["host"] += 1


def test_a_loop_of_advance_compiles_once_whatever_else_changes_around_the_code():
    experiment = Experiment()
    agent = AGENT.with_losses(mine=experiment.loss)
    state = rl.init(KEY, agent, "CartPole-v1", 100)
    for start in range(6):
        with compiles() as compiled:
            state, metrics = rl.advance(state, agent, "CartPole-v1", start, 1)
        assert start == 0 or compiled == []
        experiment.history.append(metrics)
    assert experiment.calls["host"] >= 6


def test_an_edit_that_a_hurried_call_has_passed_over_shows_later(monkeypatch):
    from purerl.own_code import arrays, edition

    names = run_cell(EDITS["large"][0])
    assert paid(names["env"]) == 1
    names["A"][7] = 2
    monkeypatch.setattr(arrays, "time", types.SimpleNamespace(monotonic=lambda: clock[0]))
    clock = [0.0]
    with edition(names["env"], hurried=True):
        clock[0] = np.inf
        time.sleep(0.1)
    assert paid(names["env"]) == 2
