"""Gathers what is known of how one job went, for its page, the API and `stablehand why`."""

from dataclasses import dataclass
from typing import Any

from aiohttp import web

from app.model.job import Job
from app.model.samples import UsageSample
from app.model.size import kind_of
from app.status.summary import Evidence, HostLoad, Neighbour, summary_of
from app.status.usual import RUNS_COMPARED, compare_steps, usual_of
from app.store.periods import jobs_on_host
from app.store.samples import host_loads
from app.store.steps import TimedRun, latest_timed_runs, steps_of
from app.store.usage import JobUsage
from app.web.services import Services
from app.web.views.jobs import JobView

MOST_NEIGHBOURS = 500
# A host's last reading of a job can arrive this many seconds after GitHub's end of the job.
_SAMPLE_LAG = 10


@dataclass(frozen=True)
class JobReport:
    summary: str | None  # This is None while the job waits.
    evidence: Evidence
    runs_compared: int = 0
    samples: list[UsageSample] | None = None
    usage: JobUsage | None = None

    @property
    def start_size(self) -> dict[str, float | None] | None:
        usage = self.usage or JobUsage(None, None)
        size = {"cpus": usage.size_cpus, "memory_bytes": usage.size_memory_bytes}
        return size if any(size.values()) else None

    @property
    def fields(self) -> dict[str, Any]:
        """Return what the API adds to a job's view."""
        steps, usual = self.evidence.steps, self.evidence.usual
        return {
            "summary": self.summary,
            "steps": [each.step._asdict() for each in steps] or None,
            "samples": self.samples and [sample._asdict() for sample in self.samples],
            "start_size": self.start_size,
            "usual": usual
            and {
                "runs": self.runs_compared,
                "duration_s": usual.seconds,
                "steps_s": [each.usual and each.usual.seconds for each in steps],
            },
        }


async def report_on(services: Services, view: JobView) -> JobReport:
    job = await services.demand.work.job(view.id)
    if job is None:
        raise web.HTTPNotFound(text=f"Job {view.id} has just been pruned from the history.")
    now = services.clock.now() + services.scaler.snapshot.clock_skew
    if job.started_at is None:
        evidence = Evidence(job, now)
        return JobReport(None if view.cause else summary_of(evidence), evidence)
    start, end = job.started_at, job.completed_at or now
    earlier = await _earlier_successes(services, job)
    steps = await steps_of(services.database, job.id)
    evidence = Evidence(
        job,
        now,
        view.held_s,
        is_lost=view.standing == "lost",
        usual=usual_of([run.duration_s for run in earlier]),
        steps=compare_steps(steps, view.held_s, earlier),
        loads=await _loads(services, view.host, start, end) if view.host else (),
        neighbours=await _neighbours(services, view, start, end) if view.host else (),
    )
    recorded = await services.advisor.usage.samples.of(job.id)
    # A job that GitHub queued again also has the samples of its first runner.
    samples = [sample for sample in recorded if start <= sample.at <= end + _SAMPLE_LAG]
    summary = None if view.cause else summary_of(evidence)
    usage = await services.advisor.usage.of(job.id)
    return JobReport(summary, evidence, len(earlier), samples or None, usage)


async def _earlier_successes(services: Services, job: Job) -> list[TimedRun]:
    """Later runs are left out, so that what a page says of a job does not change afterwards."""
    until = job.completed_at or float("inf")
    runs = await latest_timed_runs(services.database, kind_of(job), 2 * RUNS_COMPARED, until=until)
    return [run for run in runs if run.conclusion == "success"][:RUNS_COMPARED]


async def _loads(services: Services, host: str, start: float, end: float) -> list[HostLoad]:
    skew = services.scaler.snapshot.clock_skew  # Hosts' samples are on our clock.
    rows = await host_loads(services.database, host, start - skew, end - skew)
    return [HostLoad(at + skew, load, is_short) for at, load, is_short in rows]


async def _neighbours(
    services: Services, view: JobView, start: float, end: float
) -> list[Neighbour]:
    """Return the other jobs that ran on the job's host at the same time, the heaviest first."""
    repos, work = services.demand.repos.directory.repos, services.demand.work
    states, found = services.monitor.job_states(), []

    def add(id: int, repo_id: int, name: str, began: float, lasted: float, cpu_s: float) -> None:
        if id != view.id and began < end and began + lasted > start:
            repo = repos[repo_id].name if repo_id in repos else f"repo {repo_id}"
            found.append(Neighbour(id, repo, name, began, began + lasted, cpu_s / max(lasted, 1)))

    for past in await jobs_on_host(services.database, view.host or "", start, end, MOST_NEIGHBOURS):
        add(past.id, past.repo_id, past.name, past.began_at, past.duration, past.cpu_s or 0)
    snapshot = services.scaler.snapshot
    for runner in (runner for runner in snapshot.runners if runner.host == view.host):
        job, used = work.jobs.get(runner.running_job_id or 0), snapshot.activity.get(runner.key)
        if job and job.started_at and states.standing_of(job) == "running":
            lasted = snapshot.now + snapshot.clock_skew - job.started_at
            add(job.id, job.repo_id, job.name, job.started_at, lasted, (used and used.cpu_s) or 0)
    return sorted(found, key=lambda other: other.weight(start, end), reverse=True)
