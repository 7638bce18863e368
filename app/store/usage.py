"""Where each job ran and what it used."""

from collections.abc import Mapping
from dataclasses import astuple, dataclass

from app.store.database import Database

_COLUMNS = "pool, host, cpu_s, peak_memory_bytes, out_of_memory, refusal"


@dataclass(frozen=True, slots=True)
class JobUsage:
    """None means unmeasured."""

    pool: str | None  # None on an adopted runner
    host: str | None
    cpu_s: float | None = None
    peak_memory_bytes: int | None = None
    out_of_memory: bool = False
    refusal: str | None = None  # why the guard ended it


class UsageStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def get(self, job_id: int) -> JobUsage | None:
        sql = f"SELECT {_COLUMNS} FROM job_usage WHERE job_id = ?"
        rows = await self._database.read(sql, [job_id])
        for pool, host, cpu_s, peak, killed, refusal in rows:
            return JobUsage(pool, host, cpu_s, peak, bool(killed), refusal)
        return None

    async def put(self, by_job: Mapping[int, JobUsage]) -> None:
        """A figure that is unknown now, as after a restart, keeps its stored value."""
        async with self._database.transaction() as connection:
            await connection.executemany(
                f"""
                INSERT INTO job_usage (job_id, {_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?)
                ON CONFLICT (job_id) DO UPDATE SET pool = excluded.pool, host = excluded.host,
                    cpu_s = coalesce(excluded.cpu_s, cpu_s),
                    peak_memory_bytes = coalesce(excluded.peak_memory_bytes, peak_memory_bytes),
                    out_of_memory = out_of_memory OR excluded.out_of_memory,
                    refusal = coalesce(excluded.refusal, refusal)
                """,
                [(job_id, *astuple(usage)) for job_id, usage in by_job.items()],
            )

    async def held_s(self, job_id: int) -> float:
        rows = await self._database.read("SELECT held_s FROM job_usage WHERE job_id = ?", [job_id])
        return float(rows[0][0]) if rows else 0

    async def put_held(self, seconds_by_job: Mapping[int, float]) -> None:
        """For how long the job hooks held each job."""
        async with self._database.transaction() as connection:
            await connection.executemany(
                "INSERT INTO job_usage (job_id, held_s) VALUES (?, ?) "
                "ON CONFLICT (job_id) DO UPDATE SET held_s = excluded.held_s",
                list(seconds_by_job.items()),
            )
