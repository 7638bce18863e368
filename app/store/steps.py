"""Reads and writes the steps of jobs."""

import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from app.model.job import JobStep
from app.model.size import JobKind
from app.store.database import Database
from app.store.rows import Statement, as_json, replacing_rows


class TimedRun(NamedTuple):
    """One finished job of a kind. Its duration leaves out the time for which it was held."""

    job_id: int
    conclusion: str | None
    started_at: float
    completed_at: float
    duration_s: float
    held_s: float
    steps: tuple[JobStep, ...]  # This is empty if GitHub reported no steps.


def saving_steps(by_job: Mapping[int, Sequence[JobStep]]) -> list[Statement]:
    return replacing_rows("job_steps", [(id, as_json(steps)) for id, steps in by_job.items()])


async def steps_of(database: Database, job_id: int) -> tuple[JobStep, ...]:
    rows = await database.read("SELECT steps FROM job_steps WHERE job_id = ?", [job_id])
    return steps_from(rows[0][0]) if rows else ()


async def steps_by_job(database: Database, job_ids: list[int]) -> dict[int, tuple[JobStep, ...]]:
    rows = await database.read(
        "SELECT job_id, steps FROM job_steps WHERE job_id IN (SELECT value FROM json_each(?))",
        [json.dumps(job_ids)],
    )
    return {job_id: steps_from(steps) for job_id, steps in rows}


async def latest_timed_runs(
    database: Database, kind: JobKind, count: int, until: float = 1e12
) -> list[TimedRun]:
    """Return the last `count` jobs of a kind that ran and ended before `until`, newest first."""
    rows = await database.read(
        """
        SELECT id, conclusion, started_at, completed_at, duration_s, held_s, steps
        FROM finished_jobs LEFT JOIN job_steps ON job_id = id
        WHERE repo_id = ? AND workflow IS ? AND name = ? AND ran AND completed_at < ?
        ORDER BY completed_at DESC LIMIT ?
        """,
        [*kind, until, count],
    )
    return [TimedRun._make((*figures, steps_from(steps))) for *figures, steps in rows]


def steps_from(text: str | None) -> tuple[JobStep, ...]:
    return tuple(map(JobStep._make, json.loads(text or "[]")))
