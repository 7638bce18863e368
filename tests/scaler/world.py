"""A host and a GitHub small enough to know the truth of, around the real reconciler.

The host's listing and the job rows lag, steps fail with or without taking effect, and the daemon
crashes back to what it had stored.
"""

import itertools
from dataclasses import dataclass, replace
from types import SimpleNamespace

import pytest

from app.github.payloads import Registered
from app.model.directory import Target
from app.model.instance import Instance, Phase, RunnerLogs
from app.model.job import Job, Status
from app.model.reason import because
from app.model.runner import Runner, State, Step, Wanted
from app.model.spec import Lifecycle, RunnerSpec
from app.planner.retirement import next_to_renew
from app.scaler.runners.decide import DISPATCH_DELAY, reconcile
from app.scaler.runners.found import recovered
from app.scaler.runners.observe import RunnerListing, RunnerObservation
from app.scaler.runners.outcomes import Outcome, after_step
from app.scaler.runners.steps import ON_GITHUB, ON_HOST, Steps

TARGET = Target("repo", 1)
WHY = because("asked-for")
FAILED = Outcome(because("error", error="It failed."))


@dataclass
class Truth:
    made_from: RunnerSpec
    started_with: RunnerSpec | None = None
    instance: Instance | None = None
    registered: bool = False
    labelled: bool = True
    online: bool = False
    job: int | None = None  # that GitHub has given it, and has not completed
    arriving_at: float | None = None  # when its host will show that job
    hung: bool = False
    starts_late: bool = False  # it looks ended, but its host may yet act on a dead daemon's call

    @property
    def runs(self):
        return self.instance is not None and self.instance.phase is not Phase.EXITED

    def show(self, **changes):
        self.instance = replace(self.instance, **changes)


class World:
    def __init__(self, kind):
        self.now, self.seen_since, self.jobs_read_at = 1e6, 0.0, 0.0
        self.desired = RunnerSpec(kind, TARGET, ("build",))
        self.in_settings, self.drained = True, False
        self.truth, self.rows, self.stored = {}, {}, {}
        self.listed, self.stale, self.job_rows, self.finished, self.news = {}, set(), {}, {}, {}
        self.launching, self.credentials, self.under_way = set(), set(), {}
        self.steps_taken = set()
        self._ids = itertools.count(1)

    # The daemon

    def launch(self):
        name = f"r{next(self._ids)}"
        self.truth[name] = Truth(self.desired)
        now = self.now
        self.rows[name] = Runner(name, "pool", "host", self.desired, State.REGISTERING, now, now)
        self.launching.add(name)
        return name

    def want(self, name, wanted):
        if name in self.rows and (wanted is Wanted.KILLED or not self.rows[name].leaving):
            self.rows[name] = self.rows[name].wanting(wanted, self.now, WHY)
            self.stored = dict(self.rows)

    def look(self):
        self.listed = {name: t.instance for name, t in self.truth.items() if t.instance}
        self.stale = {name for name, (step, *_) in self.under_way.items() if step in ON_HOST}
        self.seen_since = min(self.seen_since, self.now)

    def read_jobs(self):
        self.job_rows = {n: _job(t.job, n, self.now) for n, t in self.truth.items() if t.job}
        self.jobs_read_at = self.now

    def read_registrations(self):
        for name, row in self.rows.items():
            truth = self.truth[name]
            labels = [{"name": label} for label in truth.made_from.labels if truth.labelled]
            status = "online" if truth.online else "offline"
            found = Registered(id=1, name=name, status=status, busy=False, labels=labels)
            if truth.registered or row.state not in (State.REGISTERING, State.GONE):
                self.news[name] = RunnerListing(TARGET, found if truth.registered else None)

    def reconcile(self):
        for name in sorted(self.listed.keys() - self.rows.keys() - self.stale):
            self.rows[name] = recovered(self.listed[name], "pool", "host", self.now)
        turns = next_to_renew(self.rows.values())
        for name, row in list(self.rows.items()):
            row, step = reconcile(row, self._observation(row, name in turns))
            if step is Step.REPLACE:
                row, step = replace(row, successor=self.launch()), None
            self.rows[name] = row
            if row.state is not State.REGISTERING:
                self.launching.discard(name)
            if step:
                self.under_way[name] = step, self.desired, None
                self.stale |= {name} if step in ON_HOST else set()
            if step in ON_GITHUB:
                self.stored = dict(self.rows)

    def _observation(self, row, is_next_to_renew):
        name = row.name
        return RunnerObservation(
            self.now,
            self.desired if self.in_settings else None,
            self.drained,
            self.listed.get(name),
            looked=self.seen_since <= self.now and name not in self.stale,
            host_seen_since=self.seen_since,
            listing=self.news.pop(name, None),
            job=self.job_rows.get(name),
            finished_job=self.finished.get(name),
            jobs_read_at=self.jobs_read_at,
            successor=self.rows.get(row.successor),
            may_launch=name in self.launching,
            registered=name in self.credentials,
            step_is_under_way=name in self.under_way,
            is_next_to_renew=is_next_to_renew,
        )

    def finish_step(self, name, takes_effect=True, reports_success=True):
        step, desired, not_before = self.under_way[name]
        if step is Step.FORGET:
            del self.rows[name], self.under_way[name]
            return
        if not_before and self.now < not_before:
            return
        outcome = self._take(step, name, desired) if takes_effect else FAILED
        if step is Step.UNLABEL and not not_before and takes_effect and reports_success:
            self.under_way[name] = step, desired, self.now + DISPATCH_DELAY
            return
        del self.under_way[name]
        self.stale |= {name} if step in ON_HOST else set()
        outcome = outcome if reports_success else FAILED
        self.rows[name] = after_step(self.rows[name], step, outcome, self.now)

    def crash(self):
        for name, (step, *_) in self.under_way.items():
            truth = self.truth[name]
            if step is Step.START and truth.made_from.kind is Lifecycle.EPHEMERAL:
                truth.instance, truth.starts_late = Instance(name, Phase.EXITED), True
        self.rows, self.seen_since = dict(self.stored), float("inf")
        self.launching, self.credentials, self.under_way = set(), set(), {}
        self.listed, self.news = {}, {}

    def jump(self, seconds):
        self.now, self.seen_since = self.now + seconds, self.seen_since + seconds
        self.rows = {name: row.shifted(seconds) for name, row in self.rows.items()}
        self.stored, self.jobs_read_at = dict(self.rows), 0.0
        for truth in self.truth.values():
            truth.arriving_at = truth.arriving_at and truth.arriving_at + seconds
        self.finished = {name: _job(job.id, name, self.now) for name, job in self.finished.items()}
        self.under_way = {n: (s, d, t and t + seconds) for n, (s, d, t) in self.under_way.items()}

    # What a step does to the world

    def _take(self, step, name, desired):
        truth = self.truth[name]
        self.steps_taken.add(step)
        match step:
            case Step.REGISTER:
                self.credentials.add(name)
                truth.registered = truth.made_from.kind is Lifecycle.EPHEMERAL
                return Outcome(github_id=1 if truth.registered else None)
            case Step.START | Step.RESTART:
                return self._start(step, name, desired)
            case Step.UNLABEL | Step.RELABEL:
                truth.labelled = step is Step.RELABEL
            case Step.CONFIRM:
                return Outcome(skipped=truth.job is not None)
            case Step.DEREGISTER:  # even in mid-job, as GitHub has been seen to
                truth.registered = False
            case Step.HALT | Step.REMOVE:
                return self._stop(step, name)
        return Outcome()

    def _start(self, step, name, desired):
        truth = self.truth[name]
        if truth.runs:
            return FAILED
        spec = truth.made_from if step is Step.START else desired
        assert spec.replace_hash == truth.made_from.replace_hash, "started under other trust"
        truth.registered |= step is Step.START and spec.kind is Lifecycle.PERSISTENT
        folder = name if spec.kind is Lifecycle.PERSISTENT else None
        truth.started_with, truth.instance = spec, Instance(name, Phase.STARTING, folder=folder)
        return Outcome(spec=spec)

    def _stop(self, step, name):
        """The daemon's own step is taken, so that its last look before a stop is under test."""
        backend = _Backend(self)
        monitor = SimpleNamespace(backend=lambda: _ready(backend))
        hosts = SimpleNamespace(monitor_of=lambda _: monitor)
        jobs = SimpleNamespace(
            running_on=lambda n: [self.job_rows[n]] if n in self.job_rows else []
        )
        steps = Steps(None, hosts, SimpleNamespace(work=jobs), lambda *_: _ready(None), None)
        with pytest.raises(StopIteration) as ended:  # Nothing in this world makes it wait.
            steps.take(step, self.rows[name], None, None).send(None)
        return ended.value.value

    # What happens by itself

    def wait(self, seconds):
        self.now += seconds
        for truth in self.truth.values():
            if truth.arriving_at and self.now >= truth.arriving_at:
                jobs = truth.instance.jobs + (truth.made_from.kind is Lifecycle.PERSISTENT)
                truth.show(phase=Phase.WORKING, took_job=True, jobs=jobs)
                truth.arriving_at = None

    def listen(self, name):
        truth = self.truth[name]
        if truth.starts_late and truth.instance:
            truth.started_with, truth.starts_late = truth.made_from, False
            truth.show(phase=Phase.STARTING)
        if truth.runs and truth.instance.phase is Phase.STARTING:
            truth.show(phase=Phase.LISTENING, listened=True)
            truth.online = True

    def give_job(self, name):
        truth = self.truth[name]
        idle = truth.runs and truth.instance.phase is Phase.LISTENING and not truth.job
        if idle and truth.registered and truth.online and truth.labelled:
            truth.job, truth.arriving_at = next(self._ids), self.now + 1

    def end_job(self, name, hangs=False):
        truth = self.truth[name]
        if truth.job and not truth.arriving_at:
            self.finished[name], truth.job = _job(truth.job, name, self.now), None
            ephemeral = truth.made_from.kind is Lifecycle.EPHEMERAL
            truth.registered &= not ephemeral
            if hangs:
                truth.hung = True
            elif ephemeral:
                self.exit(name, 0)
            else:
                truth.show(phase=Phase.LISTENING)

    def exit(self, name, code):
        truth = self.truth[name]
        if truth.runs:
            if (
                code == 0
                and truth.instance.took_job
                and truth.made_from.kind is Lifecycle.EPHEMERAL
            ):
                truth.registered = False
            truth.show(phase=Phase.EXITED, exit_code=code)
            truth.job, truth.arriving_at, truth.online, truth.hung = None, None, False, False

    def settle(self, seconds=1500, step=20):
        """Nothing goes wrong any more."""
        for _ in range(seconds // step):
            self.wait(step)
            for name in self.truth:
                self.listen(name)
                self.end_job(name)
            for read in (self.look, self.read_jobs, self.read_registrations, self.reconcile):
                read()
            for name in list(self.under_way):
                self.finish_step(name)


class _Backend:
    """The world's host, as the steps that stop a runner see it."""

    def __init__(self, world):
        self._world = world

    async def logs(self, name):
        return RunnerLogs()

    async def instances(self):
        return [truth.instance for truth in self._world.truth.values() if truth.instance]

    async def halt(self, name):
        truth, row = self._world.truth[name], self._world.rows[name]
        # While GitHub refuses to take its labels off, a job can slip in at the last instant.
        unavoidable = truth.arriving_at and Step.UNLABEL in row.failures
        assert not truth.job or row.wanted is Wanted.KILLED or unavoidable, "a job was killed"
        self._world.exit(name, 0)

    async def stop(self, name):
        await self.halt(name)
        self._world.truth[name].instance = None


async def _ready(value):
    return value


def _job(id, runner, now):
    return Job(id, 1, 1, "job", (), Status.IN_PROGRESS, now, started_at=now, runner_name=runner)
