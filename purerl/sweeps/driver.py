"""The host's loop: waves of runs, advanced in chunks, with logs and checkpoints between them."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from purerl._speed import in_whole_blocks
from purerl.base.pytrees import size_in_bytes
from purerl.envs.hosted import is_hosted
from purerl.errors import UsageError
from purerl.jobs.descriptions import title
from purerl.jobs.job import Job
from purerl.jobs.records import Record, row, stack, under, without_replay
from purerl.reports.loggers import Logs
from purerl.reports.progress import Bar
from purerl.reports.sweep import Sweep
from purerl.storage.folder import RunFolder
from purerl.sweeps.groups import Group
from purerl.sweeps.hosted_groups import HostedGroup
from purerl.sweeps.hosted_wave import hosted_wave
from purerl.sweeps.hosts import Hosts
from purerl.sweeps.interrupts import Signals, stop
from purerl.sweeps.layout import choose_devices
from purerl.sweeps.results import as_asked, sweep_of
from purerl.sweeps.wave import Wave
from purerl.training import memory

_CHUNK_SECONDS = 0.4
_CHECKPOINT_SECONDS = 60.0
_MAX_SHARE_SPENT_SAVING = 0.02
_WATCHER_FAILED = 1_000  # stops the training as a signal does, and is above all their numbers


def execute(job: Job) -> Sweep:
    """Train what the job's folder does not hold yet."""
    with contextlib.ExitStack() as stack:
        driver = _Driver(job, stack)
        received = driver.run()
    runs = sweep_of(job, driver.records)
    runs.folder = None if driver.folder is None else driver.folder.location
    if received is None:
        return runs
    taken = sum(driver.steps_of(run) for run in driver.records)
    message = f"stopped after {taken:,} of {driver.total_steps:,} steps"
    if runs.folder is not None:
        same = "the same call" if runs.folder == job.options.out else "a call with that `out`"
        message += f"; saved in {runs.folder}, and {same} resumes"
    if driver.failure is not None:
        driver.failure.add_note(f"Training {message}.")
        raise driver.failure
    if received == _WATCHER_FAILED:
        raise UsageError(f"a callback has failed in process 0; training {message}")
    stop(received, message, as_asked(job, runs))
    return runs


def _wave(group: Group, *args: Any) -> contextlib.AbstractContextManager[Wave]:
    if isinstance(group, HostedGroup):
        return hosted_wave(group, *args)
    return contextlib.nullcontext(Wave(group, *args))


class _Driver:
    def __init__(self, job: Job, stack: contextlib.ExitStack) -> None:
        self.job, self.options, self.stack = job, job.options, stack
        self.devices = choose_devices(self.options.devices, lone_run=job.seeds is None)
        self.hosts = Hosts(self.devices)
        self.logs = Logs(job, self.options.callback if self.hosts.leads else ())
        self.total_steps = sum(point.budget.steps for point in job.points) * job.runs_per_point
        self.records: dict[int, Record] = {}
        self.failure: BaseException | None = None  # of a callback, the bar or an environment
        self.folder = None
        if self.options.out is not None:
            self.folder = stack.enter_context(RunFolder(job, self.devices))

    def steps_of(self, run: int) -> int:
        return self.job.timeline_of(run).steps(int(self.records[run]["iterations"]))

    def run(self) -> int | None:
        """Returns the signal that stopped the training, if one did."""
        folder, hosts, widths = self.folder, self.hosts, {}
        if folder is not None:
            hosts.on_leader(folder.check_and_lock)
            finished = folder.read()
            self.records, widths = folder.records, folder.widths
            if finished:
                return None
        # The runs that a sweep has gained are laid out as a sweep of their own.
        earlier = set() if folder is None else folder.finished_before_growth()
        parts = ([run for run in runs if run not in earlier] for runs in self.job.groups())
        groups = [self._group(runs) for runs in parts if runs]
        all_states = sum(size_in_bytes(group.state) * len(group.runs) for group in groups)
        room = self.options.max_memory_bytes or memory.free_on_host()
        self.keeps_replay = self.job.seeds is None or all_states < room * memory.SHARE_FOR_RESULTS
        has_replay = any(jax.tree.leaves(group.state.experience) for group in groups)
        if self.job.selection and has_replay and not self.keeps_replay:
            raise UsageError(
                "a search keeps every run's replay buffer, and these do not fit in memory; "
                "lower buffer_size, or the number of runs"
            )

        spent = sum(
            self.job.point_of(run).budget.steps if record["finished"] else self.steps_of(run)
            for run, record in self.records.items()
        )
        shown = self.options.progress if hosts.leads else False
        self.bar = Bar(title(self.job.points), self.total_steps, spent, shown)
        self.stack.callback(self.bar.close)
        groups = [group for group in groups if not all(map(self._has_finished, group.runs))]
        for group in groups:
            group.compile(min((widths[x] for x in group.runs if x in widths), default=0))
        if folder is not None:
            names = {name for group in groups for name in group.carry["log"].names}
            names.update(*(under("metrics/", record) for record in self.records.values()))
            hosts.on_leader(lambda: setattr(self.logs, "folder_id", folder.open(sorted(names))))
        self.stack.callback(self.logs.close)

        self.signals = self.stack.enter_context(Signals())
        for stop_number in range(len(self.options.stops) or 1):
            if received := self._train_up_to(stop_number, groups):
                return received
        if folder is not None:
            hosts.on_leader(folder.finish)
        return self._agreed_signal()

    def _group(self, runs: list[int]) -> Group:
        kind = HostedGroup if is_hosted(self.job.point_of(runs[0]).env) else Group
        return kind(self.job, runs, self.devices)

    def _has_finished(self, run: int) -> bool:
        return run in self.records and bool(self.records[run]["finished"])

    def _has_reached(self, run: int, stop: int) -> bool:
        """With its evaluation there, which an error on the host can have cut short."""
        if run not in self.records or not self.job.selection:
            return False
        number = np.searchsorted(self.job.timeline_of(run).evaluations, stop)
        return not np.isnan(self.records[run]["evaluations/eval_unfinished"][number])

    def _train_up_to(self, stop_number: int, groups: Sequence[Group]) -> int | None:
        """Without a search, the only stop is the end of the budget."""
        job, selection = self.job, self.job.selection
        points = selection.points(job, self.records, stop_number) if selection else job.points
        for group in groups:
            group.points, timeline = points, job.timeline_of(group.runs[0])
            until = timeline.evaluations[stop_number] if selection else timeline.budget.iterations
            for runs in self._waves(group, until):
                with _wave(group, runs, self.records) as wave:
                    if received := self._train(wave, until):
                        return received
        if selection and stop_number + 1 < len(self.options.stops):
            changed = selection.changes(job, self.records, stop_number)
            for group in groups:
                if runs := [run for run in group.runs if run in changed]:
                    self._keep(runs, stack([changed[run] for run in runs]), group)
            for run in filter(self._has_finished, changed):
                self.bar.skip(job.point_of(run).budget.steps - self.steps_of(run))
                self._watch(self.logs.end, run)
        return None

    def _waves(self, group: Group, until: int) -> Iterator[list[int]]:
        """Unfinished runs, by the iteration that they stand at, the furthest first."""
        waiting: dict[int, list[int]] = {}
        for run in group.runs:
            record = self.records.get(run, {"iterations": 0, "finished": False})
            if not record["finished"] and not self._has_reached(run, until):
                waiting.setdefault(int(record["iterations"]), []).append(run)
        for _, runs in sorted(waiting.items(), reverse=True):
            for first in range(0, len(runs), group.layout.lanes):
                yield runs[first : first + group.layout.lanes]

    def _train(self, wave: Wave, until: int) -> int | None:
        timeline, period = wave.timeline, self.options.checkpoint_every
        self.bar.compiled()
        chunk, save_at = 1, time.monotonic() + _CHECKPOINT_SECONDS
        while wave.live:
            before = wave.done
            checkpoint = timeline.next_multiple(period, before) if period else 2**31
            evaluations = timeline.evaluations[timeline.evaluations > before][:1]
            count = int(min(until, checkpoint, *evaluations)) - before
            started = time.monotonic()
            wave.advance(min(chunk, count))
            count = wave.done - before
            rate = count / max(time.monotonic() - started, 1e-6)
            wave.evaluate_if_due()
            if self.folder is not None:
                self.hosts.on_leader(partial(self.folder.log, wave.reports(), before))
            self._watch(self.logs.write, wave.reports(), before)
            steps = timeline.steps(count) * len(wave.live)
            self._watch(self.bar.advance, steps, wave.latest_return())
            self.failure = self.failure or wave.failure

            if finished := wave.finished():
                self._save(wave, finished)
                left = timeline.budget.iterations - wave.done
                self.bar.skip(timeline.steps(left) * len(finished))
                for run in finished:
                    del wave.live[run]
                    self._watch(self.logs.end, run)
            # Chunks grow by steps, since a warm-up's speed says little about what follows it.
            wanted = in_whole_blocks(max(1, min(int(rate * _CHUNK_SECONDS), 8 * chunk, 2**30)))
            saved = not (self.folder and self.folder.lacks_live_runs)
            chunk, early, saved = self.hosts.least(wanted, time.monotonic() < save_at, saved)  # type: ignore[assignment]
            received = self._agreed_signal()
            due = wave.done == checkpoint if period else not early and self.folder is not None
            if wave.live and (due or received or not saved or wave.done == until):
                started = time.monotonic()
                self._save(wave, list(wave.live))
                pause = (time.monotonic() - started) / _MAX_SHARE_SPENT_SAVING
                save_at = time.monotonic() + max(_CHECKPOINT_SECONDS, pause)
            if wave.live and (received or wave.done == until):
                return received
        return self._agreed_signal() if self._unfinished() else None

    def _watch(self, watcher: Callable[..., None], *args: Any) -> None:
        """An error in a watcher waits, as a signal does, until the run has been saved."""
        try:
            if self.failure is None:
                watcher(*args)
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt) and self.signals.received:
                raise  # a second Ctrl-C does not wait
            self.failure = error

    def _unfinished(self) -> bool:
        return sum(bool(x["finished"]) for x in self.records.values()) < self.job.run_count

    def _agreed_signal(self) -> int | None:
        """A signal that any process has received, or `_WATCHER_FAILED`."""
        own = (self.signals.received or 0) if self.failure is None else _WATCHER_FAILED
        return -self.hosts.least(-own)[0] or None

    def _save(self, wave: Wave, runs: list[int]) -> None:
        for run in runs:
            self.records.pop(run, None)  # before the new copy is made
        self._keep(runs, wave.snapshot(runs), wave.group)

    def _keep(self, runs: list[int], stacked: Record, group: Group) -> None:
        if (folder := self.folder) is not None:
            self.hosts.on_leader(lambda: folder.save(runs, stacked, group.layout.width))
        kept = stacked if self.keeps_replay else without_replay(stacked)
        self.records.update({run: row(kept, i) for i, run in enumerate(runs)})
