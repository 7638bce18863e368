"""Stores the settings edited on the page or the command line, and the daemon's own facts."""

import json
from collections.abc import Mapping
from typing import Any

from app.store.database import Database

_OVERRIDDEN = "settings.overridden"


class _JsonTable:
    table: str

    def __init__(self, database: Database) -> None:
        self._database = database

    async def load(self) -> dict[str, Any]:
        rows = await self._database.read(f"SELECT key, value FROM {self.table}")
        return {key: json.loads(value) for key, value in rows}

    async def get(self, key: str) -> Any:
        rows = await self._database.read(f"SELECT value FROM {self.table} WHERE key = ?", [key])
        return json.loads(rows[0][0]) if rows else None

    async def put(self, key: str, value: Any) -> None:
        await self._database.write(
            f"REPLACE INTO {self.table} VALUES (?, ?)", [key, json.dumps(value)]
        )

    async def delete(self, key: str) -> None:
        await self._database.write(f"DELETE FROM {self.table} WHERE key = ?", [key])


class Facts(_JsonTable):
    table = "facts"


class StoredSettings(_JsonTable):
    table = "settings"

    async def load_overridden(self) -> dict[str, str]:
        return dict(await Facts(self._database).get(_OVERRIDDEN) or {})

    async def store(self, key: str, value: Any, overridden: Mapping[str, str]) -> None:
        await Facts(self._database).put(_OVERRIDDEN, overridden)
        await self.put(key, value)
