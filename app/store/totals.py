"""Reads the totals of each day's finished jobs."""

from collections.abc import Iterator
from datetime import date
from pathlib import Path
from typing import NamedTuple

from app.model.labels import Labels
from app.store.file import reading_upgraded
from app.store.history import labels_from, repo_names


class DayTotals(NamedTuple):
    """The totals of the jobs that finished on one UTC day and share the next six fields."""

    day: date
    repo: str
    workflow: str  # `workflow`, `pool` and `host` are empty if unknown.
    pool: str
    host: str
    labels: Labels
    conclusion: str
    jobs: int
    duration_s: float
    billable_minutes: int
    wait_s: float
    measured_jobs: int
    cpu_s: float


def totals_between(path: Path, first: date, last: date) -> Iterator[DayTotals]:
    """Yield the totals of the days from `first` to `last`, including pruned jobs.

    One statement reads both stored and pruned jobs, so that a job pruned meanwhile counts once.
    """
    key = "day, repo_id, workflow, pool, host, labels, conclusion"
    sql = f"""
        SELECT {key}, sum(jobs), sum(duration_s), sum(billable_minutes), sum(wait_s),
            sum(measured_jobs), sum(cpu_s)
        FROM job_totals
        WHERE completed_at >= strftime('%s', :first) + 0
            AND completed_at < strftime('%s', :last, '+1 day') + 0
        GROUP BY {key}
        UNION ALL SELECT * FROM pruned_totals WHERE day BETWEEN :first AND :last
    """
    with reading_upgraded(path) as connection:
        names = repo_names(connection)
        rows = connection.execute(sql, {"first": str(first), "last": str(last)})
        for day, repo_id, workflow, pool, host, labels, *rest in rows:
            repo = names.get(repo_id, f"repo {repo_id}")
            yield DayTotals(
                date.fromisoformat(day), repo, workflow, pool, host, labels_from(labels), *rest
            )
