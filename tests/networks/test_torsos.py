"""A torso is a function of one observation, with constants that stay and a start of its own."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen as nn
from flax import nnx

import purerl as rl
from purerl.spaces import Box
from tests.helpers import KEY, assert_close, assert_same, small
from tests.networks.test_networks import CONTINUOUS_CUE, CUE
from tests.storage.test_export import policy_for


def after_a_layer(make):
    return rl.from_nnx(lambda rngs: nnx.Sequential(nnx.Linear(1, 8, rngs=rngs), make(rngs)))


class Centred(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(4)(x - x.mean(0))


class FixedMask(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dropout(0.5, deterministic=False)(nn.Dense(16)(x), rng=KEY)


IMPURE = {
    "NNX BatchNorm": after_a_layer(lambda rngs: nnx.BatchNorm(8, rngs=rngs)),
    "NNX Dropout": after_a_layer(lambda rngs: nnx.Dropout(0.5, rngs=rngs)),
    "BatchNorm": nn.BatchNorm(use_running_average=False),
    "BatchNorm, undecided": nn.BatchNorm(),
    "Dropout": nn.Dropout(0.5, deterministic=False),
    "Dropout, undecided": nn.Dropout(0.5),
    "before a cell": rl.networks.GRU(4, Centred()),
    "by hand": Centred(),
    "by place": FixedMask(),
}


@pytest.mark.parametrize("name", IMPURE)
def test_a_torso_that_depends_on_more_than_the_observation_is_refused(name):
    with pytest.raises(rl.UsageError, match="must depend on the observation alone"):
        rl.init(KEY, small("a2c", torso=IMPURE[name]), CUE, 100)


class Rematerialised(nnx.Module):
    def __init__(self, inner):
        self.inner = inner

    def __call__(self, x):
        return nnx.remat(lambda inner, x: inner(x))(self.inner, x)


def test_the_same_layers_are_taken_once_they_are_switched_off():
    def layers(rngs):
        still = nnx.BatchNorm(8, use_running_average=True, rngs=rngs)
        return Rematerialised(
            nnx.Sequential(still, nnx.Dropout(0.5, deterministic=True, rngs=rngs))
        )

    policy = policy_for(
        small("a2c", torso=after_a_layer(layers)), np.zeros(1, "f"), Box(0, 1, (1,))
    )
    values = policy.value(np.float32([[1], [1], [2]]))
    assert values[0] == values[1] != values[2]


class Fourier(nnx.Module):
    def __init__(self, rngs):
        self.frequencies = nnx.Variable(jax.random.normal(rngs(), (1, 4)))
        self.order = jax.random.permutation(rngs(), 4)
        self.scale = nnx.Variable(jnp.ones(()))

    def __call__(self, x):
        return self.scale * jnp.sin(x @ self.frequencies[...])[:, self.order]


def test_each_seed_draws_an_nnx_torsos_random_variables_for_itself():
    agent = small("a2c", torso=rl.from_nnx(Fourier), normalize_observations=False)

    def values(key):
        policy = rl.Policy.of(rl.init(key, agent, CUE, 100), agent, CUE)
        head = jax.tree.map(jnp.ones_like, policy.params["critic"]["head"])
        policy.params["critic"]["head"] = head
        return policy.value(jnp.ones(1))

    assert len(set(jax.jit(jax.vmap(values))(jax.random.split(KEY, 3)).tolist())) == 3


class WithConstants(nn.Module):
    @nn.compact
    def __call__(self, x):
        scale = self.variable("constants", "scale", lambda: jnp.float32(0.3))
        large = self.variable("constants", "large", lambda: jnp.int32(2**30 + 1))
        x = nn.Dense(4)(x) * scale.value * (large.value % 2)
        return nn.BatchNorm(use_running_average=True)(x)


def decaying(rate):
    return optax.adamw(rate, weight_decay=0.1)


@pytest.mark.parametrize(("name", "env"), [("trpo", CUE), ("td3", CONTINUOUS_CUE)])
def test_constants_stay_as_they_are_under_weight_decay_and_in_target_networks(name, env):
    run = rl.train(KEY, small(name, torso=WithConstants(), optimizer=decaying), env, 320, 1)
    slow = getattr(run.state.learning.extra, "params", {})
    for weights in (*run.params.values(), *slow.values()):
        variables = weights["encoder"]
        assert (variables["constants"]["scale"] == np.float32(0.3)).all()
        assert (variables["constants"]["large"] == 2**30 + 1).all()
        assert (variables["batch_stats"]["BatchNorm_0"]["var"] == 1).all()
        assert (variables["params"]["BatchNorm_0"]["scale"] != 1).any()


class Tape(nn.RNNCellBase):
    """Writes each input on the next row of a tape of ones."""

    @nn.compact
    def __call__(self, carry, x):
        tape, row = carry
        tape = jax.vmap(lambda tape, row, x: tape.at[row].set(x))(tape, row, x)
        return (tape, row + 1), nn.Dense(4)(tape.reshape(len(x), -1))

    def initialize_carry(self, rng, input_shape):
        return jnp.ones((*input_shape[:-1], 5, input_shape[-1])), jnp.zeros(input_shape[:-1], int)

    @property
    def num_feature_axes(self):
        return 1


def test_each_episode_starts_from_the_cells_own_carry(tmp_path):
    agent = small("ppo", torso=rl.networks.Recurrent(Tape(), nn.Dense(3)), rollout_length=12)
    out, batch = rl.example_batch(KEY, agent, CUE)
    tape, row = batch.memory["actor"]
    assert row.dtype == np.int32
    assert row[::4].tolist() == [0, 1, 2, 3, 4] * 2 + [0, 1]
    assert (tape[row == 0] == np.ones((5, 3))).all()
    assert_close(out.policy.logits, batch.policy.logits)  # the update resets as the rollout did

    obs = np.float32([[0.5], [2]])
    policy = policy_for(agent, obs[0], Box(-99, 99, (1,)))
    assert_same(policy.initial_memory()["actor"], (np.ones((5, 3)), 0))
    exported, memory = rl.export(policy, tmp_path / "policy"), policy.initial_memory()
    flat = np.zeros((2, exported.in_avals[-1].shape[1]), np.float32)
    for _ in range(2):
        (found, flat), (expected, memory) = exported.call(obs, flat), policy.step(KEY, memory, obs)
        assert_close(found, expected)
