"""Runners, drains, cooldowns, decisions and the samples of each minute."""

import asyncio
import json
import sqlite3
from collections.abc import Iterable, Mapping
from dataclasses import asdict, astuple
from typing import Any

from app.model.decision import Decision
from app.model.directory import Target
from app.model.host import Reading
from app.model.runner import Kind, Runner, State
from app.store.database import Database
from app.store.spares import Spares

_PUT_RUNNER = """
    REPLACE INTO runners VALUES (
        :key, :name, :kind, :pool, :host, :scope, :target_id, :labels, :state, :created_at,
        :state_since, :github_id, :job_id, :last_job_at, :draining, :leaving, :recipe, :folder
    )"""
_PUT_SAMPLE = """
    INSERT INTO host_samples VALUES (
        :host, :at, :jobs, :cores, :load, :free_disk, :pressure, :memory_free_percent,
        :swapins_per_s
    )"""
_DECISION_COLUMNS = "at, verb, pool, host, target, reason, dry_run, by_hand"
_AGEING = {"decisions": "at", "host_samples": "at", "queue_samples": "at", "growth": "grown_at"}


class SupplyStore:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._spares = Spares(database.path.with_name("persistent"))

    async def runners(self) -> list[Runner]:
        """A spare copy is written first, so it is never the older one."""
        stored = map(_runner, await self._database.read("SELECT * FROM runners"))
        return list({runner.key: runner for runner in (*stored, *self._spares.load())}.values())

    async def growth(self) -> dict[tuple[str, Target], float]:
        rows = await self._database.read("SELECT pool, scope, target_id, grown_at FROM growth")
        return {(pool, Target(scope, id)): at for pool, scope, id, at in rows}

    async def save(
        self,
        runners: Mapping[str, Runner | None],
        decisions: Iterable[Decision],
        growth: Mapping[tuple[str, Target], float],
    ) -> None:
        """One transaction. `runners` is by key, with None for each that is gone."""
        if persistent := self._spares.among(runners):
            await asyncio.to_thread(self._spares.save, persistent)
        async with self._database.transaction() as db:
            if present := [_row(runner) for runner in runners.values() if runner]:
                await db.executemany(_PUT_RUNNER, present)
            if gone := [[key] for key, runner in runners.items() if runner is None]:
                await db.executemany("DELETE FROM runners WHERE key = ?", gone)
            if rows := [astuple(decision) for decision in decisions]:
                sql = f"INSERT INTO decisions ({_DECISION_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
                await db.executemany(sql, rows)
            if grown := [(pool, *target, at) for (pool, target), at in growth.items()]:
                await db.executemany("REPLACE INTO growth VALUES (?, ?, ?, ?)", grown)

    async def decisions(self, limit: int) -> list[Decision]:
        """Newest first."""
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
        """`hosts` gives the jobs running on each, and its reading."""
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


def _row(runner: Runner) -> dict[str, Any]:
    scope, target_id = runner.target
    stored = {"scope": scope, "target_id": target_id, "labels": json.dumps(runner.labels)}
    return asdict(runner) | stored | {"key": runner.key}


def _runner(row: sqlite3.Row) -> Runner:
    fields = _with_flags(row, "draining", "leaving")
    del fields["key"]
    fields["target"] = Target(fields.pop("scope"), fields.pop("target_id"))
    fields |= {"kind": Kind(row["kind"]), "state": State(row["state"])}
    fields["labels"] = tuple(json.loads(row["labels"]))
    return Runner(**fields)


def _with_flags(row: sqlite3.Row, *flags: str) -> dict[str, Any]:
    return dict(row) | {flag: bool(row[flag]) for flag in flags}
