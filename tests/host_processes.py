"""What the tests run in processes of their own: `python -m tests.host_processes NAME ARGS...`."""

import json
import os
import resource
import shutil
import signal
import sys
from pathlib import Path

import jax
import numpy as np


def killed_sweep(out, moment):
    """Dies by SIGKILL at one of the worst moments."""
    from tests.host_helpers import sweep

    owner, name, target = {
        "saving": (Path, "rename", "000002.partial"),  # written, and not yet given its number
        "deleting": (shutil, "rmtree", "000001.partial"),
        "finishing": (Path, "replace", "run.json.partial"),
    }[moment]
    real = getattr(owner, name)

    def dying(*args, **kwargs):
        if Path(args[0]).name == target:
            os.kill(os.getpid(), signal.SIGKILL)
        return real(*args, **kwargs)

    setattr(owner, name, dying)
    sweep(out=out, checkpoint_every=300)


def act_on_saved(out, observations):
    import purerl as rl

    policy, obs = rl.load(out).policy, np.float32(json.loads(observations))
    print(json.dumps([policy.act(jax.random.key(0), obs).tolist(), policy.q_values(obs).tolist()]))


def too_large_under_a_cap():
    import psutil
    import pytest

    import purerl as rl
    from purerl.cli import main
    from tests.host_helpers import ENV

    jax.numpy.zeros(1).block_until_ready()
    cap = psutil.Process().memory_info().vms + 2 * 10**9
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    for start in (rl.train, rl.init):
        with pytest.raises(rl.UsageError, match=r"GB of memory.*lower buffer_size"):
            start(jax.random.key(0), rl.dqn(buffer_size=10**8), ENV, steps=10_000)
    sys.stderr = sys.stdout
    sys.exit(main(["train", "dqn", ENV, "--buffer-size", "100M", "--no-tuned"]))


def sweep_over_devices(out):
    """5 runs, which divide among neither, go from 4 devices to 2 and back. A copy ends on 1."""
    import shutil

    import pytest

    import purerl as rl
    from tests.helpers import assert_close
    from tests.host_helpers import assert_same_sweep, signal_at, sweep

    grid = {"learning_rate": [0.0, 0.003, 0.01, 0.02, 0.03]}
    options = {"grid": grid, "seeds": 1, "eval_every": None, "eval_episodes": None}
    whole = sweep(**options)
    assert len({x.tobytes() for x in whole.metrics["q"]}) == 5
    for devices, stop in [(4, 160), (2, 640)]:
        with pytest.raises(KeyboardInterrupt):
            sweep(
                **options, out=out, checkpoint_every=160, devices=devices, callback=signal_at(stop)
            )
    assert rl.load(out).steps_by_run.ravel().tolist() == [640] * 4 + [160]  # two waves on 2
    copy = shutil.copytree(out, f"{out}-copy")
    assert_same_sweep(sweep(**options, out=out), whole)
    alone = sweep(**options, out=copy, devices=1)  # another program, so equal up to rounding
    assert alone.finished.all()
    assert_close(alone.metrics["q"][:4, :, :9], whole.metrics["q"][:4, :, :9])


def split_runs(*names):
    """Every device ends with the same weights and statistics, and with episodes of its own."""
    import purerl as rl
    from purerl.base.pytrees import by_path
    from purerl.sweeps import wave
    from tests.helpers import CONTINUOUS_ONLY, KEY, small

    snapshot, seen = wave.Wave.snapshot, []

    def check(self, runs):
        for path, array in by_path(self._carry).items():
            a, b = (np.asarray(shard.data) for shard in array.addressable_shards)
            if not path.startswith(("state/episodes", "state/experience")):
                np.testing.assert_array_equal(a, b, err_msg=path)
            elif path == "state/episodes/obs":
                assert a.shape[1] == 2
                seen.append(not np.array_equal(a, b))
        return snapshot(self, runs)

    wave.Wave.snapshot = check
    for name in names:
        env_id = "Pendulum-v1" if name in (*CONTINUOUS_ONLY, "sac") else "CartPole-v1"
        env = rl.make_env(env_id, max_steps_in_episode=4)
        run = rl.fit(KEY, small(name), env, steps=320, devices=2, log_points=2)
        assert not run.diverged
        assert run.metrics["episode_length"].tolist() == [4, 4]
    assert seen == [True] * len(names)


def split_additions():
    import purerl as rl
    from tests.additions import counter, with_everything
    from tests.helpers import KEY

    env = counter(pay=rl.per_env([1, 1, 1, 5]), report={"deep/pay": "last"})
    run = rl.fit(KEY, with_everything("dqn"), env, steps=320, devices=2, log_points=1)
    assert run.metrics["episode/deep/pay"].tolist() == [2]
    assert run.metrics["grad_norm/predictor"] > 0


def split_matches_whole():
    """Where no chance is involved, a run split in two makes the same updates as a whole one."""
    import optax

    import purerl as rl
    from purerl.testing.tiny_tasks import Cue
    from tests.helpers import KEY, assert_close, small

    class Fixed(Cue):
        def score(self, state, action):
            return 1.0 * state.cue

        def step_env(self, key, state, action, params):  # keeps the coin that `init` tossed
            after = type(state)(state.time + 1, state.cue)
            return (
                self.observe(key, after, action, params),
                after,
                self.score(state, action),
                False,
                {},
            )

    env = rl.make_env(Fixed(), max_steps_in_episode=1000, offset=0.0)
    agent = small("a2c", num_envs=16, optimizer=optax.sgd, max_grad_norm=None)
    whole, split = (rl.fit(KEY, agent, env, 640, log_points=5, devices=n) for n in (1, 2))
    cues = np.reshape(whole.state.episodes.state.cue, (2, 8))
    assert cues[0].mean() != cues[1].mean(), "the halves must differ for this to show anything"

    def compared(run):
        normalizers = run.state.observation_normalizer, run.state.reward_normalizer
        return (
            run.params["critic"],
            normalizers,
            run.metrics["loss/value"],
            run.metrics["grad_norm/critic"],
        )

    jax.tree.map(assert_close, compared(split), compared(whole))


def cluster_member(port, process, out):
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address,
        2,
        int(process),
        cluster_detection_method="deactivate",
        coordinator_bind_address=address,
    )
    import pytest

    import purerl as rl
    from tests.host_helpers import assert_same_run, assert_same_sweep, fit, signal_at, sweep

    plain = {"eval_every": None, "eval_episodes": None}
    calls = [
        (lambda **options: sweep(seeds=1, **plain, **options), assert_same_sweep, f"{out}/sweep"),
        (lambda **options: fit(devices="all", **options), assert_same_run, f"{out}/split"),
    ]
    for call, assert_same, folder in calls:
        whole = call()
        with pytest.raises(KeyboardInterrupt) as stopped:  # only process 0 gets the signal
            call(out=folder, checkpoint_every=400, callback=signal_at(400))
        assert stopped.value.result.steps == 400
        assert_same(call(out=folder), whole)
        with pytest.raises(rl.UsageError, match=["log_points was 20", "process 0"][int(process)]):
            call(out=folder, log_points=3)
        print(float(np.nansum(whole.metrics["q"])))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
