"""A million finished jobs in 1,000 repos, with their steps and usage, and hosts' samples."""

import json
import random
import sqlite3
import time
from contextlib import closing
from itertools import accumulate, count, islice

from app.model.job import JobStep
from app.model.samples import UsageSample
from app.store.samples import saving_samples
from app.store.steps import saving_steps

JOBS = 1_000_000
REPOS = 1000
DAYS = 89  # This is just inside the default retention.
HOSTS = ("local", "mini", "tower", "rack")
WORKFLOWS = {
    "CI": ("build", "test (1)", "test (2)", "test (3)", "package"),
    "Lint": ("lint", "types"),
    "Release": ("build", "publish"),
}
STEPS = ("Set up job", "Check out", "Restore the cache", "Build", "Test", "Complete job")
SAMPLED = 10_000  # Only a job's own page reads its samples, so only the latest jobs have any.
LABELS = ["self-hosted", "build"]
OUTCOMES = ["success"] * 17 + ["failure"] * 2 + ["cancelled"]
GB = 10**9


def add_repos(sim):
    """The busiest repo comes first."""
    return [sim.add_repo(f"acme/r{number}") for number in range(REPOS)]


def invent_history(path, repos):
    now = time.time()
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("PRAGMA cache_size = -500000")
        jobs = islice(_jobs(repos, now), JOBS)
        while batch := list(islice(jobs, 10_000)):
            _store(database, batch)
        profile = {"cpus": 2, "memory_bytes": 2 * GB, "duration_s": 450, "labels": LABELS}
        database.execute(
            "REPLACE INTO job_sizes (repo_id, workflow, name, profile, learned_at) "
            "SELECT repo_id, workflow, name, ?, ? FROM jobs GROUP BY 1, 2, 3",
            [json.dumps(profile), now],
        )
        minutes = [(now - 60 * ago, ago) for ago in range(DAYS * 1440, 0, -1)]
        database.executemany(
            "INSERT INTO host_samples (host, at, jobs, cores, load, memory_free_percent) "
            "VALUES (?, ?, ?, 32, ?, ?)",
            ((host, at, n % 16, n % 37, 20 + n % 60) for at, n in minutes for host in HOSTS),
        )
        database.executemany(
            "REPLACE INTO queue_samples (at, queued, running) VALUES (?, ?, ?)",
            ((at, n % 23, n % 64) for at, n in minutes),
        )


def _jobs(repos, now):
    """As in real organizations, a few repos have most jobs. The busiest has about an eighth."""
    chance, ids, labels = random.Random(0), count(1), json.dumps(LABELS)
    shares = list(accumulate(1 / rank for rank in range(1, len(repos) + 1)))
    for run in count(JOBS + 1):
        [repo] = chance.choices(repos, cum_weights=shares)
        [workflow] = chance.choices(list(WORKFLOWS), (6, 3, 1))
        for name, id in zip(WORKFLOWS[workflow], ids, strict=False):
            queued = now - 1500 - DAYS * 86400 * (1 - id / JOBS)
            started = queued + min(500, chance.expovariate(1 / 30))
            duration = chance.uniform(30, 900)
            yield {
                "id": id,
                "repo": repo.id,
                "run": run,
                "workflow": workflow,
                "name": name,
                "labels": labels,
                "conclusion": chance.choice(OUTCOMES),
                "queued": queued,
                "started": started,
                "ended": started + duration,
                "runner": f"stablehand-build-{id:08x}",
                "host": chance.choice(HOSTS),
                "cpu_s": duration * chance.uniform(0.5, 3),
                "memory": int(GB * chance.uniform(0.5, 1.6)),
            }


def _store(database, jobs):
    database.executemany(
        "INSERT INTO job_usage (job_id, pool, host, cpu_s, peak_memory_bytes) "
        "VALUES (:id, 'build', :host, :cpu_s, :memory)",
        jobs,
    )
    database.executemany(
        "INSERT INTO jobs (id, repo_id, run_id, workflow, name, labels, status, conclusion, "
        "queued_at, started_at, completed_at, runner_name) VALUES (:id, :repo, :run, :workflow, "
        ":name, :labels, 'completed', :conclusion, :queued, :started, :ended, :runner)",
        jobs,
    )
    steps = {job["id"]: _steps(job) for job in jobs}
    samples = {job["id"]: _samples(job) for job in jobs if job["id"] > JOBS - SAMPLED}
    for statement in saving_steps(steps) + saving_samples(samples):
        database.execute(*statement)


def _steps(job):
    start, each = int(job["started"]), int((job["ended"] - job["started"]) / len(STEPS))
    return [
        JobStep(name, start + n * each, start + (n + 1) * each, "success")
        for n, name in enumerate(STEPS)
    ]


def _samples(job):
    seconds = range(int(job["started"]), int(job["ended"]), 9)
    return [UsageSample(at, at % 4, job["memory"]) for at in seconds]
