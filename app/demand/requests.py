"""Collects requests for the poller, in memory only, since a restart polls everything."""

from dataclasses import dataclass, field

from cachetools import TTLCache

from app.clock import Clock, Signal
from app.demand.mirror import Batch
from app.model.job import Feed, Job, Run, Status
from app.model.merge import Recheck

STEPS_INTERVAL = 20.0


@dataclass(slots=True)
class PollRequests:
    polls: set[int] = field(default_factory=set)  # These are the ids of the repos to poll.
    # Each entry is the repo id and, if known, the run id of a job that our runner finished.
    finished: set[tuple[int, int | None]] = field(default_factory=set)
    changed_repos: set[int] = field(default_factory=set)  # The jobs of these repos have changed.
    # This maps each job to read by id to its repo's id.
    jobs: dict[int, int] = field(default_factory=dict)
    # This maps each run to read by id to its repo's id.
    runs: dict[int, int] = field(default_factory=dict)
    runless: set[int] = field(default_factory=set)  # The runs of these queued jobs are unknown.
    # The repos of these installations are to be listed. None stands for every installation.
    directories: set[int | None] = field(default_factory=set)
    # These repos have news of a run from a fork.
    fork_policies: set[int] = field(default_factory=set)
    # These installations have jobs that failed without starting.
    annotations: set[int] = field(default_factory=set)


class RequestQueue:
    def __init__(self, clock: Clock) -> None:
        self.added = Signal()
        self._steps_asked = TTLCache[int, bool](1000, STEPS_INTERVAL, clock.monotonic)
        self._pending = PollRequests()

    def poll(self, repo_id: int) -> None:
        self._pending.polls.add(repo_id)
        self.added.send()

    def job_finished(self, repo_id: int, run_id: int | None = None) -> None:
        """Report that our runner finished a job, which may release a job that `needs` it."""
        self._pending.finished.add((repo_id, run_id))
        self.added.send()

    def job(self, job: Job) -> None:
        self._pending.jobs[job.id] = job.repo_id
        self.added.send()

    def steps(self, job: Job) -> None:
        """Ask for a running job's steps, of which no webhook tells, unless that was just done."""
        if job.id not in self._steps_asked:
            self._steps_asked[job.id] = True
            self.job(job)

    def run(self, run: Run) -> None:
        self._pending.runs[run.id] = run.repo_id
        self.added.send()

    def directory(self, installation_id: int | None = None) -> None:
        """Ask for a new list of installations, and of the repos of one installation or of all."""
        self._pending.directories.add(installation_id)
        self.added.send()

    def annotation(self, installation_id: int) -> None:
        self._pending.annotations.add(installation_id)
        self.added.send()

    def follow_up(self, batch: Batch) -> None:
        pending = self._pending
        for recheck, job in batch.rechecks:
            if recheck is Recheck.JOB:
                pending.jobs[job.id] = job.repo_id
            else:
                pending.runs[job.run_id] = job.repo_id
        for job, *_ in batch.records.values():
            if job.found_by is not Feed.HISTORY:
                pending.changed_repos.add(job.repo_id)
            if job.status is Status.QUEUED:
                if (run := batch.run(job.run_id)) is None:
                    pending.runless.add(job.id)
                elif run.from_fork:
                    pending.fork_policies.add(job.repo_id)
        forked = [run.repo_id for run in batch.runs.values() if run.from_fork]
        pending.fork_policies.update(forked)
        if batch.rechecks or batch.records or forked:
            self.added.send()

    def take(self) -> PollRequests:
        taken, self._pending = self._pending, PollRequests()
        return taken
