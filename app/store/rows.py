"""Writing rows quickly."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

from aiosqlite import Connection
from pydantic_core import to_json

ROWS_AT_ONCE = 500


def replacing_rows(table: str, rows: Sequence[Sequence[Any]]) -> tuple[str, list[Any]]:
    """Many rows to a statement: `executemany` would queue for the GIL again after each one."""
    values = ", ".join([f"({', '.join('?' * len(rows[0]))})"] * len(rows))
    return f"REPLACE INTO {table} VALUES {values}", list(chain(*rows))


async def replace_rows(connection: Connection, table: str, rows: Sequence[Sequence[Any]]) -> None:
    for start in range(0, len(rows), ROWS_AT_ONCE):
        await connection.execute(*replacing_rows(table, rows[start : start + ROWS_AT_ONCE]))


def as_json(value: object) -> str:
    return to_json(value).decode()
