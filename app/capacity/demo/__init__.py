"""Fills a new database with an invented history, which is marked as such wherever it is shown."""

from collections.abc import Mapping, Sequence

from app.capacity.advisor import SIMULATED
from app.capacity.analysis import RESCORED_FOR
from app.capacity.demo.invented import (
    CORES,
    SECOND_RUNNER_AGE,
    InventedJob,
    invented_jobs,
    invented_queue,
    invented_readings,
    invented_samples,
)
from app.capacity.forecast.model import Score, score_week
from app.capacity.learner import learn
from app.capacity.series import HOUR, WEEK, RepoPool, hour_of, hourly_peaks
from app.model.directory import Repo
from app.model.job import Job, Status
from app.model.labels import Labels
from app.model.size import kind_of
from app.store import history
from app.store.database import Database
from app.store.forecast import ForecastStore
from app.store.samples import saving_samples
from app.store.settings import Facts
from app.store.sizes import SizeStore
from app.store.steps import saving_steps
from app.store.usage import JobUsage, UsageStore


async def seed_demo_history(
    database: Database,
    repos: Sequence[Repo],
    labels: Labels,
    host: str,
    now: float,
    pool: str = "build",
) -> None:
    await Facts(database).put(SIMULATED, True)
    jobs = [(repos[nth].id, job) for nth, job in invented_jobs(len(repos), now)]
    samples = {repo.id: [job for id, job in jobs if id == repo.id] for repo in repos}
    everything = [job for _, job in jobs]
    # The ids count from 1, far below the id of any job that GitHub or the simulator reports.
    by_id = dict(enumerate(everything, 1))
    rows = [_job(id, repo_id, labels, job) for id, (repo_id, job) in enumerate(jobs, 1)]
    await history.import_history(
        database,
        repos,
        jobs=rows,
        loads=[(host, *reading, CORES) for reading in invented_readings(everything, now)],
        queue=list(invented_queue(everything, now)),
        second_runner=(repos[0].id, now - SECOND_RUNNER_AGE),
    )
    await UsageStore(database).put({id: _usage(pool, host, job) for id, job in by_id.items()})
    await database.write_all(
        saving_steps({id: job.steps for id, job in by_id.items()})
        + saving_samples({id: list(invented_samples(job)) for id, job in by_id.items()})
    )
    sizes = SizeStore(database)
    await sizes.put({kind: await learn(sizes, kind) for kind in set(map(kind_of, rows))}, now)
    await ForecastStore(database).score(_past_scores(samples, now))


def _job(id: int, repo_id: int, labels: Labels, job: InventedJob) -> Job:
    return Job(
        id=id,
        repo_id=repo_id,
        run_id=id,
        name=f"{job.name} (simulated)",
        workflow="Nightly" if job.name.startswith("nightly") else "CI",
        labels=labels,
        status=Status.COMPLETED,
        branch="main",
        conclusion="failure" if job.failed else "success",
        queued_at=job.queued_at,
        started_at=job.started_at,
        completed_at=job.completed_at,
    )


def _usage(pool: str, host: str, job: InventedJob) -> JobUsage:
    cpu_s = job.cpus * (job.completed_at - job.started_at)
    return JobUsage(pool, host, cpu_s, job.memory, size_cpus=1, size_memory_bytes=10**9)


def _past_scores(samples: Mapping[int, list[InventedJob]], now: float) -> dict[int, Score]:
    """Return the scores that the forecast would have earned in the last three weeks."""
    peaks = {
        RepoPool(id, None): hourly_peaks(
            (j.queued_at, j.completed_at - j.started_at) for j in sample
        )
        for id, sample in samples.items()
    }
    end = hour_of(now - RESCORED_FOR) - HOUR
    weeks = (score_week(peaks, start) for start in range(end - 3 * WEEK, end, WEEK))
    return {hour: score for week in weeks for hour, score in week.items()}
