"""Reads what happened on a host or in a workflow during a period. Every result is bounded."""

import asyncio
import json
import math
import sqlite3
from typing import NamedTuple

from app.model.merge import LONGEST_JOB
from app.store.database import Database, Parameters
from app.store.file import reading
from app.store.history import PAST_JOB, PastJob, past_job

DAY = 86400


class HostPeak(NamedTuple):
    at: float
    load: float | None
    memory_used_percent: float | None
    cores: int | None


async def jobs_on_host(
    database: Database, host: str, start: float, end: float, limit: int
) -> list[PastJob]:
    """Return up to `limit` finished jobs that ran on a host during the period, newest first."""
    # A busy host reaches the limit within the period's last days, which are much cheaper to search.
    for since in sorted({max(start, end - days * DAY) for days in (1, 10, math.inf)}, reverse=True):
        if len(jobs := await _jobs_on_host(database, host, since, end, limit)) == limit:
            break
    return jobs


async def _jobs_on_host(
    database: Database, host: str, start: float, end: float, limit: int
) -> list[PastJob]:
    period = {"start": start, "end": end, "latest": end + LONGEST_JOB}
    overlaps = "completed_at BETWEEN :start AND :latest AND started_at < :end"
    # Finding the ids' bounds first lets the host's index skip the rest of its history.
    [(first, last)] = await _read_apart(
        database, f"SELECT min(id), max(id) FROM jobs WHERE {overlaps}", period
    )
    rows = await _read_apart(
        database,
        f"""
        SELECT {PAST_JOB} FROM finished_jobs WHERE ran AND id IN (
            SELECT job_id FROM job_usage CROSS JOIN jobs ON id = job_id
            WHERE host = :host AND job_id BETWEEN :first AND :last AND {overlaps}
            ORDER BY job_id DESC LIMIT :limit
        ) ORDER BY id DESC
        """,
        {**period, "host": host, "first": first, "last": last, "limit": limit},
    )
    return list(map(past_job, rows))


async def host_peaks(
    database: Database, host: str, start: float, end: float, step: float
) -> list[HostPeak]:
    """Return the highest readings in each `step` seconds of the period that has a sample."""
    rows = await _read_apart(
        database,
        """
        SELECT min(at), max(load), 100 - min(memory_free_percent), max(cores) FROM host_samples
        WHERE host = :host AND at BETWEEN :start AND :end GROUP BY CAST(at / :step AS INTEGER)
        """,
        {"host": host, "start": start, "end": end, "step": step},
    )
    return list(map(HostPeak._make, rows))


async def has_run_jobs(database: Database, host: str) -> bool:
    return bool(await database.read("SELECT 1 FROM job_usage WHERE host = ? LIMIT 1", [host]))


class SampledRuns(NamedTuple):
    jobs: list[PastJob]  # The oldest is first.
    one_in: int  # One job in this many was read.


async def sampled_runs(
    database: Database,
    repo_id: int,
    workflow: str | None,
    name: str | None,
    period: tuple[float, float],
    most: int,
) -> SampledRuns:
    """Return about `most` of the jobs of a workflow that ended in the period, or all if fewer.

    With a `name`, only that job's runs count.
    """
    where = f"""
        FROM jobs INDEXED BY jobs_by_kind WHERE repo_id = :repo_id AND workflow IS :workflow
            {"" if name is None else "AND name = :name"} AND completed_at BETWEEN :start AND :end
    """
    start, end = period
    values = {"repo_id": repo_id, "workflow": workflow, "name": name, "start": start, "end": end}
    [(ids_text,)] = await _read_apart(database, f"SELECT json_group_array(id) {where}", values)
    ids = json.loads(ids_text)
    one_in = -(-len(ids) // most) or 1
    rows = await database.read(
        f"SELECT {PAST_JOB} FROM finished_jobs "
        "WHERE ran AND id IN (SELECT value FROM json_each(?)) ORDER BY queued_at",
        [json.dumps(ids[::-one_in])],
    )
    return SampledRuns(list(map(past_job, rows)), one_in)


async def repo_named(database: Database, name: str) -> int | None:
    """Return a repo's id. A repo that the App has lost keeps its history, and so is found too."""
    rows = await database.read(
        "SELECT id FROM repos WHERE name = ? COLLATE NOCASE ORDER BY installation_id IS NULL",
        [name],
    )
    return int(rows[0][0]) if rows else None


async def queue_peaks(
    database: Database, start: float, end: float, step: float
) -> list[tuple[float, int, int]]:
    """Return (time, most queued, most running) for each `step` seconds that has a sample."""
    rows = await _read_apart(
        database,
        """
        SELECT min(at), max(queued), max(running) FROM queue_samples
        WHERE at BETWEEN :start AND :end GROUP BY CAST(at / :step AS INTEGER)
        """,
        {"start": start, "end": end, "step": step},
    )
    return [(at, queued, running) for at, queued, running in rows]


async def _read_apart(database: Database, sql: str, parameters: Parameters) -> list[sqlite3.Row]:
    """Run a long query on a connection of its own, since webhooks wait for the shared one."""

    def read() -> list[sqlite3.Row]:
        with reading(database.path) as connection:
            return connection.execute(sql, parameters).fetchall()

    return await asyncio.to_thread(read)
