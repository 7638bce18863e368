"""The reconciler outside `live`, beside a host that is down or renamed, and among stale folders."""

import asyncio
import shutil

import pytest

from app.backends.process import ProcessBackend
from app.scaler.hosts.backend import BackendError
from tests.e2e.test_persistent_fleets import SLOW_POLL, hand_register, listen, run_a_job
from tests.e2e.test_reconciler import ONE
from tests.support.waiting import eventually


@pytest.mark.parametrize(
    ("change", "state"),
    [
        ({"labels": ["build", "gpu"]}, "idle"),
        ({"lifecycle": "ephemeral"}, "idle"),
        ({"events": ["schedule"]}, "offline"),
    ],
)
async def test_settings_that_are_tried_in_a_dry_run_cost_no_workspace(hurried, change, state):
    async with hurried.running(pools=ONE, poll=SLOW_POLL) as sim:
        runner = (await run_a_job(hurried, "echo warm > cache")).runner
        before = dict(hurried.config)
        hurried.configure(autoscale="dry-run", pools={"build": change})
        await eventually(lambda: hurried.services.scaler.snapshot.runners[0].outdated)
        await hurried.clock.skip(20)
        await hurried.until_runners(1, state)
        assert list(sim.runners.made.values()) == sim.runners.present == [runner]
        hurried.config = before
        hurried.configure()
        assert (await run_a_job(hurried, "cat cache")).output.strip() == "warm"


async def test_a_host_that_is_down_holds_up_no_renewal_on_another(hurried, monkeypatch):
    instances = ProcessBackend.instances

    async def local_is_down(backend):
        if backend._context.host == "local":
            raise BackendError("no route")
        return await instances(backend)

    hosts = {"other": hurried.config["hosts"]["local"]}
    async with hurried.running(hosts=hosts, pools={"build": {"lifecycle": "persistent"}}):
        scaler = hurried.services.scaler
        await eventually(lambda: scaler.snapshot.directory.repos)
        await hurried.services.controls.add_runner("build", "acme/web", "local")
        reachable = await hurried.services.controls.add_runner("build", "acme/web", "other")
        await hurried.until_runners(2, "idle")
        monkeypatch.setattr(ProcessBackend, "instances", local_is_down)
        await hurried.clock.until(lambda: scaler.snapshot.hosts["local"].problem, within=30)
        hurried.configure(pools={"build": {"events": ["push"]}})
        await hurried.clock.until(lambda: hurried.sim.runners.named(reachable.name).removed_at, 60)


async def test_a_stale_copy_of_an_adopted_runners_folder_costs_no_requests(hurried):
    folder = await hand_register(hurried, hurried.repo)
    for copy in ("a-copy", "z-copy"):
        shutil.copytree(folder, folder.with_name(copy), symlinks=True)
    await listen(folder)
    reads = hurried.sim.faults.delay(0, path="/runners$")
    async with hurried.running(hosts={"local": {"runner_dirs": ["fleet/*"]}}, pools=None):
        await eventually(lambda: reads.struck)
        await hurried.clock.skip(15, step=0.5)
        assert reads.struck <= 3
        await hurried.until_runners(1, "idle")
        assert hurried.services.scaler.snapshot.runners[0].folder == str(folder)


async def test_an_adopted_runner_keeps_its_history_when_its_host_is_renamed(hurried):
    await listen(await hand_register(hurried, hurried.repo))
    async with hurried.running(hosts={"local": {"runner_dirs": ["fleet/*"]}}, pools=None):
        job = hurried.sim.queue(hurried.repo, ["build"], duration=None)
        await hurried.until_runners(1, "busy")
        hurried.sim.runs.finish(job)
        await hurried.until_runners(1, "idle")
    async with hurried.running(hosts={"local": None, "mini": hurried.config["hosts"]["local"]}):
        rows = hurried.services.fleet.runners.values()
        await eventually(lambda: [row.host for row in rows] == ["mini"])
        assert all(row.last_job_at for row in rows)


async def test_a_host_can_leave_the_settings_while_its_package_is_fetched(hurried, monkeypatch):
    asked, left = asyncio.Event(), asyncio.Event()

    async def slowly(_):
        asked.set()
        await left.wait()

    monkeypatch.setattr(ProcessBackend, "pull_images", slowly)
    async with hurried.running():
        await asked.wait()
        hurried.configure(hosts={"local": None, "mini": hurried.config["hosts"]["local"]})
        await eventually(lambda: list(hurried.services.hosts.monitors) == ["mini"])
        left.set()
        await run_a_job(hurried)


async def test_a_runner_whose_host_left_while_the_daemon_was_down_gets_no_more_jobs(hurried):
    async with hurried.running(pools=ONE):
        runner = (await run_a_job(hurried, "echo warm > cache")).runner
    local = hurried.config["hosts"]["local"]
    async with hurried.running(hosts={"local": None, "mini": local}):
        await hurried.clock.until(lambda: "build" not in runner.labels, within=15)
    async with hurried.running(hosts={"local": local, "mini": None}):
        assert (await run_a_job(hurried, "cat cache")).output.strip() == "warm"


async def test_a_removal_waits_for_github_to_list_the_repos_after_a_database_was_lost(hurried):
    async with hurried.running(pools=ONE) as sim:
        runner = (await run_a_job(hurried)).runner
    for file in hurried.state_dir.glob("stablehand.db*"):
        file.unlink()
    outage = sim.faults.fail()
    async with hurried.running():
        await hurried.call("DELETE", f"/api/v1/runners/{runner.name}")

        async def error():
            return (await hurried.runners())[0]["error"]

        assert "has not yet listed the App's repos" in await eventually(error)
        await hurried.clock.skip(10)
        assert runner.online
        outage.clear()
        await hurried.clock.until(lambda: not sim.runners.present, 600, step=5)
        await hurried.until_clean()
