"""Reads and writes the rows of jobs and runs."""

import json
import sqlite3
from collections.abc import Collection, Mapping, Sequence
from dataclasses import fields
from operator import attrgetter
from typing import Any, NamedTuple

from app.model.job import Feed, Job, JobStep, Run, Status, StatusChange
from app.store.database import Database
from app.store.rows import as_json, deleting_rows, replacing_rows
from app.store.steps import saving_steps

LONG_AGO = -1e9  # This monotonic time is earlier than any read that this process makes.

_CONVERTED = ("status", "found_by", "labels")
_JOB_COLUMNS = [
    field.name for field in fields(Job) if field.compare and field.name not in _CONVERTED
]
_job_values = attrgetter(*_JOB_COLUMNS)
_run_values = attrgetter(*(field.name for field in fields(Run)))
_JOBS = f"jobs ({', '.join([*_JOB_COLUMNS, *_CONVERTED])}, timeline)"
_IDS = "(SELECT value FROM json_each(?))"


class JobRecord(NamedTuple):
    job: Job
    timeline: tuple[StatusChange, ...]
    changed_at: float = LONG_AGO  # This time is monotonic, and is not stored.


async def open_jobs(database: Database) -> list[JobRecord]:
    return list(map(_record, await database.read("SELECT * FROM jobs WHERE completed_at IS NULL")))


async def jobs_by_id(database: Database, ids: Collection[int]) -> dict[int, JobRecord]:
    rows = await database.read(f"SELECT * FROM jobs WHERE id IN {_IDS}", [as_json(list(ids))])
    return {row["id"]: _record(row) for row in rows}


async def highest_job_id(database: Database) -> int:
    return int((await database.read("SELECT coalesce(max(id), 0) FROM jobs"))[0][0])


async def last_queued(database: Database) -> dict[int, float]:
    """Return when each repo last had a job, looking only at the newest jobs."""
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
    database: Database,
    records: Collection[JobRecord],
    steps: Mapping[int, Sequence[JobStep]],
    runs: list[Run],
    closed_runs: list[int],
) -> None:
    statements = replacing_rows(_JOBS, list(map(_job_row, records))) + saving_steps(steps)
    statements += replacing_rows("runs", list(map(_run_values, runs)))
    if closed_runs:
        statements.append(deleting_rows("runs", "id", closed_runs))
    await database.write_all(statements)


async def prune(database: Database, before: float, limit: int) -> int:
    return await database.write(
        "DELETE FROM jobs WHERE id IN (SELECT id FROM jobs WHERE completed_at < ? LIMIT ?)",
        [before, limit],
    )


def _job_row(record: JobRecord) -> tuple[Any, ...]:
    """Return a job's row. Enums become plain strings, which SQLite and JSON encode faster."""
    job = record.job
    steps = ",".join([f'["{status}",{at!r},"{feed}"]' for status, at, feed in record.timeline])
    return (
        *_job_values(job),
        str(job.status),
        str(job.found_by),
        as_json(job.labels),
        f"[{steps}]",
    )


def _record(row: sqlite3.Row) -> JobRecord:
    values = {column: row[column] for column in _JOB_COLUMNS}
    values.update(status=Status(row["status"]), found_by=Feed(row["found_by"]))
    steps = (StatusChange(Status(s), at, Feed(feed)) for s, at, feed in json.loads(row["timeline"]))
    return JobRecord(Job(labels=tuple(json.loads(row["labels"])), **values), tuple(steps))
