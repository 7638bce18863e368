"""Reads the totals of a month's finished jobs, which triggers keep as the jobs are written."""

import sqlite3
from collections.abc import Iterator
from typing import Literal, NamedTuple

from app.model.labels import github_hosted
from app.store.history import labels_from

Dimension = Literal["day", "workflow", "pool", "host"]


class UsageTotals(NamedTuple):
    jobs: int = 0
    succeeded: int = 0
    failed: int = 0
    cancelled: int = 0
    duration_s: float = 0
    billable_minutes: int = 0
    wait_s: float = 0
    measured_jobs: int = 0
    cpu_s: float = 0


def self_hosted_totals(
    connection: sqlite3.Connection, month: str, dimension: Dimension
) -> Iterator[tuple[int, str, UsageTotals]]:
    """Yield a repo's id, a name and totals. One name can come several times.

    Only workflows have a repo. A name is empty if it is unknown.
    """
    rows = connection.execute(
        f"SELECT repo_id, name, labels, {', '.join(UsageTotals._fields)} FROM monthly_totals "
        "WHERE month = ? AND dimension = ? AND jobs > 0",
        [month, dimension],
    )
    for repo_id, name, labels, *figures in rows:
        if not github_hosted(labels_from(labels)):
            yield repo_id, name, UsageTotals(*figures)
