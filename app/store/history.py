"""Long reads of past jobs and samples, which run on a connection from `reading`."""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from app.model.directory import Repo, Target
from app.model.job import Job
from app.model.labels import Labels
from app.model.runner import Runner, State
from app.model.spec import Lifecycle, RunnerSpec
from app.store.database import Database
from app.store.file import reading

Connection = sqlite3.Connection

PAST_JOB = """
    repo_id, labels, queued_at, wait_s, duration_s, run_id, name, workflow, conclusion, pool, host,
    cpu_s, peak_memory_bytes, id
"""


class PastJob(NamedTuple):
    repo_id: int
    labels: Labels
    queued_at: float
    wait: float
    duration: float
    run_id: int
    name: str
    workflow: str | None
    conclusion: str | None
    pool: str | None
    host: str | None
    cpu_s: float | None
    peak_memory_bytes: int | None
    id: int

    @property
    def began_at(self) -> float:
        """The job's work began at this time, which is after any hold by the job hooks."""
        return self.queued_at + self.wait

    @property
    def mean_cpus(self) -> float | None:
        return None if self.cpu_s is None else self.cpu_s / max(self.duration, 1)


@lru_cache(maxsize=4096)
def labels_from(text: str) -> Labels:
    return tuple(json.loads(text))


def past_jobs(connection: sqlite3.Connection, since: float = 0) -> Iterator[PastJob]:
    """Yield the jobs that really ran, in the order in which they were queued."""
    rows = connection.execute(
        f"""
        SELECT {PAST_JOB} FROM finished_jobs
        WHERE ran AND queued_at >= ? AND +repo_id IN (SELECT id FROM repos)
        ORDER BY queued_at, id
        """,
        [since],
    )
    return map(past_job, rows)


def past_job(row: sqlite3.Row) -> PastJob:
    repo_id, labels, *rest = row
    return PastJob(repo_id, labels_from(labels), *rest)


def repo_names(connection: sqlite3.Connection) -> dict[int, str]:
    return dict(connection.execute("SELECT id, name FROM repos").fetchall())


def load_samples(connection: sqlite3.Connection, since: float) -> Iterator[sqlite3.Row]:
    """Yield rows of (host, jobs, load, cores, memory was under pressure), ordered by host."""
    return connection.execute(
        "SELECT host, jobs, load, cores, coalesce(pressure, 'normal') != 'normal' "
        "FROM host_samples WHERE at >= ? AND load IS NOT NULL AND cores > 0 ORDER BY host",
        [since],
    )


def lasting_runners(connection: sqlite3.Connection) -> list[tuple[str, Runner]]:
    """Return the persistent and adopted runners in service, each with its target's name."""
    rows = connection.execute(
        """
        SELECT runners.*, coalesce(repos.name, installations.account) AS target_name FROM runners
        LEFT JOIN repos ON scope = 'repo' AND repos.id = target_id
        LEFT JOIN installations ON scope = 'org' AND installations.id = target_id
        WHERE kind != ? AND state NOT IN (?, ?, ?) AND NOT draining AND NOT leaving
            AND target_name IS NOT NULL
        ORDER BY created_at
        """,
        [Lifecycle.EPHEMERAL, State.UNREGISTERED, State.RETIRING, State.GONE],
    )
    return [(row["target_name"], _runner(row)) for row in rows]


def _runner(row: sqlite3.Row) -> Runner:
    return Runner(
        name=row["name"],
        pool=row["pool"],
        host=row["host"],
        spec=RunnerSpec(
            Lifecycle(row["kind"]),
            Target(row["scope"], row["target_id"]),
            labels_from(row["labels"]),
        ),
        state=State(row["state"]),
        created_at=row["created_at"],
        state_since=row["state_since"],
    )


def stored_settings(path: Path) -> dict[str, Any]:
    with reading(path) as connection:
        rows = connection.execute("SELECT key, value FROM settings")
        return {key: json.loads(value) for key, value in rows}


def extent(path: Path) -> tuple[int, float | None, int]:
    """Return figures that change whenever there is new history to learn from.

    They are the number of finished jobs, the time at which the last one finished, and the number of
    samples of busy hosts.
    """
    with reading(path) as connection:
        jobs, latest = connection.execute(
            "SELECT count(*), max(completed_at) FROM jobs WHERE completed_at IS NOT NULL"
        ).fetchone()
        samples = connection.execute("SELECT count(*) FROM host_samples WHERE jobs").fetchone()
    return jobs, latest, samples[0]


async def import_history(
    database: Database,
    repos: Iterable[Repo],
    jobs: Iterable[Job],
    loads: Iterable[tuple[str, float, int, float, float, int]],
    queue: Iterable[tuple[float, int, int]],
    second_runner: tuple[int, float],
) -> None:
    """Insert a made-up history. Each of `loads` is (host, time, jobs, load, free memory, cores)."""
    async with database.transaction() as connection:
        await connection.executemany(
            "INSERT OR IGNORE INTO repos (id, name) VALUES (?, ?)",
            [(repo.id, repo.name) for repo in repos],
        )
        await connection.executemany(
            "INSERT INTO jobs (id, repo_id, run_id, name, labels, status, conclusion, queued_at, "
            "started_at, completed_at, workflow, branch) VALUES (:id, :repo_id, :run_id, :name, "
            ":labels, :status, :conclusion, :queued_at, :started_at, :completed_at, :workflow, "
            ":branch)",
            [{**asdict(job), "labels": json.dumps(job.labels)} for job in jobs],
        )
        await connection.executemany(
            "INSERT INTO host_samples (host, at, jobs, load, memory_free_percent, cores) "
            "VALUES (?, ?, ?, ?, ?, ?)",
            loads,
        )
        await connection.executemany("REPLACE INTO queue_samples VALUES (?, ?, ?)", queue)
        await connection.execute("REPLACE INTO second_runners VALUES (?, ?)", second_runner)
