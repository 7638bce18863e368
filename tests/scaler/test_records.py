import asyncio
from dataclasses import replace

import pytest

from app.model.decision import Decision, Verb
from app.model.directory import Target
from app.model.host import Reading
from app.model.reason import because
from app.model.runner import Event, Runner, State, Step, StepFailure
from app.model.spec import Lifecycle, RunnerSpec
from app.settings import Settings
from app.store import retention
from app.store.database import Database
from app.store.fleet import Fleet
from app.store.supply import SupplyStore
from tests.support.clock import VirtualClock

SPEC = RunnerSpec(Lifecycle.PERSISTENT, Target("repo", 1), ("build",))
STANDING = Runner("sh-abc123-build-1", "build", "local", SPEC, State.IDLE, 0, 0)


@pytest.fixture
async def database(tmp_path):
    async with Database.open(tmp_path / "live.db") as database:
        yield database


async def saved(database, *runners):
    fleet = await Fleet.open(database, "abc123", Settings())
    for runner in runners:
        fleet.put(runner)
    await fleet.flush()
    return fleet


async def test_a_runner_comes_back_whole_with_its_failures_and_events(database):
    reason = because("with-last-words", what=because("exited-early", exit_code=1), words="Oh")
    events = (Event(5.0, because("jobs-queued", jobs=2, repo="a/b", labels=("x",)), Verb.LAUNCH),)
    runner = replace(STANDING, failures={Step.START: StepFailure(reason, 2, 9.0)}, events=events)
    await saved(database, runner)
    assert (await Fleet.open(database, "abc123", Settings())).runners == {runner.key: runner}


async def test_a_restored_database_knows_the_persistent_runners_of_today(database, tmp_path):
    used, removed = replace(STANDING, last_job_at=500.0), replace(STANDING, name="sh-abc123-b-2")
    fleet = await saved(database, used, removed)
    fleet.drop(removed.key)
    await fleet.flush()
    async with Database.open(tmp_path / "backup.db") as backup:
        assert (await Fleet.open(backup, "abc123", Settings())).runners == {used.key: used}


async def test_a_copied_database_gives_another_installation_no_runners(database):
    await saved(database, STANDING)
    assert not (await Fleet.open(database, "ffffff", Settings())).runners


async def test_old_rows_go_in_steps_and_only_while_the_date_is_trusted(database):
    store, clock, cutoff = SupplyStore(database), VirtualClock(), None
    times = [1.0] * (2 * retention.STEP_ROWS + 1) + [9.0]
    decisions = [Decision(at, Verb.LAUNCH, None, None, None, "") for at in times]
    await saved(database, STANDING)
    await store.add_decisions(decisions)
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
