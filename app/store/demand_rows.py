"""Jobs, runs and the roster as rows."""

import json
import sqlite3
from collections.abc import Collection, Sequence
from dataclasses import astuple, fields
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple

from aiosqlite import Connection
from pydantic_core import to_json

from app.model.job import Feed, Job, Run, Status, Step
from app.model.roster import Installation, Repo, Roster
from app.store.database import Database

LONG_AGO = -1e9  # on the monotonic clock: before any read of this process

_JOB_COLUMNS = [field.name for field in fields(Job) if field.name != "labels"]
_job_values = attrgetter(*_JOB_COLUMNS)
_run_values = attrgetter(*(field.name for field in fields(Run)))
_JOBS = f"jobs ({', '.join(_JOB_COLUMNS)}, labels, timeline)"
_ROWS_AT_ONCE = 500
_IDS = "(SELECT value FROM json_each(?))"


class Record(NamedTuple):
    job: Job
    timeline: tuple[Step, ...]
    changed_at: float = LONG_AGO  # monotonic


async def open_jobs(database: Database) -> list[Record]:
    return list(map(_record, await database.read("SELECT * FROM jobs WHERE completed_at IS NULL")))


async def jobs_by_id(database: Database, ids: Collection[int]) -> dict[int, Record]:
    rows = await database.read(f"SELECT * FROM jobs WHERE id IN {_IDS}", [_json(list(ids))])
    return {row["id"]: _record(row) for row in rows}


async def open_runs(database: Database) -> list[Run]:
    return [
        Run(id, repo_id, event, bool(from_fork), Status(status), *rest)
        for id, repo_id, event, from_fork, status, *rest in await database.read(
            "SELECT * FROM runs"
        )
    ]


async def save_work(
    database: Database, records: Collection[Record], runs: list[Run], closed_runs: list[int]
) -> None:
    async with database.transaction() as connection:
        await _replace(connection, _JOBS, list(map(_job_row, records)))
        await _replace(connection, "runs", list(map(_run_values, runs)))
        if closed_runs:
            await connection.execute(f"DELETE FROM runs WHERE id IN {_IDS}", [_json(closed_runs)])


async def load_roster(database: Database) -> Roster:
    installations = await database.read("SELECT * FROM installations")
    repos = await database.read("SELECT * FROM repos")
    return Roster(
        {
            id: Installation(id, account, bool(is_org), json.loads(permissions), bool(suspended))
            for id, account, is_org, permissions, suspended in installations
        },
        {
            id: Repo(id, name, installation_id, *map(bool, flags))
            for id, name, installation_id, *flags in repos
        },
    )


async def save_roster(database: Database, old: Roster, new: Roster) -> None:
    installations = [
        (each.id, each.account, each.is_org, _json(each.permissions), each.suspended)
        for each in new.installations.values()
    ]
    repos = [astuple(repo) for repo in new.repos.values() if repo != old.repos.get(repo.id)]
    async with database.transaction() as connection:
        await _replace(connection, "repos", repos)
        if new.installations != old.installations:
            await connection.execute("DELETE FROM installations")
            await _replace(connection, "installations", installations)


async def _replace(connection: Connection, table: str, rows: Sequence[Sequence[Any]]) -> None:
    """Many rows to a statement: `executemany` would queue for the GIL again after each one."""
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        some = rows[start : start + _ROWS_AT_ONCE]
        values = ", ".join([f"({', '.join('?' * len(some[0]))})"] * len(some))
        await connection.execute(f"REPLACE INTO {table} VALUES {values}", list(chain(*some)))


def _json(value: object) -> str:
    return to_json(value).decode()


def _job_row(record: Record) -> tuple[Any, ...]:
    return (*_job_values(record.job), _json(record.job.labels), _json(record.timeline))


def _record(row: sqlite3.Row) -> Record:
    values = {column: row[column] for column in _JOB_COLUMNS}
    values.update(status=Status(row["status"]), found_by=Feed(row["found_by"]))
    steps = (Step(Status(s), at, Feed(feed)) for s, at, feed in json.loads(row["timeline"]))
    return Record(Job(labels=tuple(json.loads(row["labels"])), **values), tuple(steps))
