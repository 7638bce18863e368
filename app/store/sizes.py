"""Reads the latest runs of each kind of job, and stores the profile learned from them."""

import json
import sqlite3
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from app.model.instance import IncidentType
from app.model.labels import Labels
from app.model.size import JobKind, Profile
from app.store.database import Database

_OF_KIND = "repo_id = :repo_id AND workflow IS :workflow AND name = :name"
_USED = "cpu_s, peak_memory_bytes, out_of_memory"
# A job can succeed although one of its processes was killed, for example with `continue-on-error`.
_IS_WHOLE = f"""
    conclusion IS 'success' AND out_of_memory IS NOT 1 AND NOT EXISTS (
        SELECT 1 FROM job_usage WHERE job_id = id AND incident != '{IncidentType.CAUSED_PRESSURE}'
    )
"""
_AMONG = "id IN (SELECT value FROM json_each(?))"
_PROFILES = "SELECT repo_id, workflow, name, profile FROM job_sizes"


def stored_profiles(connection: sqlite3.Connection) -> dict[JobKind, Profile]:
    return _profiles(connection.execute(_PROFILES))


def _profiles(rows: Iterable[sqlite3.Row]) -> dict[JobKind, Profile]:
    return {
        JobKind(repo_id, workflow or None, name): _profile(**json.loads(profile))
        for repo_id, workflow, name, profile in rows
    }


def _profile(labels: Iterable[str] = (), **figures: Any) -> Profile:
    return Profile(**figures, labels=tuple(labels))


class SizeStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def load(self) -> dict[JobKind, Profile]:
        return _profiles(await self._database.read(_PROFILES))

    async def put(self, profiles: Mapping[JobKind, Profile], now: float) -> None:
        rows = [
            (kind.repo_id, kind.workflow or "", kind.name, json.dumps(profile._asdict()), now)
            for kind, profile in profiles.items()
        ]
        async with self._database.transaction() as connection:
            await connection.executemany(
                "INSERT INTO job_sizes VALUES (?, ?, ?, ?, ?, 0) ON CONFLICT DO UPDATE "
                "SET profile = excluded.profile, learned_at = excluded.learned_at",
                rows,
            )

    async def reset(self, kind: JobKind, now: float) -> None:
        """Forget the profile, and learn no more from the runs that have ended by `now`."""
        await self._database.write(
            "REPLACE INTO job_sizes VALUES (?, coalesce(?, ''), ?, '{}', ?, ?)", [*kind, now, now]
        )

    async def kinds_of(self, job_ids: Collection[int]) -> set[JobKind]:
        return await self._kinds(_AMONG, json.dumps(list(job_ids)))

    async def kinds_with_history(self, job_ids: Collection[int]) -> set[JobKind]:
        where = f"""
            {_AMONG} AND EXISTS (
                SELECT 1 FROM jobs WHERE repo_id = job.repo_id AND workflow IS job.workflow
                    AND name = job.name AND completed_at IS NOT NULL
            )
        """
        return await self._kinds(where, json.dumps(list(job_ids)))

    async def kinds_of_latest(self, jobs: int) -> set[JobKind]:
        """Return the kinds of the `jobs` most recently finished jobs."""
        where = "completed_at IS NOT NULL ORDER BY completed_at DESC LIMIT ?"
        return await self._kinds(where, jobs)

    async def _kinds(self, where: str, value: str | int) -> set[JobKind]:
        sql = f"SELECT repo_id, workflow, name FROM jobs job WHERE {where}"
        return {JobKind(*row) for row in await self._database.read(sql, [value])}

    async def latest_runs(self, kind: JobKind, limit: int) -> list[tuple[Any, ...]]:
        """Return the values of a `PastRun` for each run, running ones first and then the newest.

        The result has the `limit` latest runs and the `limit` latest clean successes, so that a
        streak of failures cannot hide the successes before it. A run is left out if the guard
        refused it, or if it ended before the size was reset.
        """
        finished = f"""
            SELECT completed_at, {_IS_WHOLE} AS is_whole, duration_s, {_USED} FROM finished_jobs
            WHERE {_OF_KIND} AND ran AND refusal IS NULL AND completed_at > coalesce((
                SELECT reset_at FROM job_sizes
                WHERE repo_id = :repo_id AND workflow = coalesce(:workflow, '') AND name = :name
            ), 0)
        """
        latest = "ORDER BY completed_at DESC LIMIT :limit"
        rows = await self._database.read(
            f"""
            SELECT completed_at, 0, NULL, {_USED} FROM jobs JOIN job_usage ON job_id = id
            WHERE {_OF_KIND} AND completed_at IS NULL
            UNION ALL SELECT * FROM ({finished} AND is_whole {latest})
            UNION ALL SELECT * FROM (SELECT * FROM ({finished} {latest}) WHERE NOT is_whole)
            ORDER BY 1 DESC NULLS FIRST
            """,
            {**kind._asdict(), "limit": limit},
        )
        return [tuple(row)[1:] for row in rows]

    async def latest_labels(self, kind: JobKind) -> Labels:
        rows = await self._database.read(
            f"SELECT labels FROM jobs WHERE {_OF_KIND} ORDER BY completed_at DESC LIMIT 1",
            kind._asdict(),
        )
        return tuple(json.loads(rows[0]["labels"])) if rows else ()

    async def prune(self, before: float, limit: int) -> list[JobKind]:
        """Delete up to `limit` profiles older than `before`, and return their kinds."""
        async with self._database.transaction() as connection:
            rows = await connection.execute_fetchall(
                "SELECT rowid, repo_id, workflow, name FROM job_sizes WHERE learned_at < ? LIMIT ?",
                [before, limit],
            )
            await connection.executemany(
                "DELETE FROM job_sizes WHERE rowid = ?", [row[:1] for row in rows]
            )
        return [JobKind(repo_id, workflow or None, name) for _, repo_id, workflow, name in rows]
