"""Keeps the rows of this installation's runners, in memory and in the database.

Memory changes first and the database follows. Code that must not act before a change is on disk
awaits `flush`. Everything else goes on, even while the disk is full.
"""

import asyncio
import json
import re
import secrets
from collections.abc import Iterable, Mapping
from typing import Self

from cachetools import LRUCache

from app.model.runner import Runner
from app.model.spec import Lifecycle
from app.settings import Settings
from app.store.database import Database
from app.store.rows import deleting_rows, replacing_rows
from app.store.runner_records import dump, parse
from app.store.spares import Spares


class Fleet:
    @classmethod
    async def open(cls, database: Database, install_id: str, settings: Settings) -> Self:
        spares = Spares(database.path.with_name("persistent"))
        rows = await database.read("SELECT record FROM runners")
        stored = [parse(record, settings) for (record,) in rows]
        # A spare copy is written before its row and so is never older. The copy therefore wins.
        fleet = cls(database, spares, install_id, [*stored, *spares.load(settings)])
        fleet.unsaved.update(fleet.runners)  # The first flush stores any migrated records.
        return fleet

    def __init__(
        self, database: Database, spares: Spares, install_id: str, runners: Iterable[Runner]
    ) -> None:
        self._database = database
        self._spares = spares
        self._prefix = f"sh-{install_id}-"
        # If the database was copied from another installation, its runners are not ours to touch.
        self.runners = {
            runner.key: runner
            for runner in runners
            if runner.kind is Lifecycle.ADOPTED or runner.name.startswith(self._prefix)
        }
        # These are the last rows of runners that are gone.
        self._dropped = LRUCache[str, Runner](256)
        self.unsaved: set[str] = set()
        self._flushing = asyncio.Lock()

    def new_name(self, pool: str) -> str:
        """Return a runner name that is never reused, and is also valid for a container or a Pod."""
        return f"{self._stem(pool)}-{secrets.token_hex(4)}"

    def pool_of(self, name: str, pools: Iterable[str]) -> str | None:
        return next((pool for pool in pools if name.rpartition("-")[0] == self._stem(pool)), None)

    def is_stray(self, name: str) -> bool:
        """Return whether the name bears this installation's id but has no row."""
        return name.startswith(self._prefix) and name not in self.runners

    def has_had(self, name: str) -> bool:
        """Return whether the name is one of our runners, or was until recently."""
        return name in self.runners or name in self._dropped

    def latest(self, runner: Runner) -> Runner:
        """Return the runner's latest row, even shortly after the runner is gone."""
        return self.runners.get(runner.key) or self._dropped.get(runner.key, runner)

    def put(self, runner: Runner) -> None:
        self.runners[runner.key] = runner
        self.unsaved.add(runner.key)

    def drop(self, key: str) -> None:
        if runner := self.runners.pop(key, None):
            self._dropped[key] = runner
        self.unsaved.add(key)

    async def flush(self) -> None:
        """Write all unsaved rows. Launches that begin together share one transaction."""
        async with self._flushing:
            runners, self.unsaved = {key: self.runners.get(key) for key in self.unsaved}, set()
            try:
                if runners:
                    await self._save(runners)
            except BaseException:
                self.unsaved.update(runners)
                raise

    async def _save(self, runners: Mapping[str, Runner | None]) -> None:
        if persistent := self._spares.among(runners):
            await asyncio.to_thread(self._spares.save, persistent)
        present = [_row(runner) for runner in runners.values() if runner]
        statements = replacing_rows("runners", present)
        if gone := [key for key, runner in runners.items() if runner is None]:
            statements.append(deleting_rows("runners", "key", gone))
        await self._database.write_all(statements)

    def _stem(self, pool: str) -> str:
        return self._prefix + re.sub("[^a-z0-9]", "-", pool.lower())


def _row(r: Runner) -> tuple[object, ...]:
    what = (r.key, r.name, r.kind, r.pool, r.host, *r.target, json.dumps(r.labels))
    return (*what, r.state, r.created_at, r.state_since, r.draining, r.leaving, dump(r))
