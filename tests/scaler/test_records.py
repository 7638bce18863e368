import asyncio
from dataclasses import replace

import pytest

from app.model.decision import Decision
from app.model.host import Reading
from app.model.runner import Kind
from app.scaler.fleet import Fleet
from app.store import retention
from app.store.database import Database
from app.store.supply import SupplyStore
from tests.scaler.test_lifecycle import RUNNER
from tests.support.clock import VirtualClock

STANDING = replace(RUNNER, name="sh-abc123-build-1", kind=Kind.PERSISTENT)


@pytest.fixture
async def database(tmp_path):
    async with Database.open(tmp_path / "live.db") as database:
        yield database


async def test_a_restored_database_knows_the_persistent_runners_of_today(database, tmp_path):
    store, removed = SupplyStore(database), replace(STANDING, name="sh-abc123-build-2")
    used = replace(STANDING, last_job_at=500.0)
    await store.save({r.key: r for r in (used, removed)}, [], {})
    await store.save({removed.key: None}, [], {})
    async with Database.open(tmp_path / "backup.db") as backup:
        assert await SupplyStore(backup).runners() == [used]


async def test_a_copied_database_gives_another_installation_no_runners(database):
    fleets = (Fleet(SupplyStore(database), id, [STANDING], {}) for id in ("abc123", "ffffff"))
    assert [len(fleet.runners) for fleet in fleets] == [1, 0]


async def test_old_rows_go_in_steps_and_only_while_the_date_is_trusted(database):
    store, clock, cutoff = SupplyStore(database), VirtualClock(), None
    times = [1.0] * (2 * retention.STEP_ROWS + 1) + [9.0]
    decisions = [Decision(at, "launch", None, None, None, "") for at in times]
    await store.save({STANDING.key: STANDING}, decisions, {})
    for at in (1.0, 9.0):
        await store.add_samples(at, 0, 0, {"local": (0, Reading())})

    async def counts():
        tables = ("decisions", "host_samples", "queue_samples", "runners")
        return [(await database.read(f"SELECT count(*) FROM {t}"))[0][0] for t in tables]

    pruner = asyncio.create_task(retention.keep_pruned([store], clock, lambda: cutoff))
    await clock.advance(retention.INTERVAL + 1)
    assert await counts() == [len(times), 2, 2, 1]
    cutoff = 5.0
    await clock.advance(retention.INTERVAL)
    assert await counts() == [1, 1, 1, 1]
    pruner.cancel()
