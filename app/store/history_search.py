"""Searches the finished jobs, a page at a time.

Jobs are listed by id, which GitHub gives out in order of creation. Every index ends in the id, so
the index of any one filter yields its jobs in order, and a late page costs no more than the first.
"""

from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from app.model.job import FAILURES
from app.store.file import reading_upgraded
from app.store.history import Connection, labels_from
from app.store.steps import steps_from
from app.store.usage import usage_from

FAILED = "failed"  # As a conclusion to search for, this stands for all of `FAILURES`.
_IDS = (-(2**63), 2**63 - 1)
_CONDITIONS = {
    "repo": "repo_id = :repo",
    "workflow": "workflow = :workflow COLLATE NOCASE",
    "pool": "pool = :pool",
    "host": "host = :host",
    "conclusion": "conclusion = :conclusion",
    # The plus sign stops SQLite from using this column's index, which would force a sort.
    "since": "+completed_at >= :since",
    "until": "+completed_at < :until",
}
# Each of these filters has an index, which is given with the name of its column of job ids.
_INDEXES = {
    "repo": ("jobs INDEXED BY jobs_by_repo", "id"),
    "workflow": ("jobs INDEXED BY jobs_by_workflow", "id"),
    "pool": ("job_usage INDEXED BY job_usage_by_pool", "job_id"),
    "host": ("job_usage INDEXED BY job_usage_by_host", "job_id"),
    "conclusion": ("jobs INDEXED BY jobs_by_conclusion", "id"),
}
_MOST_COUNTED = 100_000
_FIELDS = """
    finished_jobs.id, repos.name AS repo, workflow, finished_jobs.name, labels, conclusion,
    pool, host, queued_at, completed_at, wait_s, duration_s, cpu_s, peak_memory_bytes
"""
_AMONG = "IN (SELECT value FROM json_each(?))"


class HistoryFilter(NamedTuple):
    repo: str | None = None  # This is `owner/name`, or the name alone.
    workflow: str | None = None
    pool: str | None = None
    host: str | None = None
    conclusion: str | None = None
    since: float | None = None  # `since` and `until` apply to when a job finished.
    until: float | None = None
    before: int | None = None  # Only jobs with a lower id than this are listed.

    @property
    def is_reversed(self) -> bool:
        return self.since is not None and self.until is not None and self.since >= self.until


def search(path: Path, wanted: HistoryFilter, limit: int) -> list[dict[str, Any]]:
    """Return up to `limit` matching jobs, newest first, each with its usage, death and steps."""
    with reading_upgraded(path) as connection:
        ids = str(_matching_ids(connection, wanted, limit))
        rows = connection.execute(
            f"SELECT {_FIELDS} FROM finished_jobs LEFT JOIN repos ON repos.id = repo_id "
            f"WHERE finished_jobs.id {_AMONG} ORDER BY 1 DESC",
            [ids],
        ).fetchall()
        endings = _endings(connection, ids)
        return [{**row, "labels": labels_from(row["labels"]), **endings[row["id"]]} for row in rows]


def _endings(connection: Connection, ids: str) -> dict[int, dict[str, Any]]:
    rows = connection.execute(
        f"""
        SELECT id, runner_name, job_usage.*, iif(conclusion = 'success', NULL, steps) AS steps
        FROM jobs LEFT JOIN job_usage ON job_usage.job_id = id
            LEFT JOIN job_steps ON job_steps.job_id = id
        WHERE id {_AMONG}
        """,
        [ids],
    )
    return {
        row["id"]: {
            "usage": usage_from(row),
            "death": row["death"] if row["dead_runner"] == row["runner_name"] else None,
            "steps": steps_from(row["steps"]),
        }
        for row in rows
    }


def _matching_ids(connection: Connection, wanted: HistoryFilter, limit: int) -> list[int]:
    repos = _repo_ids(connection, wanted.repo) if wanted.repo else [None]
    conclusions = FAILURES if wanted.conclusion == FAILED else [wanted.conclusion]
    first, last = _id_range(connection, wanted)
    values = wanted._asdict() | {"first": first, "last": last, "limit": limit}
    ids = [
        id
        for repo, conclusion in product(repos, conclusions)
        for id in _job_ids(connection, values | {"repo": repo, "conclusion": conclusion})
    ]
    return sorted(ids, reverse=True)[:limit]


def _repo_ids(connection: Connection, name: str) -> list[int | None]:
    short_name = "substr(name, instr(name, '/') + 1)"
    sql = f"SELECT id FROM repos WHERE ? COLLATE NOCASE IN (name, {short_name})"
    return [id for (id,) in connection.execute(sql, [name])]


def _job_ids(connection: Connection, values: dict[str, Any]) -> list[int]:
    given = [name for name in _CONDITIONS if values[name] is not None]
    by_place = "pool" in given or "host" in given
    tables, id = "jobs NOT INDEXED", "id"
    if indexed := [name for name in given if name in _INDEXES]:
        # SQLite cannot know which value is rare, so it would often walk the wrong index.
        tables, id = _INDEXES[min(indexed, key=lambda name: _count(connection, name, values))]
    if by_place:
        tables += f" CROSS JOIN {'job_usage' if id == 'id' else 'jobs'} ON id = job_id"
    conditions = [f"{id} BETWEEN :first AND :last", *(_CONDITIONS[name] for name in given)]
    where = " AND ".join(["status = 'completed'", *conditions])
    sql = f"SELECT {id} FROM {tables} WHERE {where} ORDER BY {id} DESC LIMIT :limit"
    return [id for (id,) in connection.execute(sql, values)]


def _count(connection: Connection, name: str, values: dict[str, Any]) -> int:
    """Count the jobs that one filter matches, but stop at `_MOST_COUNTED`."""
    table, id = _INDEXES[name]
    where = f"{_CONDITIONS[name]} AND {id} BETWEEN :first AND :last"
    sql = f"SELECT count(*) FROM (SELECT 1 FROM {table} WHERE {where} LIMIT {_MOST_COUNTED})"
    return int(connection.execute(sql, values).fetchone()[0])


def _is_recent(connection: Connection, since: float) -> bool:
    """Tell whether so few jobs have ended since then that finding their first id is quick."""
    sql = "SELECT 1 FROM jobs WHERE completed_at >= ? LIMIT 1 OFFSET ?"
    return connection.execute(sql, [since, _MOST_COUNTED]).fetchone() is None


def _id_range(connection: Connection, wanted: HistoryFilter) -> tuple[int, int]:
    first, last = _IDS
    if wanted.until is not None or (
        wanted.since is not None and _is_recent(connection, wanted.since)
    ):
        first, last = connection.execute(
            "SELECT coalesce(min(id), 1), coalesce(max(id), 0) FROM jobs "
            "WHERE completed_at >= coalesce(?, 0) AND completed_at < coalesce(?, 1e12)",
            [wanted.since, wanted.until],
        ).fetchone()
    return first, last if wanted.before is None else min(last, wanted.before - 1)
