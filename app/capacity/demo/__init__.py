"""Fills a new database with an invented history, which is marked as such wherever it is shown."""

from collections.abc import Mapping, Sequence

from app.capacity.advisor import SIMULATED
from app.capacity.analysis import RESCORED_FOR
from app.capacity.demo.invented import (
    CORES,
    SECOND_RUNNER_AGE,
    SIZES,
    InventedJob,
    invented_jobs,
    invented_load,
    invented_queue,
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
from app.store.settings import Facts
from app.store.sizes import SizeStore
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
    samples = {repo.id: list(invented_jobs(nth, now)) for nth, repo in enumerate(repos)}
    jobs = [(repo_id, job) for repo_id, sample in samples.items() for job in sample]
    jobs.sort(key=lambda pair: pair[1].queued_at)
    everything = [job for _, job in jobs]
    # Ids are negative, so that they never clash with the id of a job that GitHub reports.
    rows = [_job(id, repo_id, labels, job) for id, (repo_id, job) in enumerate(jobs, -len(jobs))]
    await history.import_history(
        database,
        repos,
        jobs=rows,
        loads=[(host, *reading, CORES) for reading in invented_load(everything, now)],
        queue=list(invented_queue(everything, now)),
        second_runner=(repos[0].id, now - SECOND_RUNNER_AGE),
    )
    used = {id: _usage(pool, host, job) for id, job in enumerate(everything, -len(jobs))}
    await UsageStore(database).put(used)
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
        conclusion="success",
        queued_at=job.queued_at,
        started_at=job.started_at,
        completed_at=job.completed_at,
    )


def _usage(pool: str, host: str, job: InventedJob) -> JobUsage:
    cpus, memory = SIZES[job.name.split()[0]]
    return JobUsage(pool, host, cpus * (job.completed_at - job.started_at), memory)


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
