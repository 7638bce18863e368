"""A second daemon is restored from the first one's backup, and both run."""

import shutil
from contextlib import asynccontextmanager

import pytest

from app.daemon import running
from app.settings.live import LiveSettings
from tests.e2e.test_persistent_fleets import run_a_job
from tests.e2e.test_reconciler import ONE
from tests.support.waiting import eventually

WARM = {"build": {"min": 1, "repos": ["acme/web"]}}


@asynccontextmanager
async def twin_of(hurried, root="runners"):
    """It has its own copy of the state, as the first daemon left it just now."""
    await hurried.services.fleet.flush()
    folder = hurried.folder / "twin"
    shutil.copytree(hurried.state_dir, folder / "state", symlinks=True)
    for name in ("app.pem", "secret"):
        shutil.copy(hurried.folder / name, folder)
    config = hurried.config_path.read_text().replace('root = "runners"', f'root = "{root}"')
    (folder / "config.toml").write_text(config)
    async with running(LiveSettings(folder / "config.toml", {}), hurried.clock) as daemon:
        yield daemon.services


def tells_of_a_twin(services):
    return any("twin" in problem.summary for problem in services.monitor.problems)


async def test_neither_deletes_the_others_runners_and_both_say_so(hurried):
    async with hurried.running(pools=WARM) as sim:
        await hurried.until_runners(1, "idle")
        async with twin_of(hurried) as twin:
            await eventually(lambda: len(hurried.listeners()) == 2)
            both = hurried.services, twin
            await hurried.clock.until(lambda: all(map(tells_of_a_twin, both)), within=150, step=3)
            await hurried.clock.skip(130, step=5)
            assert [runner.online for runner in sim.runners.made.values()] == [True, True]


async def test_a_twin_leaves_the_labels_and_folder_of_a_persistent_runner_alone(hurried):
    async with hurried.running(pools=ONE):
        runner = (await run_a_job(hurried, "echo warm > cache")).runner
        await hurried.until_runners(1, "idle")
        async with twin_of(hurried) as twin:
            await twin.controls.drain_host("local")
            await twin.controls.remove_runner(runner.name)
            await hurried.clock.until(lambda: tells_of_a_twin(twin), within=150, step=3)
        assert (await run_a_job(hurried, "cat cache")).output.strip() == "warm"


async def test_twins_that_share_a_root_both_say_so(hurried):
    async with hurried.running():
        await run_a_job(hurried)
        async with twin_of(hurried, root=hurried.root) as twin:
            both = hurried.services, twin
            await hurried.clock.until(lambda: all(map(tells_of_a_twin, both)), within=90)


async def test_a_twin_with_a_new_id_leaves_the_folder_that_it_shared_alone(hurried):
    async with hurried.running(pools=ONE):
        await run_a_job(hurried, "echo warm > cache")
        await hurried.until_runners(1, "idle")
    # This is a twin's state as it stops: the folder bears its mark, and it has the other's records.
    (hurried.state_dir / "install-id").unlink()
    async with hurried.running():
        await hurried.clock.skip(90, step=5)
        assert await hurried.runners() == []
    assert (len(hurried.listeners()), len(list(hurried.root.rglob("cache")))) == (1, 1)


@pytest.mark.parametrize("pools", [WARM, ONE], ids=["ephemeral", "persistent"])
async def test_a_reboot_is_not_taken_for_a_twin(hurried, pools):
    async with hurried.running(pools=pools):
        await run_a_job(hurried)
        await hurried.until_runners(1, "idle")
    hurried.kill_processes()
    async with hurried.running() as sim:
        await run_a_job(hurried)
        await hurried.clock.skip(90, step=5)
        assert (tells_of_a_twin(hurried.services), len(sim.runners.present)) == (False, 1)
