"""Stores predicted bursts, their scores, and when each repo gained a second runner."""

import json
import sqlite3
from collections.abc import Mapping, Sequence

from app.model.runner import State
from app.model.spec import Lifecycle
from app.store.database import Database

Expected = tuple[int, str | None, int]  # The fields are a repo's id, a pool and a peak of jobs.


class ForecastStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def predict(self, hour: int, expected: Sequence[Expected]) -> None:
        """Store an hour's prediction, unless the hour was scored before the clock went back."""
        await self._database.write(
            "INSERT INTO forecasts (hour, predicted) VALUES (?, ?) "
            "ON CONFLICT (hour) DO UPDATE SET predicted = excluded.predicted WHERE hits IS NULL",
            [hour, json.dumps(expected)],
        )

    async def score(self, counts: Mapping[int, tuple[int, int, int]]) -> None:
        """Store the hits, false alarms and missed bursts of each hour."""
        async with self._database.transaction() as connection:
            await connection.executemany(
                "INSERT INTO forecasts VALUES (?, '[]', ?, ?, ?) ON CONFLICT (hour) DO UPDATE "
                "SET (hits, false_alarms, missed) = "
                "(excluded.hits, excluded.false_alarms, excluded.missed)",
                [(hour, *score) for hour, score in counts.items()],
            )

    async def totals(self, since: float) -> tuple[int, int, int]:
        [row] = await self._database.read(
            "SELECT total(hits), total(false_alarms), total(missed) FROM forecasts WHERE hour >= ?",
            [since],
        )
        return int(row[0]), int(row[1]), int(row[2])

    async def note_second_runners(self) -> int:
        """Record the repos that have two persistent or adopted runners. Return how many are new."""
        return await self._database.write(
            """
            INSERT OR IGNORE INTO second_runners
            SELECT target_id, created_at FROM (
                SELECT target_id, created_at,
                    row_number() OVER (PARTITION BY target_id ORDER BY created_at) AS nth
                FROM runners WHERE scope = 'repo' AND kind != ? AND state IN (?, ?, ?)
            ) WHERE nth = 2
            """,
            [Lifecycle.EPHEMERAL, State.IDLE, State.BUSY, State.OFFLINE],
        )

    async def prune(self, before: float, limit: int) -> int:
        return await self._database.write(
            "DELETE FROM forecasts "
            "WHERE hour IN (SELECT hour FROM forecasts WHERE hour < ? LIMIT ?)",
            [before, limit],
        )


def second_runners(connection: sqlite3.Connection) -> dict[int, float]:
    return dict(connection.execute("SELECT repo_id, added_at FROM second_runners").fetchall())


def to_score(
    connection: sqlite3.Connection, recent: float, last: float
) -> dict[int, list[Expected]]:
    """Return the predictions up to hour `last` whose score is missing or may still change."""
    rows = connection.execute(
        "SELECT hour, predicted FROM forecasts WHERE hour <= ? AND (hits IS NULL OR hour >= ?)",
        [last, recent],
    )
    return {hour: json.loads(predicted) for hour, predicted in rows}
