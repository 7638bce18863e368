"""Writing rows quickly."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

from aiosqlite import Connection
from pydantic_core import to_json

_ROWS_AT_ONCE = 500


async def replace_rows(connection: Connection, table: str, rows: Sequence[Sequence[Any]]) -> None:
    """Many rows to a statement: `executemany` would queue for the GIL again after each one."""
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        some = rows[start : start + _ROWS_AT_ONCE]
        values = ", ".join([f"({', '.join('?' * len(some[0]))})"] * len(some))
        await connection.execute(f"REPLACE INTO {table} VALUES {values}", list(chain(*some)))


def as_json(value: object) -> str:
    return to_json(value).decode()
