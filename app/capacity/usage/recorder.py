"""Records what each job used, by matching a host's measurements of a runner to the runner's job.

The measurements and GitHub's news of the job arrive in any order. A short job's runner is often
gone before its job is known.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import product

from app.capacity.usage.downloads import DownloadRecorder
from app.capacity.usage.samples import SampleRecorder
from app.demand import Demand
from app.demand.mirror import Batch
from app.model.instance import Activity
from app.model.job import Job
from app.model.runner import Runner
from app.model.samples import UsageSample, is_later, sample_between, thinned
from app.model.size import JobSize
from app.model.spec import Lifecycle
from app.planner.snapshot import Snapshot
from app.store.database import Database
from app.store.usage import JobUsage, UsageStore


@dataclass
class _Watch:
    """What a runner has used since it last took a job."""

    runner: Runner
    activity: Activity
    # A host goes on showing the previous job's figures until it has measured the new job.
    of_the_last_job: Activity | None = None
    recorded: tuple[int, JobUsage] | None = None
    size: JobSize | None = None
    samples: list[UsageSample] = field(default_factory=list)  # These wait for the job's id.
    sampled: Activity | None = None  # The next sample begins at this reading.
    skew: float = 0.0  # GitHub's clock is this many seconds ahead of ours.

    def see(self, runner: Runner, activity: Activity | None, snapshot: Snapshot) -> None:
        self.runner, self.skew = runner, snapshot.clock_skew
        # Downloads begin anew at another moment than the other figures, and are recorded apart.
        activity = activity and replace(activity, downloads=None)
        if activity and activity != self.of_the_last_job and not self._is_of_the_next_job(activity):
            self.activity = activity
            if activity.measured_at is not None:
                self._sample(activity, snapshot.now + self.skew)

    def _sample(self, activity: Activity, at: float) -> None:
        if self.sampled is None or not is_later(self.sampled, activity):
            # The peak is forgotten, so that the first sample shows the peak of the job's beginning.
            self.sampled = replace(activity, peak_memory_bytes=0)
        elif sample := sample_between(self.sampled, activity, at):
            self.sampled, self.samples = activity, thinned([*self.samples, sample])

    def _is_of_the_next_job(self, activity: Activity) -> bool:
        """A host can start counting afresh before anything else shows that a new job began."""
        is_over = self.runner.job_ended_at is not None
        return is_over and (activity.cpu_s or 0) < (self.activity.cpu_s or 0)

    @property
    def usage(self) -> JobUsage:
        runner, used = self.runner, self.activity
        figures = (used.cpu_s, used.peak_memory_bytes, used.out_of_memory, used.refusal)
        cpus, memory = self.size[:2] if self.size else (0, 0)
        size = cpus or None, memory or None
        launched_at = None if runner.kind is Lifecycle.ADOPTED else runner.created_at + self.skew
        return JobUsage(runner.pool, runner.host, *figures, used.incident, *size, launched_at)


class UsageRecorder:
    def __init__(self, database: Database, demand: Demand) -> None:
        self.unsaved: dict[int, JobUsage] = {}  # The keys are job ids.
        self._store = UsageStore(database)
        self.downloads = DownloadRecorder(self._store)
        self.samples = SampleRecorder(database)
        self._demand = demand
        self._watches: dict[str, _Watch] = {}  # The keys are runner keys.
        demand.work.on_commit(self._place)

    async def of(self, job_id: int) -> JobUsage | None:
        """Return what the job has used so far, or None if it ran on no runner that we know."""
        stored = await self._store.get(job_id)
        if not (stored and (latest := self.unsaved.get(job_id))):
            return stored or self.unsaved.get(job_id)
        # A host that has been restarted no longer knows about the job's earlier incidents.
        incident = latest.incident or stored.incident
        killed = latest.out_of_memory or stored.out_of_memory
        return replace(
            latest,
            incident=incident,
            out_of_memory=killed,
            cut_off=stored.cut_off,
            size_cpus=stored.size_cpus or latest.size_cpus,
            size_memory_bytes=stored.size_memory_bytes or latest.size_memory_bytes,
        )

    def observe(self, snapshot: Snapshot) -> None:
        earlier, self._watches = self._watches, {}
        for runner in snapshot.runners:
            watch = earlier.pop(runner.key, None)
            if watch is None or watch.runner.last_job_at not in (None, runner.last_job_at):
                watch = _Watch(runner, Activity(), watch.activity if watch else None)
            self._watches[runner.key] = watch
            activity = snapshot.activity.get(runner.key) if runner.last_job_at else None
            watch.see(runner, activity, snapshot)
            self._record(watch, runner.job_id)
            self.downloads.see(runner, activity.downloads if activity else None)
        # These runners are gone, perhaps since the same pass in which their job became known.
        for watch in earlier.values():
            job = self._demand.work.last_finished_on(watch.runner.name)
            if job and not watch.recorded and self._could_take(watch.runner, job):
                self._record(watch, job.id)
                self.downloads.see(replace(watch.runner, job_id=job.id), None)
            self.downloads.forget(watch.runner)

    def note_sizes(self, by_job: Mapping[int, JobSize]) -> None:
        for watch in self._watches.values():
            if (size := by_job.get(watch.runner.job_id or 0)) and size != watch.size:
                watch.size = size
                self._record(watch, watch.runner.job_id)

    async def save(self) -> list[int]:
        """Store the unsaved usage, and return the ids of its jobs."""
        await self.downloads.save()
        await self.samples.save(running=self._demand.work.jobs)
        saving = dict(self.unsaved)
        if saving:
            await self._store.put(saving)
        self.unsaved = {id: new for id, new in self.unsaved.items() if saving.get(id) is not new}
        return list(saving)

    def _record(self, watch: _Watch, job_id: int | None) -> None:
        if job_id and (job_id, usage := watch.usage) != watch.recorded:
            watch.recorded, self.unsaved[job_id] = (job_id, usage), usage
        if job_id and watch.samples:
            self.samples.add(job_id, watch.samples)
            watch.samples = []

    def _place(self, batch: Batch) -> None:
        """Record each started job's pool and host, even if the job ends before it is measured."""
        for job, watch in product(batch.started, self._watches.values()):
            runner = watch.runner
            if runner.name == job.runner_name and self._could_take(runner, job):
                self.unsaved.setdefault(job.id, JobUsage(runner.pool, runner.host))

    def _could_take(self, runner: Runner, job: Job) -> bool:
        repo = self._demand.repos.directory.repos.get(job.repo_id)
        return repo is not None and runner.target in repo.targets
