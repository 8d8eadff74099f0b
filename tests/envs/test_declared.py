"""Every kind of space is read as it is declared, or refused by name."""

import collections

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces as gym
from gymnax.environments import spaces as gymnax

import purerl as rl
from purerl import spaces
from purerl.envs import frame_stack
from purerl.networks import CNN
from purerl.testing import check_env
from tests.helpers import KEY, assert_close, assert_same, small
from tests.storage.test_export import policy_for

OBS = np.zeros(2, np.float32)


def showing(obs, observations=None, actions=None):
    def step(key, state, action, params):
        return obs, (), 0, True

    actions = gym.Discrete(2) if actions is None else actions
    return rl.env_from_functions(lambda *_: (obs, ()), step, actions, observations)


def values_of(tree):
    return np.concatenate([np.reshape(x, (len(x), -1)) for x in jax.tree.leaves(tree)], -1)


# Each space, a Gymnasium space that says the same, and how many actions it has.
DISCRETE = [
    (gym.Discrete(3, start=-1), None, 3),
    (gym.Discrete(3, start=100, dtype=np.int8), None, 3),
    (gym.MultiDiscrete([2, 3], start=[5, -2]), None, 6),
    (gym.MultiDiscrete([[2, 1], [3, 2]], start=[[0, 7], [1, -1]]), None, 12),
    (gym.MultiBinary(4), None, 16),
    (gym.MultiBinary([2, 2]), None, 16),
    (gym.Box(0, 1, (3,), bool), None, 8),
    (gym.Box(254, 255, (1, 2), np.uint8), None, 4),
    (gym.Box(2**30 + 1, 2**30 + 3, (), np.int64), None, 3),
    (gym.Tuple([gym.Discrete(2, start=9), gym.MultiDiscrete([2, 2], start=[1, 3])]), None, 8),
    (gym.Dict(z=gym.MultiBinary(2), a=gym.Dict(b=gym.Box(0, 1, (), bool))), None, 8),
    (gymnax.Box(0.5, 3.5, (1,), jnp.int32), gym.Box(1, 3, (1,), np.int32), 3),
    (gymnax.Box(False, True, 2, bool), gym.Box(0, 1, (2,), bool), 4),
    (spaces.Discrete(2, start=-5), gym.Discrete(2, start=-5), 2),
    (spaces.MultiDiscrete([2, 3], (1, 1)), gym.MultiDiscrete([2, 3], start=[1, 1]), 6),
]


@pytest.mark.parametrize(("declared", "same", "count"), DISCRETE, ids=lambda x: str(x)[:40])
def test_a_policy_takes_just_the_declared_actions_and_knows_their_probabilities(
    declared, same, count
):
    policy = policy_for(small("ppo", hidden_sizes=()), OBS, declared)
    policy = jax.tree.map(lambda x: x * np.float32(0.1), policy)  # nearly uniform

    @jax.jit
    def play(obs):
        actions, distribution = policy.act(KEY, obs, greedy=False), policy.distribution(obs)
        return actions, distribution.log_prob(actions), distribution.mode(), policy.act(KEY, obs)

    actions, log_probs, mode, greedy = jax.device_get(play(np.zeros((2000, 2), np.float32)))
    _, first = np.unique(values_of(actions), axis=0, return_index=True)
    assert len(first) == count
    assert_close(np.exp(log_probs[first]).sum(), 1)
    assert_same(mode, greedy)
    space = declared if same is None else same
    for i in first:
        action = jax.tree.map(lambda x, like, i=i: x[i].astype(like.dtype), actions, space.sample())
        assert space.contains(action)
    assert_same(values_of(actions), values_of(actions).astype(int))


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (gym.OneOf([gym.Discrete(2), gym.Discrete(3)]), "OneOf is not supported"),
        (gym.Text(3), "Text is not supported"),
        (gym.Sequence(gym.Discrete(2)), "Sequence is not supported"),
        (gym.Graph(gym.Discrete(2), None), "Graph is not supported"),
        (gym.Tuple([gym.Discrete(2), gym.Text(3)]), "Text is not supported"),
        (collections.namedtuple("Mine", "n")(3), "int is not supported"),
    ],
    ids=lambda x: str(x)[:20],
)
@pytest.mark.parametrize("role", ["actions", "observations"])
def test_any_other_kind_of_space_is_refused_by_name(space, message, role):
    with pytest.raises(rl.UsageError, match=message):
        showing(OBS, **{role: space})


@pytest.mark.parametrize(
    "space",
    [
        gym.Box(-np.inf, np.inf, (1,), np.int64),
        gym.Discrete(2, start=2**40),
        gymnax.Discrete(0),
        spaces.Discrete(2.5),
        spaces.MultiDiscrete((2, 0)),
    ],
    ids=str,
)
def test_choices_that_cannot_be_listed_are_refused(space):
    with pytest.raises(rl.UsageError, match="must have from 1 to"):
        showing(OBS, actions=space)


def test_labels_are_counted_from_their_start():
    declared = gym.Tuple([gym.Discrete(3, start=10), gym.Discrete(2, start=-1)])
    env = showing((np.uint8(12), np.int32(-1)), declared)
    features = env.task.observations.features(env.reset(KEY)[0])
    assert [x.tolist() for x in features] == [[0, 0, 1], [1, 0]]
    check_env(env)
    other = gym.Tuple([gym.Discrete(3), gym.Discrete(2, start=-1)])
    with pytest.raises(rl.UsageError, match=r"the policy has.*Discrete\(3\).*start=10"):
        rl.evaluate(KEY, policy_for(small("a2c"), (0, 0), gym.Discrete(2), other), env)


@pytest.mark.parametrize(
    ("space", "inside", "outside"),
    [
        (gym.Discrete(3, start=10), 12, 2),
        (gym.MultiDiscrete([2, 2], start=[5, -3]), [6, -3], [6, 0]),
        (gym.MultiBinary(1), [1], [2]),
        (gym.MultiBinary([1, 2]), [[1, 0]], [[1, -1]]),
    ],
    ids=str,
)
def test_check_env_holds_observations_to_the_declared_values(space, inside, outside):
    check_env(showing(np.int32(inside), space), episodes=1)
    with pytest.raises(rl.UsageError, match=r"obs is (outside|above|below)"):
        check_env(showing(np.int32(outside), space), episodes=1)


@pytest.mark.parametrize("name", ["ppo", "sac"])
def test_a_distribution_takes_actions_in_the_boxs_shape_and_ignores_a_pinned_dimension(name):
    low, high = np.float32([[0, 1, 2], [3, 4, 5]]), np.float32([[9, 9, 9], [9, 9, 5]])
    agent, obs = small(name), np.ones((7, 2), np.float32)
    policy = policy_for(agent, OBS, gym.Box(low, high))
    flat = policy_for(agent, OBS, gym.Box(low.ravel(), high.ravel() + np.float32([0] * 5 + [1])))

    @jax.jit
    def compare():
        distribution, actions = policy.distribution(obs), policy.act(KEY, obs)
        five = jax.tree.map(lambda x: x[:, :5], flat.distribution(obs))
        found = distribution.log_prob(actions), distribution.entropy()
        expected = five.log_prob(actions.reshape(7, 6)[:, :5]), five.entropy()
        return found, expected, distribution.sample(KEY), distribution.kl(distribution)

    found, expected, sample, kl = compare()
    assert_close(found, expected)
    assert (sample.shape, set(sample[:, 1, 2].tolist()), set(kl.tolist())) == ((7, 2, 3), {5}, {0})


def test_a_behavior_policy_can_have_a_pinned_dimension():
    box = gym.Box(np.float32([[0, 1]]), np.float32([[2, 1]]))
    agent = small("off_policy_a2c", behavior_policy=policy_for(small("ppo"), OBS, box), n_step=2)
    _, batch = rl.example_batch(KEY, agent, showing(OBS, actions=box))
    assert np.isfinite(batch.log_prob).all()


def test_any_mapping_stands_for_another_in_an_observation():
    plain = {"a": np.float32([1]), "b": {"c": np.float32([2]), "d": np.float32([3])}}
    ordered = collections.OrderedDict(b=collections.OrderedDict(d=[3.0], c=[2.0]), a=[1.0])
    for trained_on in (plain, collections.OrderedDict(b=plain["b"], a=plain["a"])):
        policy = policy_for(small("ppo"), trained_on, gym.Discrete(2))
        assert policy.value(ordered) == policy.value(plain) == policy.value(trained_on)
        for wrong in ({"a": plain["a"]}, {**plain, "e": 0}, plain["a"]):
            with pytest.raises(rl.UsageError, match="must be laid out"):
                policy.value(wrong)


@pytest.mark.parametrize("shape", [(4, 32, 64), (3, 84, 84), (12, 8, 8), (2, 6, 6, 3)])
def test_an_image_that_may_have_its_channels_first_is_refused(shape):
    env = showing(np.zeros(shape, np.uint8))
    for call in (
        lambda: rl.init(KEY, small("a2c", torso=CNN()), env, 9),
        lambda: frame_stack(env, 2),
    ):
        with pytest.raises(rl.UsageError, match="channels_first=True"):
            call()
    assert frame_stack(env, 2, False).task.observations.fields[0].shape[-1] == 2 * shape[-1]


def test_channels_first_is_channels_last_with_the_axes_moved():
    images = np.float32(np.random.default_rng(0).normal(size=(3, 2, 5, 7)))
    last, weights = CNN((2,)).init_with_output(KEY, np.moveaxis(images, 1, -1))
    assert_close(CNN((2,), channels_first=True).apply(weights, images), last)

    def step(key, time, action, params):
        return jnp.asarray(images)[time + 1], time + 1, 0, False

    film = rl.env_from_functions(lambda *_: (images[0], 0), step, gym.Discrete(2))
    env = frame_stack(film, 3, channels_first=True)
    assert_same(env.step(KEY, env.reset(KEY)[1], 0).obs, np.concatenate(images[[0, 0, 1]]))
