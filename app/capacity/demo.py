"""Fills a new database with an invented history, which is marked as such wherever it is shown."""

from collections.abc import Mapping, Sequence

from app.capacity.advisor import SIMULATED
from app.capacity.forecast.model import Score, score_week
from app.capacity.sample import (
    CORES,
    SECOND_RUNNER_AGE,
    SampleJob,
    sample_jobs,
    sample_load,
    sample_queue,
)
from app.capacity.study import RESCORED_FOR
from app.capacity.work import HOUR, WEEK, Line, hour_of, hourly_peaks
from app.model.directory import Repo
from app.model.job import Job, Status
from app.model.labels import Labels
from app.store import history
from app.store.database import Database
from app.store.forecast import ForecastStore
from app.store.settings import Facts


async def seed_demo_history(
    database: Database, repos: Sequence[Repo], labels: Labels, host: str, now: float
) -> None:
    await Facts(database).put(SIMULATED, True)
    samples = {repo.id: list(sample_jobs(nth, now)) for nth, repo in enumerate(repos)}
    jobs = [(repo_id, job) for repo_id, sample in samples.items() for job in sample]
    everything = [job for _, job in jobs]
    await history.import_history(
        database,
        repos,
        # Ids are negative, so that none is ever that of a job which GitHub reports.
        jobs=[_job(-n, repo_id, labels, job) for n, (repo_id, job) in enumerate(jobs, 1)],
        loads=[(host, *reading, CORES) for reading in sample_load(everything, now)],
        queue=list(sample_queue(everything, now)),
        second_runner=(repos[0].id, now - SECOND_RUNNER_AGE),
    )
    await ForecastStore(database).score(_past_scores(samples, now))


def _job(id: int, repo_id: int, labels: Labels, job: SampleJob) -> Job:
    return Job(
        id=id,
        repo_id=repo_id,
        run_id=id,
        name=f"{job.name} (simulated)",
        labels=labels,
        status=Status.COMPLETED,
        conclusion="success",
        queued_at=job.queued_at,
        started_at=job.started_at,
        completed_at=job.completed_at,
    )


def _past_scores(samples: Mapping[int, list[SampleJob]], now: float) -> dict[int, Score]:
    """How the forecast would have done, had it watched for the last three weeks."""
    peaks = {
        Line(id, None): hourly_peaks((j.queued_at, j.completed_at - j.started_at) for j in sample)
        for id, sample in samples.items()
    }
    end = hour_of(now - RESCORED_FOR) - HOUR
    weeks = (score_week(peaks, start) for start in range(end - 3 * WEEK, end, WEEK))
    return {hour: score for week in weeks for hour, score in week.items()}
