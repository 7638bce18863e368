"""Stores where each job ran and what it used."""

import sqlite3
from collections.abc import Mapping
from dataclasses import astuple, dataclass, field, fields

from app.model.downloads import Downloaded
from app.model.instance import Incident, IncidentType
from app.store.database import Database

_COLUMNS = (
    "pool, host, cpu_s, peak_memory_bytes, out_of_memory, refusal, "
    "size_cpus, size_memory_bytes, runner_launched_at, incident, incident_used, incident_allowed"
)


@dataclass(frozen=True, slots=True)
class JobUsage:
    """Where a job ran and what it used. A figure is None if it was not measured."""

    pool: str | None  # This is None for a job on an adopted runner.
    host: str | None
    cpu_s: float | None = None
    peak_memory_bytes: int | None = None
    out_of_memory: bool = False
    refusal: str | None = None  # If the guard ended the job, this says why.
    incident: Incident | None = None
    size_cpus: float | None = None  # The job began with this size.
    size_memory_bytes: int | None = None
    runner_launched_at: float | None = field(default=None, compare=False)
    cut_off: str | None = None  # Only `put_cut_off` stores this sentence.


def usage_from(row: sqlite3.Row) -> JobUsage:
    """Read the columns of `job_usage` from a row."""
    kind = row["incident"]
    amounts = row["incident_used"], row["incident_allowed"]
    values = {each.name: row[each.name] for each in fields(JobUsage)}
    values["out_of_memory"] = bool(row["out_of_memory"])
    values["incident"] = Incident(IncidentType(kind), *amounts) if kind else None
    return JobUsage(**values)


class UsageStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def get(self, job_id: int) -> JobUsage | None:
        rows = await self._database.read("SELECT * FROM job_usage WHERE job_id = ?", [job_id])
        return usage_from(rows[0]) if rows else None

    async def put(self, by_job: Mapping[int, JobUsage]) -> None:
        """Store each job's usage. No figure is lowered, since a restarted host counts from zero."""
        async with self._database.transaction() as connection:
            await connection.executemany(
                f"""
                INSERT INTO job_usage (job_id, {_COLUMNS})
                VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
                ON CONFLICT (job_id) DO UPDATE SET pool = excluded.pool, host = excluded.host,
                    cpu_s = {_higher("cpu_s")},
                    peak_memory_bytes = {_higher("peak_memory_bytes")},
                    out_of_memory = out_of_memory OR excluded.out_of_memory,
                    refusal = coalesce(excluded.refusal, refusal),
                    size_cpus = coalesce(size_cpus, excluded.size_cpus),
                    size_memory_bytes = coalesce(size_memory_bytes, excluded.size_memory_bytes),
                    runner_launched_at = coalesce(excluded.runner_launched_at, runner_launched_at),
                    incident = coalesce(excluded.incident, incident),
                    incident_used = coalesce(excluded.incident_used, incident_used),
                    incident_allowed = coalesce(excluded.incident_allowed, incident_allowed)
                """,
                [(job_id, *_values(usage)) for job_id, usage in by_job.items()],
            )

    async def held_s(self, job_id: int) -> float:
        rows = await self._database.read("SELECT held_s FROM job_usage WHERE job_id = ?", [job_id])
        return float(rows[0][0]) if rows else 0

    async def put_held(self, seconds_by_job: Mapping[int, float]) -> None:
        """Store how many seconds the job hooks held each job."""
        async with self._database.transaction() as connection:
            await connection.executemany(
                "INSERT INTO job_usage (job_id, held_s) VALUES (?, ?) "
                "ON CONFLICT (job_id) DO UPDATE SET held_s = excluded.held_s",
                list(seconds_by_job.items()),
            )

    async def downloads(self, job_id: int) -> Downloaded | None:
        sql = "SELECT cached_bytes, fetched_bytes FROM job_usage WHERE job_id = ?"
        rows = await self._database.read(f"{sql} AND cached_bytes IS NOT NULL", [job_id])
        return Downloaded(*rows[0]) if rows else None

    async def put_downloads(self, by_job: Mapping[int, Downloaded]) -> None:
        async with self._database.transaction() as connection:
            await connection.executemany(
                "INSERT INTO job_usage (job_id, cached_bytes, fetched_bytes) VALUES (?, ?, ?) "
                "ON CONFLICT (job_id) DO UPDATE SET cached_bytes = excluded.cached_bytes, "
                "fetched_bytes = excluded.fetched_bytes",
                [(job_id, *astuple(downloaded)) for job_id, downloaded in by_job.items()],
            )

    async def death(self, job_id: int, runner: str | None) -> str | None:
        """Return the sentence that says how this runner died in this job, if it did."""
        sql = "SELECT death FROM job_usage WHERE job_id = ? AND dead_runner = ?"
        rows = await self._database.read(sql, [job_id, runner])
        return str(rows[0][0]) if rows else None

    async def deaths_in_open_jobs(self) -> list[tuple[int, str, str]]:
        """Return the job's id, the runner's name and the sentence of each such death."""
        rows = await self._database.read(
            "SELECT id, dead_runner, death FROM jobs CROSS JOIN job_usage ON job_id = id "
            "WHERE completed_at IS NULL AND death IS NOT NULL"
        )
        return [(id, runner, sentence) for id, runner, sentence in rows]

    async def put_cut_off(self, job_id: int, sentence: str) -> None:
        await self._database.write(
            "INSERT INTO job_usage (job_id, cut_off) VALUES (?, ?) "
            "ON CONFLICT (job_id) DO UPDATE SET cut_off = excluded.cut_off",
            [job_id, sentence],
        )

    async def put_death(self, job_id: int, runner: str, sentence: str) -> None:
        await self._database.write(
            "INSERT INTO job_usage (job_id, dead_runner, death) VALUES (:id, :runner, :how) "
            "ON CONFLICT (job_id) DO UPDATE SET dead_runner = :runner, death = :how",
            {"id": job_id, "runner": runner, "how": sentence},
        )


def _values(usage: JobUsage) -> tuple[object, ...]:
    """Return the values of `_COLUMNS`."""
    *figures, incident, cpus, memory, launched_at, _ = astuple(usage)
    return (*figures, cpus, memory, launched_at, *(incident or (None, None, None)))


def _higher(column: str) -> str:
    return f"coalesce(max(excluded.{column}, {column}), excluded.{column}, {column})"
