"""Stores how much of each repo's history has been fetched, and each repo's cron lines."""

import json
from collections.abc import Iterable
from typing import NamedTuple

from app.model.job import CronLine, Run
from app.store.database import Database


class Span(NamedTuple):
    """The period whose runs have been fetched, by their time of creation."""

    oldest: float
    newest: float


class Backfills:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.spans: dict[int, Span] = {}
        self.cron_read_at: dict[int, float] = {}

    async def load(self) -> None:
        for repo_id, oldest, newest in await self._database.read("SELECT * FROM backfills"):
            self.spans[repo_id] = Span(oldest, newest)
        for repo_id, at in await self._database.read("SELECT repo_id, read_at FROM schedules"):
            self.cron_read_at[repo_id] = at

    async def save_span(self, repo_id: int, span: Span) -> None:
        await self._database.write("REPLACE INTO backfills VALUES (?, ?, ?)", [repo_id, *span])
        self.spans[repo_id] = span

    async def unseen(self, runs: list[Run]) -> list[Run]:
        """Return the runs whose latest attempt has no stored job."""
        rows = await self._database.read(
            "SELECT run_id, run_attempt FROM jobs WHERE run_id IN (SELECT value FROM json_each(?))",
            [json.dumps([run.id for run in runs])],
        )
        seen = set(map(tuple, rows))
        return [run for run in runs if (run.id, run.attempt) not in seen]

    async def save_cron_lines(self, repo_id: int, lines: Iterable[CronLine], now: float) -> None:
        text = json.dumps([(line.path, line.cron, line.timezone, line.runs_on) for line in lines])
        await self._database.write("REPLACE INTO schedules VALUES (?, ?, ?)", [repo_id, now, text])
        self.cron_read_at[repo_id] = now

    async def cron_lines(self) -> list[CronLine]:
        rows = await self._database.read(
            "SELECT repo_id, lines FROM schedules JOIN repos ON repos.id = repo_id "
            "WHERE installation_id IS NOT NULL AND NOT archived"
        )
        return [
            CronLine(repo_id, path, cron, timezone, tuple(map(tuple, runs_on)))
            for repo_id, lines in rows
            for path, cron, timezone, runs_on in json.loads(lines)
        ]
