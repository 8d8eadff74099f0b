"""A policy as a file that JAX runs without purerl."""

import pickle
from typing import NamedTuple

import jax
import numpy as np
import pytest

import purerl as rl
from purerl.spaces import Box, Discrete
from tests.helpers import KEY, assert_close, assert_same, small
from tests.host_helpers import output_of, start_python

ELSEWHERE = """
import pickle, sys
from pathlib import Path

sys.modules.update(dict.fromkeys(["purerl", "flax", "gymnax", "optax", "chex", "orbax"]))
import jax

folder, results = Path(sys.argv[1]), []
for name, arguments in pickle.loads((folder / "calls").read_bytes()):
    policy = jax.export.deserialize(bytearray((folder / name).read_bytes()))
    key = [jax.random.key(1)] if name == "sampling" else []
    results.append(jax.device_get(policy.call(*arguments, *key)))
(folder / "results").write_bytes(pickle.dumps(results))
"""


class Sensors(NamedTuple):
    speed: np.ndarray
    angle: np.ndarray


def policy_for(agent, obs, actions, observations=None):
    """With random weights and statistics, so that every part shows in the actions."""
    env = rl.env_from_functions(
        lambda *_: (obs, ()), lambda *_: (obs, (), 0, True), actions, observations
    )
    like = jax.eval_shape(lambda: rl.Policy.of(rl.init(KEY, agent, env, 100), agent, env))
    rng = np.random.default_rng(0)
    params = jax.tree.map(lambda x: np.float32(rng.normal(size=x.shape) / 2), like.params)
    statistics = jax.tree.map(lambda x: np.float32(rng.uniform(2, 3, x.shape)), like.normalizer)
    return rl.Policy(params, statistics, np.float32(1), agent, env.task)


def test_policies_act_the_same_in_a_process_without_purerl(tmp_path):
    rng = np.random.default_rng(1)
    x, y = np.float32(rng.normal(2, 2, size=(2, 300, 3)))
    bounds = Box(np.array([10, -3]), np.array([14, -2]), (2,))
    seen = {"room": rng.integers(4, size=300), "action_mask": rng.random((300, 3)) < 0.7}
    one = jax.tree.map(lambda x: x[0], seen)
    bounded = policy_for(small("sac"), Sensors(x[0], y[0]), bounds)
    masked = policy_for(small("ppo"), one, Discrete(3), {"room": Discrete(4)})
    recurrent = policy_for(small("ppo", torso=rl.networks.LSTM(4)), x[0], bounds)
    rl.export(bounded, tmp_path / "bounded é")
    rl.export(masked, str(tmp_path / "masked"))
    rl.export(masked, tmp_path / "sampling", greedy=False)
    exported = rl.export(recurrent, tmp_path / "recurrent")

    start = np.zeros((300, exported.in_avals[-1].shape[1]), np.float32)
    carried = np.asarray(exported.call(x, start)[1])
    calls = [("bounded é", [{"speed": x[:n], "angle": y[:n]}]) for n in (1, 300)]
    calls += [("masked", [seen]), ("recurrent", [x, start]), ("recurrent", [y, carried])]
    calls += [("sampling", [{"room": np.full(4000, 2), "action_mask": np.ones((4000, 3), bool)}])]
    (tmp_path / "calls").write_bytes(pickle.dumps(calls))
    output_of(start_python("-c", ELSEWHERE, tmp_path, cache=tmp_path / "cache"))
    alone, many, chosen, first, second, sampled = pickle.loads((tmp_path / "results").read_bytes())

    assert_close(many, bounded.act(KEY, Sensors(x, y)))
    assert_close(alone, many[:1])
    assert_same(chosen, masked.act(KEY, seen))
    action, memory = recurrent.step(KEY, recurrent.initial_memory(), x)
    assert_close(first[0], action)
    assert_close(second[0], recurrent.step(KEY, memory, y)[0])
    assert np.abs(second[0] - recurrent.step(KEY, recurrent.initial_memory(), y)[0]).max() > 0.01
    probs = masked.distribution({"room": 2, "action_mask": np.ones(3, bool)}).probs
    assert_close(np.bincount(sampled, minlength=3) / 4000, probs, atol=0.03)


def test_bad_arguments_of_export_are_refused(tmp_path):
    policy = policy_for(small("dqn"), np.zeros(2, np.float32), Discrete(2))
    for arguments, message in [
        (("runs/a", tmp_path / "p"), r"such as run\.policy"),
        ((policy, tmp_path), "must name a file in a folder that exists"),
        ((policy, tmp_path / "nowhere/p"), "must name a file in a folder that exists"),
        ((jax.tree.map(lambda x: x * np.nan, policy), tmp_path / "p"), "has diverged"),
        ((jax.tree.map(lambda x: x[None], policy), tmp_path / "p"), "batch of policies"),
    ]:
        with pytest.raises(rl.UsageError, match=message):
            rl.export(*arguments)
    assert list(tmp_path.iterdir()) == []
