"""The status page's queries of history. Each reads a bounded number of rows through an index."""

import json
from functools import lru_cache
from typing import NamedTuple

from app.model.labels import github_hosted
from app.store.database import Database

MAX_WAITS = 2_000
MAX_RUN_JOBS = 300


class Peak(NamedTuple):
    queued: int
    running: int


async def recent_waits(database: Database, since: float) -> list[float]:
    """Return how long the most recently finished self-hosted jobs waited for a runner."""
    rows = await database.read(
        """SELECT labels, wait_s FROM finished_jobs
           WHERE completed_at >= ? ORDER BY completed_at DESC LIMIT ?""",
        (since, MAX_WAITS),
    )
    return [wait for labels, wait in rows if wait is not None and not _hosted(labels)]


async def queue_peaks(database: Database, since: float, step: float) -> dict[int, Peak]:
    """Return the highest samples in each period of `step` seconds, numbered from `since`."""
    rows = await database.read(
        """SELECT CAST((at - :since) / :step AS INTEGER) AS slot, max(queued), max(running)
           FROM queue_samples WHERE at >= :since GROUP BY slot""",
        {"since": since, "step": step},
    )
    return {slot: Peak(queued, running) for slot, queued, running in rows}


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
