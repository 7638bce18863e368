"""Works out the size that each runner's job is guaranteed on its host."""

from collections import defaultdict
from collections.abc import Iterable

from app.model.runner import Runner, State
from app.model.size import JobSize
from app.model.spec import Lifecycle
from app.planner.limits.sizes import Sizer
from app.planner.snapshot import Snapshot


class RunnerSizes:
    """Remembers the size that each running job began with.

    A job that outgrows its size raises the size that is learned for later jobs. If the new size
    applied to the job itself, the job could never be found to be over its size.
    """

    def __init__(self) -> None:
        # This maps a runner's name to its job's id and size.
        self._of_jobs: dict[str, tuple[int, JobSize]] = {}

    @property
    def by_job(self) -> dict[int, JobSize]:
        return dict(self._of_jobs.values())

    def by_host(
        self, runners: Iterable[Runner], sizer: Sizer, earlier: Snapshot
    ) -> dict[str, dict[str, JobSize]]:
        """Return the size of each runner's job, by host and then by runner name.

        `earlier` is the previous plan's snapshot, in which a new job has not yet raised its own
        profile.
        """
        sizes: dict[str, dict[str, JobSize]] = defaultdict(dict)
        known, self._of_jobs = self._of_jobs, {}
        for runner in runners:
            if runner.kind is Lifecycle.ADOPTED or not sizer.has_heard_from(runner.host):
                continue
            job, kept = sizer.job_of(runner), known.get(runner.name)
            job_id = job.id if job else runner.job_id if runner.state is State.BUSY else None
            if kept and kept[0] == job_id:
                size = kept[1]
                self._of_jobs[runner.name] = kept
            elif job:
                size = sizer.size(earlier.profile_of(job), runner.pool, runner.host)
                self._of_jobs[runner.name] = job.id, size
            else:
                size = sizer.largest_for(runner)
            sizes[runner.host][runner.name] = size
        return sizes
