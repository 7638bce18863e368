"""Mirrors the unfinished jobs and runs in memory. Changes are applied after their commit."""

from collections import OrderedDict, defaultdict
from dataclasses import replace
from typing import Any

from cachetools import FIFOCache

from app.model.job import Feed, Job, JobStep, Run, Status, StatusChange
from app.model.merge import (
    PRESUMED,
    Observation,
    Recheck,
    has_ended,
    merge_job,
    merge_run,
    progress_of,
    recheck_after,
)
from app.store.jobs import LONG_AGO, JobRecord

_FINISHED_KEPT = 20_000


class Mirror:
    def __init__(self) -> None:
        self.records: dict[int, JobRecord] = {}
        self.jobs: dict[int, Job] = {}
        self.runs: dict[int, Run] = {}
        # This holds job ids, by repo id and then by run id.
        self.by_repo: dict[int, dict[int, set[int]]] = {}
        # Runs are kept here with the time of their last change, even without an open job. A run is
        # often announced before its first job, and news of a job can come after its run has ended.
        self.recent_runs = FIFOCache[int, tuple[Run, float]](10_000)
        # Remembering the latest finished jobs spares a database read for each job of each poll. The
        # value is None if GitHub reported the job's end, since nothing can change such a job.
        self.finished = OrderedDict[int, JobRecord | None]()
        self.stored_up_to = 0  # Every known job with a higher id than this is in memory.
        # This maps a runner's name to the ids of its jobs in progress.
        self.by_runner: dict[str, set[int]] = {}
        # This maps a runner's name to its last finished job.
        self.finished_on = FIFOCache[str, Job](5_000)
        # This maps the id of a job in progress to how far its stored steps have got.
        self.step_progress: dict[int, int] = {}

    def run(self, run_id: int) -> tuple[Run | None, float]:
        """Return the run if it is known, and the monotonic time of its last change."""
        return self.recent_runs.get(run_id) or (self.runs.get(run_id), LONG_AGO)

    def is_final(self, job_id: int) -> bool:
        return job_id in self.finished and self.finished[job_id] is None

    def may_be_stored(self, job_id: int) -> bool:
        """Return whether the job may have a row in the database that is not in memory."""
        in_memory = job_id in self.jobs or job_id in self.finished
        return job_id <= self.stored_up_to and not in_memory

    def job_ids(self, repo_id: int, run_id: int) -> set[int]:
        return self.by_repo.get(repo_id, {}).get(run_id, set())

    def put(self, record: JobRecord) -> None:
        job = record.job
        self._remove(job.id)
        if job.status is not Status.IN_PROGRESS:
            self.step_progress.pop(job.id, None)
        if job.status is not Status.COMPLETED:
            self.records[job.id], self.jobs[job.id] = record, job
            self.by_repo.setdefault(job.repo_id, {}).setdefault(job.run_id, set()).add(job.id)
            self.finished.pop(job.id, None)
        else:
            presumed = job.conclusion in PRESUMED
            self.finished[job.id] = JobRecord(job, record.timeline) if presumed else None
            if len(self.finished) > _FINISHED_KEPT:
                self.stored_up_to = max(self.stored_up_to, self.finished.popitem(last=False)[0])
        if job.runner_name and job.status is Status.IN_PROGRESS:
            self.by_runner.setdefault(job.runner_name, set()).add(job.id)
        elif job.runner_name and job.status is Status.COMPLETED:
            earlier = self.finished_on.get(job.runner_name, job)
            self.finished_on[job.runner_name] = max(job, earlier, key=began_at)

    def _remove(self, job_id: int) -> None:
        if job := self.jobs.pop(job_id, None):
            del self.records[job_id]
            _discard(self.by_runner, job.runner_name or "", job_id)
            _discard(self.by_repo[job.repo_id], job.run_id, job_id)
            if not self.by_repo[job.repo_id]:
                del self.by_repo[job.repo_id]


class Batch:
    def __init__(self, mirror: Mirror, finished: dict[int, JobRecord], now: float, tick: float):
        self._mirror = mirror
        # These rows were read for the batch's jobs that are not in memory.
        self._finished = finished
        self._now = now
        self._tick = tick
        self.runs: dict[int, Run] = {}
        # This indexes the job ids in `records` by run id.
        self._job_ids: defaultdict[int, set[int]] = defaultdict(set)
        self.records: dict[int, JobRecord] = {}
        self.steps: dict[int, tuple[JobStep, ...]] = {}  # The keys are job ids.
        self.observations: list[Observation] = []
        # A job is listed here once, when a feed first shows that a runner took it.
        self.started: list[Job] = []
        self.rechecks: list[tuple[Recheck, Job]] = []

    def add(self, observation: Observation) -> None:
        self.observations.append(observation)
        for run in observation.runs:
            self._add_run(run, observation)
        for job in observation.jobs:
            if not self._mirror.is_final(job.id):
                self._add_job(job, observation)
        for run in observation.runs:
            for job in self._open_jobs(run.repo_id, run.id):
                if has_ended(run, job):
                    self._add_job(job, observation)

    def run_changes(self) -> tuple[list[Run], list[int]]:
        """Return the runs to save, and the ids of the runs that no longer have an open job."""
        saved, closed = [], []
        for run_id in self.runs.keys() | self._job_ids.keys():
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
        for job_id in self.steps.keys() & self._mirror.jobs.keys():
            self._mirror.step_progress[job_id] = progress_of(self.steps[job_id])
        for run in self.runs.values():
            self._mirror.recent_runs[run.id] = (run, self._tick)
        self._mirror.runs.update((run.id, run) for run in saved)
        for run_id in closed:
            del self._mirror.runs[run_id]

    def run(self, run_id: int) -> Run | None:
        return self._run(run_id)[0]

    def _run(self, run_id: int) -> tuple[Run | None, float]:
        return (self.runs[run_id], self._tick) if run_id in self.runs else self._mirror.run(run_id)

    def _record(self, job_id: int) -> JobRecord | None:
        return (
            self.records.get(job_id)
            or self._mirror.records.get(job_id)
            or self._mirror.finished.get(job_id)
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
                self.runs[run.id] = run

    def _add_job(self, seen: Job, observation: Observation) -> None:
        record = self._record(seen.id)
        stored, timeline, changed_at = record or (None, (), LONG_AGO)
        if steps := seen.steps:
            seen = replace(seen, steps=())
        if stored is None and seen.found_by is not observation.feed:
            seen = replace(seen, found_by=observation.feed)
        lead = observation.read_at - changed_at
        run, _ = self._run(seen.run_id)
        job = merge_job(stored, seen, run, lead, observation.proven, self._now)
        if recheck := recheck_after(stored, seen, job, lead, observation.proven):
            self.rechecks.append((recheck, job))
        if steps and seen.status is job.status and self._are_newer(steps, job):
            self.steps[job.id] = steps
        if job == stored:
            return
        was_running = any(step.status is Status.IN_PROGRESS for step in timeline)
        if job.started_at and not was_running and observation.feed is not Feed.HISTORY:
            self.started.append(job)
        if stored is None or job.status is not stored.status:
            timeline = (*timeline, StatusChange(job.status, self._now, observation.feed))
        self.records[job.id] = JobRecord(job, timeline, self._tick)
        self._job_ids[job.run_id].add(job.id)

    def _are_newer(self, steps: tuple[JobStep, ...], job: Job) -> bool:
        if job.status is Status.COMPLETED:
            return True
        known = self._mirror.step_progress.get(job.id, 0)
        return progress_of(steps) > max(known, progress_of(self.steps.get(job.id, ())))


def _discard(index: dict[Any, set[int]], key: object, job_id: int) -> None:
    if key in index:
        index[key].discard(job_id)
        if not index[key]:
            del index[key]


def began_at(job: Job) -> float:
    return job.started_at or job.queued_at
