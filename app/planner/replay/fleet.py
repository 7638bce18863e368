"""The runners of a replay, and the jobs that they have taken."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from app.model.directory import Target
from app.model.job import Job
from app.model.runner import Runner, State
from app.planner.limits.machines import Machine
from app.planner.limits.sizes import Sizer
from app.planner.limits.usage import FleetUsage
from app.planner.snapshot import Snapshot
from app.settings import Settings


class SimulatedFleet:
    """The key of each mapping is a runner's key."""

    def __init__(
        self, start: Snapshot, settings: Settings, machines: Mapping[str, Machine]
    ) -> None:
        self.runners: dict[str, Runner] = {}
        self.idle: dict[str, Runner] = {}  # These can take a job. The longest idle is first.
        self.jobs: dict[str, Job] = {}
        self.activity = dict(start.activity)
        self.per_target: Counter[Target] = Counter()
        self._empty = replace(start, jobs=(), runners=(), activity=self.activity)
        self._settings, self._machines = settings, machines
        # This is kept up to date job by job, so that a plan's cost hardly grows with the fleet.
        self.usage_of_jobs = FleetUsage.of(self._empty, self._sizer(), machines)

    def add(self, runner: Runner) -> None:
        self.runners[runner.key] = runner
        self.per_target[runner.target] += 1

    def remove(self, runner: Runner) -> None:
        del self.runners[runner.key]
        self.idle.pop(runner.key, None)
        self.per_target[runner.target] -= 1

    def listen(self, key: str, now: float) -> None:
        if runner := self.runners.get(key):  # A runner can be retired before it listens.
            runner = self.runners[key] = replace(runner.entered(State.IDLE, now), job_id=None)
            if runner.can_take_a_job:
                self.idle[key] = runner

    def give(self, busy: Runner, job: Job) -> None:
        self.runners[busy.key], self.jobs[busy.key] = busy, job
        self.idle.pop(busy.key, None)
        self.usage_of_jobs = self.usage_of_jobs.sized_by(self._sizer(job)).plus(busy)

    def end_job(self, runner: Runner) -> Job | None:
        if job := self.jobs.pop(runner.key, None):
            self.usage_of_jobs = self.usage_of_jobs.sized_by(self._sizer(job)).minus(runner)
        self.activity.pop(runner.key, None)
        return job

    def _sizer(self, *jobs: Job) -> Sizer:
        return Sizer(replace(self._empty, jobs=jobs), self._settings, self._machines)
