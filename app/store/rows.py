"""Builds SQL statements that write many rows."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

from pydantic_core import to_json

ROWS_AT_ONCE = 500

Statement = tuple[str, Sequence[Any]]  # A statement is its SQL and its parameters.


def replacing_rows(table: str, rows: Sequence[Sequence[Any]]) -> list[Statement]:
    """Return statements of many rows each. `executemany` would wait for the GIL after each row."""
    statements: list[Statement] = []
    for start in range(0, len(rows), ROWS_AT_ONCE):
        some = rows[start : start + ROWS_AT_ONCE]
        values = ", ".join([f"({', '.join('?' * len(some[0]))})"] * len(some))
        statements.append((f"REPLACE INTO {table} VALUES {values}", list(chain(*some))))
    return statements


def deleting_rows(table: str, column: str, keys: Sequence[object]) -> Statement:
    sql = f"DELETE FROM {table} WHERE {column} IN (SELECT value FROM json_each(?))"
    return sql, [as_json(keys)]


def as_json(value: object) -> str:
    return to_json(value).decode()
