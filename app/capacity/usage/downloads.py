"""Records what each job took from its host's download cache.

A host counts downloads for a runner's latest job, and begins anew when it sees the next job. GitHub
can name that next job earlier or later, so the runner's `job_id` alone does not say whose they are.
"""

from dataclasses import dataclass

from app.model.downloads import Downloaded
from app.model.runner import Runner
from app.model.spec import Lifecycle
from app.store.usage import UsageStore


@dataclass
class _Count:
    """What a host has counted since it last saw a runner take a job."""

    jobs_seen: int
    earlier_job_id: int | None = None
    job_id: int | None = None  # This is the first job that GitHub names, other than the earlier.
    downloaded: Downloaded | None = None


class DownloadRecorder:
    def __init__(self, store: UsageStore) -> None:
        self._store = store
        self._counts: dict[str, _Count] = {}  # The keys are runner keys.
        self._unsaved: dict[int, Downloaded] = {}  # The keys are job ids.

    async def of(self, job_id: int) -> Downloaded | None:
        return self._unsaved.get(job_id) or await self._store.downloads(job_id)

    def see(self, runner: Runner, downloaded: Downloaded | None) -> None:
        jobs_seen = 1 if runner.kind is Lifecycle.EPHEMERAL else runner.jobs_seen
        count = self._counts.setdefault(runner.key, _Count(jobs_seen))
        if count.jobs_seen != jobs_seen:
            earlier = count.job_id or count.earlier_job_id
            count = self._counts[runner.key] = _Count(jobs_seen, earlier)
        before = count.job_id, count.downloaded
        if jobs_seen and count.job_id is None and runner.job_id != count.earlier_job_id:
            count.job_id = runner.job_id
        count.downloaded = downloaded or count.downloaded
        if count.job_id and count.downloaded and (count.job_id, count.downloaded) != before:
            self._unsaved[count.job_id] = count.downloaded

    def forget(self, runner: Runner) -> None:
        del self._counts[runner.key]

    async def save(self) -> None:
        if saving := dict(self._unsaved):
            await self._store.put_downloads(saving)
        self._unsaved = {id: new for id, new in self._unsaved.items() if saving.get(id) is not new}
