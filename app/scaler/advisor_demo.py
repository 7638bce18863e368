"""Fills a new database with an invented history, which is marked as such wherever it is shown."""

from collections.abc import Sequence

from app.capacity.forecast import score_week
from app.capacity.sample import CORES, SECOND_RUNNER_AGE, sample_jobs, sample_load
from app.capacity.work import HOUR, WEEK, Line, hour_of, hourly_peaks
from app.model.job import Job, Status
from app.model.labels import Labels
from app.model.roster import Repo
from app.scaler.advisor import SIMULATED
from app.scaler.advisor_study import RESCORED_FOR
from app.store import history
from app.store.database import Database
from app.store.forecast import ForecastStore
from app.store.settings import Facts


async def seed_demo_history(
    database: Database, repos: Sequence[Repo], labels: Labels, host: str, now: float
) -> None:
    """Ids are negative, so that they are never those of a job that GitHub reports."""
    facts, forecasts = Facts(database), ForecastStore(database)
    if await facts.get(SIMULATED):
        return
    await facts.put(SIMULATED, True)
    samples = {repo.id: list(sample_jobs(nth, now)) for nth, repo in enumerate(repos)}
    jobs = [(repo_id, job) for repo_id, sample in samples.items() for job in sample]
    rows = [
        Job(
            id=-number,
            repo_id=repo_id,
            run_id=-number,
            name=f"{job.name} (simulated)",
            labels=labels,
            status=Status.COMPLETED,
            conclusion="success",
            queued_at=job.queued_at,
            started_at=job.started_at,
            completed_at=job.completed_at,
        )
        for number, (repo_id, job) in enumerate(jobs, 1)
    ]
    loads = [(host, *reading, CORES) for reading in sample_load([job for _, job in jobs], now)]
    await history.import_history(database, rows, loads, (repos[0].id, now - SECOND_RUNNER_AGE))

    peaks = {
        Line(repo_id, None): hourly_peaks(
            (j.queued_at, j.completed_at - j.started_at) for j in sample
        )
        for repo_id, sample in samples.items()
    }
    end = hour_of(now - RESCORED_FOR) - HOUR
    for start in range(end - 3 * WEEK, end, WEEK):
        await forecasts.score(score_week(peaks, start))
