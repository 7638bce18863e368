"""What the first release stored opens whole, and its running runners are adopted."""

import json
import sqlite3
from contextlib import closing
from importlib.resources import files

import pytest

from tests.e2e.test_persistent_fleets import EAGER, SLOW_POLL, run_a_job
from tests.e2e.test_reconciler import start_a_job
from tests.support.waiting import eventually

DEFAULT_POOL = "82bd73b0029e"  # what that release stored for a pool with default trust and no `env`


def store_as_format_5(state_dir, runners, recipe):
    for file in state_dir.glob("stablehand.db*"):
        file.unlink()
    scripts = sorted(files("app.store").joinpath("migrations").iterdir(), key=lambda s: s.name)
    with closing(sqlite3.connect(state_dir / "stablehand.db")) as database, database:
        database.executescript("".join(script.read_text() for script in scripts[:5]))
        database.execute("PRAGMA user_version = 5")
        for r in runners:
            old = {"name": r.name, "kind": r.kind, "pool": r.pool, "host": r.host}
            old |= {"target": r.target, "labels": r.labels, "state": r.state}
            old |= {"created_at": r.created_at, "state_since": r.state_since}
            old |= {"github_id": r.github_id, "job_id": r.job_id, "last_job_at": r.last_job_at}
            old |= {"draining": r.draining, "leaving": False, "recipe": recipe, "folder": None}
            name, kind, pool, host, target, labels, *rest = old.values()
            row = [name, name, kind, pool, host, *target, json.dumps(labels), *rest]
            database.execute(f"INSERT INTO runners VALUES ({','.join('?' * len(row))})", row)
            if r.kind == "persistent":
                (state_dir / "persistent" / f"{name}.json").write_text(json.dumps(old))


@pytest.mark.parametrize("pool_changed", [False, True])
async def test_runners_of_database_format_5_carry_on(hurried, pool_changed):
    pools = {"build": EAGER | {"max": 1}, "lint": {"labels": ["lint"]}}
    async with hurried.running(pools=pools, poll=SLOW_POLL) as sim:
        await run_a_job(hurried, "echo warm > cache")
        running = await start_a_job(hurried, ["lint"])
        await hurried.until_runners(1, "idle")
        runners = hurried.services.scaler.snapshot.runners
    listeners = set(hurried.listeners())
    store_as_format_5(hurried.state_dir, runners, "other" if pool_changed else DEFAULT_POOL)

    async with hurried.running():
        await hurried.clock.skip(10, step=0.5)
        job = await run_a_job(hurried, "cat cache")
        assert (job.output.strip(), len(sim.runners.made)) == ("warm", 2)
        assert (set(hurried.listeners()) == listeners) != pool_changed
        sim.runs.finish(running)
        await eventually(lambda: running.conclusion == "success")
        await hurried.until_runners(1)


async def test_an_idle_runner_that_may_hold_a_cache_from_any_branch_is_replaced(hurried):
    async with hurried.running(pools={"build": {"min": 2, "repos": ["acme/web"]}}) as sim:
        await hurried.until_runners(2, "idle")
        running = await start_a_job(hurried, ["build"])
        (idle,) = (runner for runner in sim.runners.present if runner is not running.runner)
    migration = files("app.store").joinpath("migrations/011_lent_caches.sql").read_text()
    with closing(sqlite3.connect(hurried.state_dir / "stablehand.db")) as database:
        database.executescript(migration)

    async with hurried.running():
        await hurried.clock.until(lambda: idle not in sim.runners.present, within=30)
        sim.runs.finish(running)
        await eventually(lambda: running.conclusion == "success")
