"""Counts lost webhook deliveries, and jobs that GitHub fails without starting them.

A delivery counts as lost if polling finds a job that no webhook announces.
"""

from dataclasses import replace

from cachetools import FIFOCache

from app.clock import Clock
from app.demand.mirror import Batch
from app.demand.repos import WatchedRepos
from app.demand.requests import RequestQueue
from app.model.health import Health, UnstartedJobs
from app.model.job import Feed, Job
from app.model.merge import UNSTARTED

_RECENT = 3600.0  # A job that failed at most this long before the daemon started still counts.


class FeedHealth:
    def __init__(self, clock: Clock, repos: WatchedRepos, requests: RequestQueue) -> None:
        self.health = Health()
        # This maps the id of each job that no webhook announced to when the poller found it.
        self.unannounced = FIFOCache[int, float](1000)
        self._clock = clock
        self._repos = repos
        self._requests = requests
        self._opened_at = clock.now()
        # This maps an installation's id to when any of its jobs last started.
        self._last_start: dict[int, float] = {}

    def count_unannounced(self, batch: Batch) -> None:
        for job, timeline, _ in batch.records.values():
            is_new = len(timeline) == 1 and job.id not in self.unannounced
            if job.found_by is Feed.POLL and is_new and self._was_listening_for(job):
                self.unannounced[job.id] = self._clock.now()
                self.health.poll_only_jobs += 1
        webhooks = (each for each in batch.observations if each.feed is Feed.WEBHOOK)
        for job in (job for observation in webhooks for job in observation.jobs):
            announces = job.status in UNSTARTED or job.conclusion == "skipped"
            if announces and job.id in self.unannounced:  # The job's webhook was only slow.
                del self.unannounced[job.id]
                self.health.poll_only_jobs -= 1

    def count_unstarted(self, batch: Batch) -> None:
        """Count how many of each account's jobs in a row have failed without starting."""
        unstarted = self.health.unstarted
        for job, *_ in batch.records.values():
            if not (job.started_at or job.failed_unstarted):
                continue
            repo = self._repos.directory.repos.get(job.repo_id)
            if repo is None or (id := repo.installation_id) is None:
                continue
            last_start, row = self._last_start.get(id, self._opened_at - _RECENT), unstarted.get(id)
            if job.started_at:
                self._last_start[id] = max(last_start, job.started_at)
                if row and job.started_at > row.latest.queued_at:
                    del unstarted[id]
            elif job.queued_at >= last_start:
                unstarted[id] = _with_job(row, job)
                self._requests.annotation(id)

    def explain_unstarted(self, installation_id: int, annotation: str | None) -> None:
        if row := self.health.unstarted.get(installation_id):
            self.health.unstarted[installation_id] = replace(row, annotation=annotation)

    def _was_listening_for(self, job: Job) -> bool:
        """Return whether a webhook was due for the job. None is due in a repo's first poll."""
        coverage = self._repos.coverage.get(job.repo_id)
        return coverage is not None and coverage.read_at > 0 and job.queued_at >= self._opened_at


def _with_job(row: UnstartedJobs | None, job: Job) -> UnstartedJobs:
    if row is None:
        return UnstartedJobs(1, job.queued_at, job)
    latest = max(job, row.latest, key=lambda each: each.queued_at)
    return replace(row, count=row.count + 1, since=min(row.since, job.queued_at), latest=latest)
