"""The status page's queries of history. Each reads a bounded number of rows through an index."""

import json
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from app.model.labels import github_hosted
from app.store.database import Database

MAX_WAITS = 2_000
MAX_RUN_JOBS = 300


class RefusedJob(NamedTuple):
    id: int
    run_id: int
    repo_id: int
    name: str
    refusal: str  # These are the guard's own words, which may name settings.


async def recent_waits(database: Database, since: float) -> list[float]:
    """Return how long the most recently finished self-hosted jobs waited for a runner."""
    rows = await database.read(
        """SELECT labels, wait_s FROM finished_jobs
           WHERE completed_at >= ? ORDER BY completed_at DESC LIMIT ?""",
        (since, MAX_WAITS),
    )
    return [max(0, wait) for labels, wait in rows if wait is not None and not _hosted(labels)]


async def held_seconds(database: Database, job_ids: Sequence[int]) -> dict[int, float]:
    """Return how long the job hooks held each of these jobs, if they held it at all."""
    rows = await database.read(
        """SELECT job_id, held_s FROM job_usage
           WHERE job_id IN (SELECT value FROM json_each(?)) AND held_s > 0""",
        (json.dumps(job_ids),),
    )
    return {row["job_id"]: row["held_s"] for row in rows}


async def refused_jobs(
    database: Database, job_id: int | None, run_ids: Sequence[int]
) -> list[RefusedJob]:
    """Return the jobs with this id, or of these runs' latest attempts, that the guard refused."""
    rows = await database.read(
        """SELECT id, run_id, repo_id, name, refusal FROM jobs JOIN job_usage ON job_id = id
           WHERE (id = :job OR run_id IN (SELECT value FROM json_each(:runs)))
           AND refusal IS NOT NULL AND run_attempt = (
               SELECT max(run_attempt) FROM jobs AS others WHERE others.run_id = jobs.run_id
           ) ORDER BY id LIMIT :limit""",
        {"job": job_id, "runs": json.dumps(run_ids), "limit": MAX_RUN_JOBS},
    )
    return [RefusedJob(*row) for row in rows]


async def job_ids_of_run(database: Database, run_id: int) -> list[int]:
    """Return the ids of the jobs of a run's latest attempt, unfinished jobs first."""
    rows = await database.read(
        """SELECT id FROM jobs WHERE run_id = :run
           AND run_attempt = (SELECT max(run_attempt) FROM jobs WHERE run_id = :run)
           ORDER BY status = 'completed', id LIMIT :limit""",
        {"run": run_id, "limit": MAX_RUN_JOBS},
    )
    return [row["id"] for row in rows]


@lru_cache(maxsize=1024)
def _hosted(labels: str) -> bool:
    return github_hosted(tuple(json.loads(labels)))
