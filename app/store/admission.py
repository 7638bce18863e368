"""Stores the job hooks' decisions. Storing a decision twice changes nothing."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

from app.model.labels import Labels
from app.model.size import JobKind
from app.store.database import Database
from app.store.file import FILE_NAME, reading

_COLUMNS = "at, decision, entry, owner_kind, waited_s, ran_s, runner, repo, run_id, job"
_logged = attrgetter(*_COLUMNS.split(", "))

# A hook is not told its job's id, so this join finds the job: the last one of that run which that
# runner took before the hook began. `:skew` is GitHub's clock minus ours. Both clocks count whole
# seconds, hence the margins.
_LINES = """
    (SELECT rowid AS position, *, at - waited_s - ran_s + :skew AS began FROM admission_log) AS line
    LEFT JOIN jobs ON jobs.id = (
        SELECT id FROM jobs
        WHERE run_id = CAST(line.run_id AS INTEGER) AND runner_name = line.runner
            AND started_at <= began + 2 AND coalesce(completed_at, began) >= began - 2
        ORDER BY started_at DESC, id DESC LIMIT 1
    )"""
_WITH_JOB = ", ".join([*(f"line.{c}" for c in _COLUMNS.split(", ")), "jobs.id", "jobs.name"])


@dataclass(frozen=True, slots=True)
class HookDecision:
    at: float
    decision: str
    entry: str
    owner_kind: str
    waited_s: float
    ran_s: float
    runner: str = ""
    repo: str = ""
    run_id: str = ""
    job: str = ""  # This is the job's key in the workflow file, which the legs of a matrix share.
    job_id: int | None = None  # This and `name` are None until GitHub has said which job it is.
    name: str | None = None


class JobKey(NamedTuple):
    """A job's key in its workflow file, by which the hooks know it, and its latest labels."""

    kind: JobKind
    key: str
    labels: Labels


def stored_limits(state_dir: Path) -> dict[str, Any]:
    """Return the stored settings that affect the hooks, without needing the daemon."""
    if not (state_dir / FILE_NAME).exists():
        return {}
    with reading(state_dir / FILE_NAME) as connection:
        rows = connection.execute(
            "SELECT key, value FROM settings WHERE key LIKE 'admission.%' "
            "OR key LIKE 'priorities%' OR key LIKE '%.ceiling' OR key LIKE '%.overtake_limit'"
        )
        return {key: json.loads(value) for key, value in rows}


class AdmissionStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def add(self, by_digest: Mapping[bytes, HookDecision]) -> int:
        """Store the decisions, and return how many were new."""
        async with self._database.transaction() as connection:
            cursor = await connection.executemany(
                f"INSERT OR IGNORE INTO admission_log (digest, {_COLUMNS}) VALUES (?{', ?' * 10})",
                ((digest, *_logged(decision)) for digest, decision in by_digest.items()),
            )
            return cursor.rowcount

    async def latest(self, since: float, limit: int, skew: float) -> list[HookDecision]:
        rows = await self._database.read(
            f"SELECT {_WITH_JOB} FROM {_LINES} WHERE at >= :since "
            "ORDER BY at DESC, position DESC LIMIT :limit",
            {"since": since, "limit": limit, "skew": skew},
        )
        return [HookDecision(*row) for row in rows]

    async def totals(self, since: float) -> tuple[dict[str, int], float]:
        """Return how often each decision was made, and the sum of `waited_s`."""
        rows = await self._database.read(
            "SELECT decision, count(*), total(waited_s) FROM admission_log WHERE at >= ? "
            "GROUP BY decision",
            [since],
        )
        return {row[0]: row[1] for row in rows}, sum(row[2] for row in rows)

    async def origins(self, entries: Iterable[str], skew: float) -> dict[str, HookDecision]:
        """Return the first decision about each queue entry, which names the entry's job."""
        rows = await self._database.read(
            f"SELECT {_WITH_JOB} FROM {_LINES} "
            "WHERE entry IN (SELECT value FROM json_each(:entries)) ORDER BY position DESC",
            {"entries": json.dumps(list(entries)), "skew": skew},
        )
        return {row["entry"]: HookDecision(*row) for row in rows}

    async def held_seconds(self, since: float, skew: float) -> dict[int, float]:
        """Return how long each job was held, by job id, for the holds that ended after `since`."""
        rows = await self._database.read(
            f"SELECT jobs.id, max(waited_s) FROM {_LINES} WHERE at >= :since AND jobs.id NOT NULL "
            "AND decision NOT IN ('held', 'released') GROUP BY jobs.id",
            {"since": since, "skew": skew},
        )
        return {row[0]: row[1] for row in rows}

    async def learn_keys(self, since: float, skew: float) -> None:
        """Record which key in its workflow file each recently finished job has.

        Running jobs are left out, because a job that seems to run may be the runner's previous one.
        """
        await self._database.write(
            "REPLACE INTO job_keys SELECT repo_id, coalesce(workflow, ''), name, job, labels, at "
            f"FROM {_LINES} WHERE at >= :since AND decision = 'released' AND completed_at NOT NULL "
            "ORDER BY at",
            {"since": since, "skew": skew},
        )

    async def keys(self) -> list[JobKey]:
        rows = await self._database.read("SELECT * FROM job_keys")
        return [
            JobKey(JobKind(repo_id, workflow or None, name), key, tuple(json.loads(labels)))
            for repo_id, workflow, name, key, labels, _ in rows
        ]

    async def prune(self, before: float, limit: int) -> int:
        await self._database.write("DELETE FROM job_keys WHERE seen_at < ?", [before])
        return await self._database.write(
            "DELETE FROM admission_log WHERE rowid IN "
            "(SELECT rowid FROM admission_log WHERE at < ? LIMIT ?)",
            [before, limit],
        )
