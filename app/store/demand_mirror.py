"""Open work in memory, and the batch of changes that joins it only once it is committed."""

from collections import defaultdict
from dataclasses import dataclass, field, replace

from cachetools import FIFOCache

from app.model.job import Feed, Job, Run, Status, Step
from app.model.merge import (
    PRESUMED,
    Doubt,
    Observation,
    doubt_after,
    has_ended,
    merge_job,
    merge_run,
)
from app.store.demand_rows import LONG_AGO, Record


@dataclass(slots=True)
class Errands:
    """What the poller is asked to read. A restart may forget these: it polls everything."""

    polls: set[int] = field(default_factory=set)  # repo ids
    stirred: set[int] = field(default_factory=set)  # ids of repos whose work changed
    jobs: dict[int, int] = field(default_factory=dict)  # in doubt, with their repo's id
    runs: dict[int, int] = field(default_factory=dict)  # likewise
    runless: set[int] = field(default_factory=set)  # ids of queued jobs whose run is unknown
    rosters: set[int | None] = field(default_factory=set)  # installation ids; None for all


class Mirror:
    def __init__(self) -> None:
        self.records: dict[int, Record] = {}
        self.jobs: dict[int, Job] = {}
        self.runs: dict[int, Run] = {}
        self.by_repo: dict[int, dict[int, set[int]]] = {}  # job ids, by repo id and run id
        # A run is often announced before its first job, and a job's news can outlast its run.
        self.recent_runs = FIFOCache[int, tuple[Run, float]](10_000)
        self.finished = FIFOCache[int, bool](20_000)  # spares a look-up per job and poll
        self.by_runner = FIFOCache[str, Job](5_000)

    def run(self, run_id: int) -> tuple[Run | None, float]:
        """The run, and when it last changed."""
        return self.recent_runs.get(run_id) or (self.runs.get(run_id), LONG_AGO)

    def job_ids(self, repo_id: int, run_id: int) -> set[int]:
        return self.by_repo.get(repo_id, {}).get(run_id, set())

    def put(self, record: Record) -> None:
        job = record.job
        self._remove(job.id)
        if job.status is not Status.COMPLETED:
            self.records[job.id], self.jobs[job.id] = record, job
            self.by_repo.setdefault(job.repo_id, {}).setdefault(job.run_id, set()).add(job.id)
        elif job.conclusion not in PRESUMED:
            self.finished[job.id] = True
        if job.runner_name:
            self._note_runner(job.runner_name, job)

    def _remove(self, job_id: int) -> None:
        if job := self.jobs.pop(job_id, None):
            del self.records[job_id]
            runs = self.by_repo[job.repo_id]
            runs[job.run_id].remove(job_id)
            if not runs[job.run_id]:
                del runs[job.run_id]
            if not runs:
                del self.by_repo[job.repo_id]

    def _note_runner(self, name: str, job: Job) -> None:
        last = self.by_runner.get(name)
        if last is None or last.id == job.id or _began(job) >= _began(last):
            self.by_runner[name] = job


class Batch:
    def __init__(self, mirror: Mirror, finished: dict[int, Record], now: float, tick: float):
        self._mirror = mirror
        self._finished = finished  # the rows of those jobs in the batch that are not open
        self._now = now
        self._tick = tick
        self._runs: dict[int, Run] = {}
        self._job_ids: defaultdict[int, set[int]] = defaultdict(set)  # of `records`, by run id
        self.records: dict[int, Record] = {}
        self.started: list[Job] = []
        self.doubts: list[tuple[Doubt, Job]] = []

    def add(self, observation: Observation) -> None:
        for run in observation.runs:
            self._add_run(run, observation)
        for job in observation.jobs:
            if job.id not in self._mirror.finished:
                self._add_job(job, observation)
        for run in observation.runs:
            for job in self._open_jobs(run.repo_id, run.id):
                if has_ended(run, job):
                    self._add_job(job, observation)

    def run_changes(self) -> tuple[list[Run], list[int]]:
        """The runs to save, and the ids of those that no longer have an open job."""
        saved, closed = [], []
        for run_id in self._runs.keys() | self._job_ids.keys():
            run, _ = self._run(run_id)
            if run and self._has_open_job(run):
                if run != self._mirror.runs.get(run_id):
                    saved.append(run)
            elif run_id in self._mirror.runs:
                closed.append(run_id)
        return saved, closed

    def publish(self, saved: list[Run], closed: list[int]) -> None:
        for record in self.records.values():
            self._mirror.put(record)
        for run in self._runs.values():
            self._mirror.recent_runs[run.id] = (run, self._tick)
        self._mirror.runs.update((run.id, run) for run in saved)
        for run_id in closed:
            del self._mirror.runs[run_id]

    def _run(self, run_id: int) -> tuple[Run | None, float]:
        return (
            (self._runs[run_id], self._tick) if run_id in self._runs else self._mirror.run(run_id)
        )

    def _record(self, job_id: int) -> Record | None:
        return (
            self.records.get(job_id)
            or self._mirror.records.get(job_id)
            or self._finished.get(job_id)
        )

    def _open_jobs(self, repo_id: int, run_id: int) -> list[Job]:
        ids = self._mirror.job_ids(repo_id, run_id).union(self._job_ids.get(run_id, ()))
        records = filter(None, map(self._record, ids))
        return [record.job for record in records if record.job.status is not Status.COMPLETED]

    def _has_open_job(self, run: Run) -> bool:
        changed = self._job_ids.get(run.id, set())
        still_open = (self.records[id].job.status is not Status.COMPLETED for id in changed)
        return any(still_open) or not self._mirror.job_ids(run.repo_id, run.id) <= changed

    def _add_run(self, seen: Run, observation: Observation) -> None:
        stored, changed_at = self._run(seen.id)
        if seen != stored:
            run = merge_run(stored, seen, observation.read_at - changed_at, observation.proven)
            if run != stored:
                self._runs[run.id] = run

    def _add_job(self, seen: Job, observation: Observation) -> None:
        record = self._record(seen.id)
        stored, timeline, changed_at = record or (None, (), LONG_AGO)
        if stored is None and seen.found_by is not observation.feed:
            seen = replace(seen, found_by=observation.feed)
        lead = observation.read_at - changed_at
        run, _ = self._run(seen.run_id)
        job = merge_job(stored, seen, run, lead, observation.proven, self._now)
        if doubt := doubt_after(stored, seen, job, lead, observation.proven):
            self.doubts.append((doubt, job))
        if job == stored:
            return
        was_running = any(step.status is Status.IN_PROGRESS for step in timeline)
        if job.started_at and not was_running and observation.feed is not Feed.HISTORY:
            self.started.append(job)
        if stored is None or job.status is not stored.status:
            timeline = (*timeline, Step(job.status, self._now, observation.feed))
        self.records[job.id] = Record(job, timeline, self._tick)
        self._job_ids[job.run_id].add(job.id)


def _began(job: Job) -> float:
    return job.started_at or job.queued_at
