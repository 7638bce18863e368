"""Settings edited on the page or the command line, and the few facts that the daemon keeps."""

import json
from typing import Any

from app.store.database import Database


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


class StoredSettings(_JsonTable):
    table = "settings"


class Facts(_JsonTable):
    table = "facts"
