"""Stores drained hosts, cooldowns, failed launches, decisions and each minute's samples."""

import json
import sqlite3
from collections.abc import Iterable, Mapping
from dataclasses import asdict, astuple
from typing import Any

from pydantic import TypeAdapter

from app.model.decision import Decision
from app.model.directory import Target
from app.model.host import Reading
from app.model.reason import Reason
from app.store.database import Database
from app.store.runner_records import with_reasons
from app.store.settings import Facts

_PUT_SAMPLE = """
    INSERT INTO host_samples VALUES (
        :host, :at, :jobs, :cores, :load, :free_disk, :pressure, :memory_free_percent,
        :swapins_per_s
    )"""
_DECISION_COLUMNS = "at, verb, pool, host, target, reason, dry_run, by_hand"
_AGEING = {"decisions": "at", "host_samples": "at", "queue_samples": "at", "growth": "grown_at"}


# This maps a pool with a cooldown, and a target, to when the pool last grew for that target.
Growth = Mapping[tuple[str, Target], float]
LaunchPlace = tuple[str, str | Target]  # This is a pool with a host or a target.
# These are the fields of the planner's `Backoff`.
BackoffRow = tuple[int, float, float, Reason, str, float]

_BACKOFFS = TypeAdapter(list[tuple[LaunchPlace, BackoffRow]])


class SupplyStore:
    def __init__(self, database: Database) -> None:
        self.grown_at: Growth = {}  # This and `backoffs` mirror what the database holds.
        self.backoffs: Mapping[LaunchPlace, BackoffRow] = {}
        self._database = database

    async def load(self) -> None:
        rows = await self._database.read("SELECT pool, scope, target_id, grown_at FROM growth")
        self.grown_at = {(pool, Target(scope, id)): at for pool, scope, id, at in rows}
        text = await Facts(self._database).get("backoffs") or "[]"
        self.backoffs = dict(_BACKOFFS.validate_python(json.loads(text, object_hook=with_reasons)))

    def holds(self, grown_at: Growth, backoffs: Mapping[LaunchPlace, BackoffRow]) -> bool:
        return (grown_at, backoffs) == (self.grown_at, self.backoffs)

    async def save(self, grown_at: Growth, backoffs: Mapping[LaunchPlace, BackoffRow]) -> None:
        if backoffs != self.backoffs:
            text = _BACKOFFS.dump_json(list(backoffs.items())).decode()
            await Facts(self._database).put("backoffs", text)
            self.backoffs = backoffs
        if grown_at != self.grown_at:
            rows = [(pool, *target, at) for (pool, target), at in grown_at.items()]
            async with self._database.transaction() as db:
                await db.execute("DELETE FROM growth")
                await db.executemany("INSERT INTO growth VALUES (?, ?, ?, ?)", rows)
            self.grown_at = grown_at

    async def add_decisions(self, decisions: Iterable[Decision]) -> None:
        sql = f"INSERT INTO decisions ({_DECISION_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
        async with self._database.transaction() as db:
            await db.executemany(sql, [astuple(decision) for decision in decisions])

    async def decisions(self, limit: int) -> list[Decision]:
        """Return the latest `limit` decisions, newest first."""
        sql = f"SELECT {_DECISION_COLUMNS} FROM decisions ORDER BY id DESC LIMIT ?"
        return [
            Decision(**_with_flags(row, "dry_run", "by_hand"))
            for row in await self._database.read(sql, [limit])
        ]

    async def drained_hosts(self) -> set[str]:
        return {host for (host,) in await self._database.read("SELECT host FROM drained_hosts")}

    async def set_drained(self, host: str, drained: bool) -> None:
        if drained:
            await self._database.write("REPLACE INTO drained_hosts VALUES (?)", [host])
        else:
            await self._database.write("DELETE FROM drained_hosts WHERE host = ?", [host])

    async def add_samples(
        self, at: float, queued: int, running: int, hosts: Mapping[str, tuple[int, Reading]]
    ) -> None:
        """Store one sample of the queue and of each host. `hosts` has (running jobs, reading)."""
        rows = [
            {"host": host, "at": at, "jobs": jobs, **asdict(reading)}
            for host, (jobs, reading) in hosts.items()
        ]
        async with self._database.transaction() as db:
            await db.execute("REPLACE INTO queue_samples VALUES (?, ?, ?)", [at, queued, running])
            await db.executemany(_PUT_SAMPLE, rows)

    async def prune(self, before: float, limit: int) -> int:
        removed = 0
        for table, column in _AGEING.items():
            old = f"SELECT rowid FROM {table} WHERE {column} < ? LIMIT ?"
            sql = f"DELETE FROM {table} WHERE rowid IN ({old})"
            removed += await self._database.write(sql, [before, limit])
        return removed


def _with_flags(row: sqlite3.Row, *flags: str) -> dict[str, Any]:
    return dict(row) | {flag: bool(row[flag]) for flag in flags}
