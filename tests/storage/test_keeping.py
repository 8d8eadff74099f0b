"""No run is lost, and nothing of anyone else's is touched."""

import errno
import fcntl
import json
import os
import resource
import shutil
import signal
from pathlib import Path

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest

import purerl as rl
from tests.helpers import KEY, assert_same
from tests.host_helpers import (
    ENV,
    STEPS,
    assert_same_run,
    assert_same_sweep,
    contents,
    fit,
    rows_of,
    signal_at,
    sweep,
)

pytestmark = pytest.mark.xdist_group("host")


@pytest.fixture(scope="module")
def whole():
    return fit()


def once_at(steps, action):
    done = []

    def callback(row):
        if row["steps"] >= steps and not done:
            done.append(True)
            action()

    return callback


def stopped(out, **options):
    with pytest.raises(KeyboardInterrupt):
        fit(out=out, callback=signal_at(400), **options)
    return out


@pytest.mark.parametrize(
    "name",
    [f"h={[64, 64]}", "[old] work/a", "a\\b", "{a,b}*?#%20", os.fsdecode(b"\xff")],
    ids=ascii,
)
@pytest.mark.parametrize("can_follow", [True, False], ids=["linux", "elsewhere"])
def test_any_legal_path_resumes_and_loads(whole, tmp_path, name, can_follow, monkeypatch):
    if not can_follow:
        is_dir = Path.is_dir
        monkeypatch.setattr(Path, "is_dir", lambda x: x != Path("/proc/self/fd") and is_dir(x))
    out = stopped(tmp_path / name)
    assert_same_run(fit(out=out), whole)
    assert_same_run(rl.load(out), whole)
    assert len(list(tmp_path.iterdir())) == 1


def test_a_checkpoint_that_0_1_2_wrote_under_brackets_is_read(whole, tmp_path):
    out = stopped(tmp_path / "a")
    (path,) = (out / "checkpoints").iterdir()
    index = json.loads((path / "index.json").read_text())
    for name in [x for x in index["crc32"] if x == "manifest.ocdbt" or x.startswith("d/")]:
        (path / name).unlink()
        del index["crc32"][name]
    (path / "index.json").write_text(json.dumps(index))
    assert_same_run(fit(out=out.rename(tmp_path / "[a]")), whole)


@pytest.mark.parametrize("fault", ["unreadable", "different"])
def test_a_save_that_does_not_read_back_never_replaces_the_last(tmp_path, monkeypatch, fault):
    restore = ocp.Checkpointer.restore

    def faulty(*args):
        if fault == "unreadable":
            raise ValueError("NOT_FOUND")
        return {name: np.zeros_like(x) for name, x in restore(*args).items()}

    spoil = once_at(800, lambda: monkeypatch.setattr(ocp.Checkpointer, "restore", faulty))
    with pytest.raises(rl.StorageError, match="read back"):
        fit(out=tmp_path, checkpoint_every=400, callback=spoil)
    monkeypatch.undo()
    assert rl.load(tmp_path).steps == 400


def _empty(folder):
    for path in folder.iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()


@pytest.mark.parametrize("stops", [False, True], ids=["finishes", "SIGTERM"])
@pytest.mark.parametrize(
    ("take_away", "kept_in"),
    [
        (lambda out: out.rename(out.with_name("moved")), "moved"),
        (shutil.rmtree, "out-recovered"),
        (_empty, "out-recovered"),
    ],
    ids=["moved", "deleted", "emptied"],
)
def test_a_job_never_touches_the_folder_that_takes_the_place_of_its_own(
    whole, tmp_path, take_away, kept_in, stops
):
    out, newer = tmp_path / "out", {}

    def start_another():
        take_away(out)
        fit(key=jax.random.key(1), out=out)
        newer.update(contents(out))
        if stops:
            signal.raise_signal(signal.SIGTERM)

    options = {"out": out, "checkpoint_every": 400, "callback": once_at(800, start_another)}
    if stops:
        with pytest.raises(SystemExit):
            fit(**options)
        assert rl.load(tmp_path / kept_in).steps == 800
    else:
        fit(**options)
    assert contents(out) == newer
    assert_same_run(fit(out=tmp_path / kept_in), whole)
    logged = [float(row["steps"]) for row in rows_of(tmp_path / kept_in / "metrics.csv")]
    assert logged == whole.metrics["steps"].tolist()


@pytest.mark.parametrize("lost", ["", "checkpoints"])
def test_a_sweep_saves_its_finished_runs_again_if_they_are_deleted(tmp_path, lost):
    out, grid = tmp_path / "out", {"steps": [800, STEPS]}
    runs = sweep(grid, seeds=6, out=out, callback=once_at(1200, lambda: shutil.rmtree(out / lost)))
    assert_same_sweep(rl.load(out if lost else tmp_path / "out-recovered"), runs)


def test_a_run_stays_in_a_folder_that_has_only_lost_its_lock(whole, tmp_path):
    fit(out=tmp_path / "a", callback=once_at(400, (tmp_path / "a/.lock").unlink))
    assert [path.name for path in tmp_path.iterdir()] == ["a"]
    assert_same_run(rl.load(tmp_path / "a"), whole)


def test_a_resume_deletes_only_what_purerl_wrote(whole, tmp_path):
    stopped(tmp_path)
    (events,) = tmp_path.glob("tensorboard/*")
    mine = [
        f"tensorboard/mine/{events.name}",
        "tensorboard/events.out.tfevents.1.mine",
        "x.partial.d/notes",
        "checkpoints/best.partial/notes",
        "checkpoints/000002/notes",
        "checkpoints/100000/notes",
        "policy/notes",
        "checkpoints/000001/notes",
    ]
    for name in mine:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    assert_same_run(fit(out=tmp_path), whole)
    assert [(tmp_path / x.replace("000001", "000001.kept")).read_text() for x in mine] == mine
    assert len(list(tmp_path.glob("tensorboard/*.purerl"))) == 1


@pytest.mark.parametrize("error", [ZeroDivisionError, SystemExit, KeyboardInterrupt])
def test_an_error_in_a_callback_is_raised_once_the_run_is_saved(whole, tmp_path, error):
    def fail():
        raise error("mine")

    with pytest.raises(error, match="mine"):
        fit(out=tmp_path, callback=once_at(800, fail))
    assert rl.load(tmp_path).steps == 800
    assert_same_run(fit(out=tmp_path), whole)


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGUSR1])
def test_other_signals_that_end_a_process_save_first_unless_they_are_ignored(tmp_path, number):
    def check_and_send():
        assert signal.getsignal(number) != signal.SIG_DFL
        signal.raise_signal(number)

    before = signal.signal(number, signal.SIG_DFL)
    try:
        with pytest.raises(SystemExit, match=str(128 + number)):
            fit(out=tmp_path, callback=once_at(400, check_and_send))
        assert rl.load(tmp_path).steps == 400
        signal.signal(number, signal.SIG_IGN)
        assert fit(out=tmp_path, callback=signal_at(800, number)).steps == STEPS
    finally:
        signal.signal(number, before)


def test_a_change_of_working_folder_is_harmless(whole, tmp_path, monkeypatch):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path)
    fit(out="runs/a", callback=once_at(400, lambda: os.chdir(elsewhere)))
    assert_same_run(rl.load(tmp_path / "runs/a"), whole)
    assert list(elsewhere.iterdir()) == []


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("policy.jax", lambda run, path: rl.export(run.policy, path)),
        ("plot.png", lambda run, path: run.plot(path)),
        ("a.gif", lambda run, path: rl.render(KEY, run.policy, ENV, path, max_steps=30)),
    ],
)
def test_a_full_disk_leaves_the_good_file(whole, tmp_path, name, write):
    (tmp_path / f"{name}.partial").write_text("mine")
    write(whole, tmp_path / name)
    good, before = contents(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    assert len(good) == 2
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, before[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            write(whole, tmp_path / name)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert contents(tmp_path) == good


@pytest.mark.filterwarnings("ignore:.*flock")
@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK])
def test_without_locks_the_message_names_the_marker_that_a_killed_job_left(
    whole, tmp_path, monkeypatch, number
):
    def no_locks(*args):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(fcntl, "flock", no_locks)
    marker = stopped(tmp_path) / ".lock"
    marker.write_text("4321\nanother-host\n")
    with pytest.raises(rl.UsageError, match=f"delete {marker}"):
        fit(out=tmp_path)
    marker.unlink()
    assert_same(fit(out=tmp_path).params, whole.params)
