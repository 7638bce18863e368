"""The job hooks' decisions. Storing one again changes nothing."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

from app.store.database import FILE_NAME, Database, reading

_COLUMNS = "at, decision, entry, owner_kind, waited_s, ran_s, runner, repo, run_id, job"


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
    job: str = ""


def stored_limits(state_dir: Path) -> dict[str, Any]:
    """The stored settings that bear on the hooks, for a command that runs without the daemon."""
    if not (state_dir / FILE_NAME).exists():
        return {}
    with reading(state_dir / FILE_NAME) as connection:
        rows = connection.execute(
            "SELECT key, value FROM settings WHERE key LIKE 'admission.%' OR key LIKE '%.ceiling'"
        )
        return {key: json.loads(value) for key, value in rows}


class AdmissionStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def add(self, by_digest: Mapping[bytes, HookDecision]) -> int:
        """Returns how many were new."""
        async with self._database.transaction() as connection:
            cursor = await connection.executemany(
                f"INSERT OR IGNORE INTO admission_log (digest, {_COLUMNS}) VALUES (?{', ?' * 10})",
                ((digest, *astuple(decision)) for digest, decision in by_digest.items()),
            )
            return cursor.rowcount

    async def latest(self, since: float, limit: int) -> list[HookDecision]:
        rows = await self._database.read(
            f"SELECT {_COLUMNS} FROM admission_log WHERE at >= ? "
            "ORDER BY at DESC, rowid DESC LIMIT ?",
            [since, limit],
        )
        return [HookDecision(*row) for row in rows]

    async def totals(self, since: float) -> tuple[dict[str, int], float]:
        """How often each decision was made, and the sum of `waited_s`."""
        rows = await self._database.read(
            "SELECT decision, count(*), total(waited_s) FROM admission_log WHERE at >= ? "
            "GROUP BY decision",
            [since],
        )
        return {row[0]: row[1] for row in rows}, sum(row[2] for row in rows)

    async def origins(self, entries: Iterable[str]) -> dict[str, HookDecision]:
        """The first decision about each entry, which names its job. Oldest first."""
        rows = await self._database.read(
            f"SELECT {_COLUMNS}, min(rowid) FROM admission_log "
            "WHERE entry IN (SELECT value FROM json_each(?)) GROUP BY entry ORDER BY min(rowid)",
            [json.dumps(list(entries))],
        )
        return {row["entry"]: HookDecision(*row[:-1]) for row in rows}

    async def prune(self, before: float, limit: int) -> int:
        return await self._database.write(
            "DELETE FROM admission_log WHERE rowid IN "
            "(SELECT rowid FROM admission_log WHERE at < ? LIMIT ?)",
            [before, limit],
        )
