"""How well the feeds do. A job that polling finds, and no webhook announces, is a lost delivery."""

from cachetools import FIFOCache

from app.clock import Clock
from app.demand.mirror import Batch
from app.demand.repos import WatchedRepos
from app.model.health import Health
from app.model.job import Feed, Job
from app.model.merge import UNSTARTED


class FeedHealth:
    def __init__(self, clock: Clock, repos: WatchedRepos) -> None:
        self.health = Health()
        self.unannounced = FIFOCache[int, float](1000)  # when the poller found each such job
        self._clock = clock
        self._repos = repos
        self._opened_at = clock.now()

    def count_unannounced(self, batch: Batch) -> None:
        for job, timeline, _ in batch.records.values():
            is_new = len(timeline) == 1 and job.id not in self.unannounced
            if job.found_by is Feed.POLL and is_new and self._was_listening_for(job):
                self.unannounced[job.id] = self._clock.now()
                self.health.poll_only_jobs += 1
        webhooks = (each for each in batch.observations if each.feed is Feed.WEBHOOK)
        for job in (job for observation in webhooks for job in observation.jobs):
            announces = job.status in UNSTARTED or job.conclusion == "skipped"
            if announces and job.id in self.unannounced:  # its webhook was only slow
                del self.unannounced[job.id]
                self.health.poll_only_jobs -= 1

    def _was_listening_for(self, job: Job) -> bool:
        """What a repo's first poll finds is no sign of a lost webhook."""
        coverage = self._repos.coverage.get(job.repo_id)
        return coverage is not None and coverage.read_at > 0 and job.queued_at >= self._opened_at
