"""The monthly totals equal a count of the jobs, whatever was written and in whatever order."""

import json
import random
import sqlite3
from collections import Counter
from contextlib import closing
from datetime import UTC, date, datetime
from importlib.resources import files

import pytest

from app.capacity.usage.report import usage_report
from app.store.file import prepare

OCTOBER = datetime(2025, 10, 1, tzinfo=UTC).timestamp()
JOB = (
    "INTO jobs (id, repo_id, run_id, name, workflow, labels, status, conclusion, queued_at, "
    "started_at, completed_at) VALUES (:id, :repo, 1, 'x', :workflow, :labels, :status, "
    ":conclusion, :queued, :started, :ended)"
)
USAGE = "INTO job_usage (job_id, pool, host, cpu_s, held_s) VALUES (:id, :pool, :host, :cpu, :held)"
WRITES = [
    *[f"REPLACE {JOB}"] * 4,
    f"INSERT OR IGNORE {JOB}",
    f"INSERT {JOB} ON CONFLICT DO UPDATE SET conclusion = :conclusion",
    "UPDATE jobs SET workflow = :workflow WHERE id = :id",
    f"REPLACE {USAGE}",
    f"INSERT OR IGNORE {USAGE}",
    f"INSERT {USAGE} ON CONFLICT DO UPDATE SET host = :host, cpu_s = :cpu, held_s = :held",
]
NAMES = {
    "repo": "'repo ' || repo_id",
    "workflow": "'repo ' || repo_id || ': ' || coalesce(workflow, '(none)')",
    "pool": "coalesce(pool, '(none)')",
    "host": "coalesce(host, '(none)')",
}


def write_at_random(connection, chance, ids):
    for _ in range(10 * len(ids)):
        queued, done = OCTOBER + 3600 * chance.randrange(-48, 48), chance.random() < 0.8
        values = {
            "id": chance.choice(ids),
            "repo": chance.randrange(1, 4),
            "workflow": chance.choice(["CI", "Release", None]),
            "labels": json.dumps([chance.choice(["build", "gpu", "ubuntu-latest"])]),
            "status": "completed" if done else "in_progress",
            "conclusion": chance.choice(["success", "failure", "cancelled", "skipped", None]),
            "queued": queued,
            "started": chance.choice([queued + 15, queued + 45, None]),
            "ended": queued + 15 * chance.randrange(3, 40) if done else None,
            "pool": chance.choice(["a", "b", None]),
            "host": chance.choice(["mini", "tower", None]),
            "cpu": chance.choice([900, 1800, None]),
            "held": chance.choice([0, 15]),
        }
        connection.execute(chance.choice(WRITES), values)


def counted(connection):
    """Add up the stored jobs one by one, without the totals."""
    sums = Counter()
    for by, name in NAMES.items():
        for month, key, conclusion, duration, cpu in connection.execute(
            f"SELECT strftime('%Y-%m', completed_at, 'unixepoch'), {name}, conclusion, duration_s, "
            "cpu_s FROM finished_jobs WHERE ran AND (host NOT NULL OR labels NOT LIKE '%ubuntu%')"
        ):
            sums[month, by, key, "jobs"] += 1
            sums[month, by, key, "failed"] += conclusion == "failure"
            sums[month, by, key, "minutes"] += duration / 60
            sums[month, by, key, "cpu_hours"] += (cpu or 0) / 3600
    return +sums


def reported(path):
    sums = Counter()
    for month in (date(2025, 9, 1), date(2025, 10, 1)):
        for by in NAMES:
            report = usage_report(path, month, by, None)
            assert sum(report.minutes_by_day) == report.total.minutes
            for row in report.rows:
                assert row.jobs
                for figure in ("jobs", "failed", "minutes", "cpu_hours"):
                    sums[report.month, by, row.name, figure] = getattr(row, figure) or 0
    return +sums


@pytest.mark.parametrize("seed", range(5))
def test_totals_follow_every_write_and_outlive_the_jobs(tmp_path, seed):
    prepare(path := tmp_path / "db")
    chance = random.Random(seed)
    with closing(sqlite3.connect(path)) as connection:
        write_at_random(connection, chance, range(1, 100))
        connection.commit()
        assert reported(path) == (expected := counted(connection)) != {}
        pruned = [id for (id,) in connection.execute("SELECT id FROM finished_jobs WHERE ran")]
        connection.execute("DELETE FROM jobs")
        write_at_random(connection, chance, pruned)
        connection.commit()
    assert reported(path) == expected


def test_an_upgrade_keeps_the_totals_of_stored_and_of_pruned_jobs(tmp_path):
    path, chance = tmp_path / "db", random.Random(0)
    scripts = sorted(files("app.store").joinpath("migrations").iterdir())[:14]
    with closing(sqlite3.connect(path)) as old:
        old.executescript("".join(s.read_text() for s in scripts) + "PRAGMA user_version = 14;")
        write_at_random(old, chance, range(1, 300))
        expected = counted(old)
        old.execute("DELETE FROM jobs WHERE id % 2")
        write_at_random(
            old, chance, [id for (id,) in old.execute("SELECT id FROM pruned_jobs")][:9]
        )
        old.commit()
        assert old.execute("SELECT sum(jobs) FROM pruned_totals").fetchone()[0] > 20
    prepare(path)
    assert reported(path) == expected
