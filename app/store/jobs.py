"""Jobs and runs as rows."""

import json
import sqlite3
from collections.abc import Collection
from dataclasses import fields
from operator import attrgetter
from typing import Any, NamedTuple

from app.model.job import Feed, Job, Run, Status, StatusChange
from app.store.database import Database
from app.store.rows import as_json, replace_rows

LONG_AGO = -1e9  # on the monotonic clock: before any read of this process

_JOB_COLUMNS = [field.name for field in fields(Job) if field.compare and field.name != "labels"]
_job_values = attrgetter(*_JOB_COLUMNS)
_run_values = attrgetter(*(field.name for field in fields(Run)))
_JOBS = f"jobs ({', '.join(_JOB_COLUMNS)}, labels, timeline)"
_IDS = "(SELECT value FROM json_each(?))"


class JobRecord(NamedTuple):
    job: Job
    timeline: tuple[StatusChange, ...]
    changed_at: float = LONG_AGO  # monotonic


async def open_jobs(database: Database) -> list[JobRecord]:
    return list(map(_record, await database.read("SELECT * FROM jobs WHERE completed_at IS NULL")))


async def jobs_by_id(database: Database, ids: Collection[int]) -> dict[int, JobRecord]:
    rows = await database.read(f"SELECT * FROM jobs WHERE id IN {_IDS}", [as_json(list(ids))])
    return {row["id"]: _record(row) for row in rows}


async def last_queued(database: Database) -> dict[int, float]:
    """When each repo last had a job, among the newest jobs."""
    rows = await database.read(
        "SELECT repo_id, max(queued_at) FROM "
        "(SELECT repo_id, queued_at FROM jobs ORDER BY id DESC LIMIT 50000) GROUP BY repo_id"
    )
    return {row[0]: row[1] for row in rows}


async def open_runs(database: Database) -> list[Run]:
    return [
        Run(id, repo_id, event, bool(from_fork), Status(status), *rest)
        for id, repo_id, event, from_fork, status, *rest in await database.read(
            "SELECT * FROM runs"
        )
    ]


async def save_work(
    database: Database, records: Collection[JobRecord], runs: list[Run], closed_runs: list[int]
) -> None:
    async with database.transaction() as connection:
        await replace_rows(connection, _JOBS, list(map(_job_row, records)))
        await replace_rows(connection, "runs", list(map(_run_values, runs)))
        if closed_runs:
            await connection.execute(f"DELETE FROM runs WHERE id IN {_IDS}", [as_json(closed_runs)])


async def prune(database: Database, before: float, limit: int) -> int:
    return await database.write(
        "DELETE FROM jobs WHERE id IN (SELECT id FROM jobs WHERE completed_at < ? LIMIT ?)",
        [before, limit],
    )


def _job_row(record: JobRecord) -> tuple[Any, ...]:
    return (*_job_values(record.job), as_json(record.job.labels), as_json(record.timeline))


def _record(row: sqlite3.Row) -> JobRecord:
    values = {column: row[column] for column in _JOB_COLUMNS}
    values.update(status=Status(row["status"]), found_by=Feed(row["found_by"]))
    steps = (StatusChange(Status(s), at, Feed(feed)) for s, at, feed in json.loads(row["timeline"]))
    return JobRecord(Job(labels=tuple(json.loads(row["labels"])), **values), tuple(steps))
