"""`stablehand hosts drain`, as a person runs it before a reboot."""

import asyncio

from tests.e2e.test_persistent_fleets import hand_register, listen
from tests.e2e.test_reconciler import ONE, start_a_job
from tests.support.waiting import eventually


async def test_a_drain_waits_until_the_job_has_ended_and_its_runner_has_stopped(hurried):
    async with hurried.running(pools=ONE) as sim:
        job = await start_a_job(hurried)
        draining = asyncio.create_task(hurried.cli("hosts", "drain", "local", "--wait"))
        await eventually(lambda: "build" not in job.runner.labels)
        assert not (await asyncio.wait([draining], timeout=1))[0]
        sim.runs.finish(job)
        said = (await draining).stdout.splitlines()
        assert (job.conclusion, hurried.listeners()) == ("success", [])
    assert (said[1], said[-1]) == ("Waiting for 1 job.", "No job runs on local.")


async def test_a_wait_fails_when_the_host_is_resumed(hurried):
    async with hurried.running():
        await start_a_job(hurried)
        draining = asyncio.create_task(hurried.cli("hosts", "drain", "local", "--wait"))
        await eventually(lambda: hurried.services.hosts.drained)
        await hurried.call("POST", "/api/v1/hosts/local/resume")
        assert "has been resumed" in (await draining).stderr


async def test_a_drain_says_that_adopted_runners_still_take_jobs(hurried):
    await listen(folder := await hand_register(hurried, hurried.repo))
    async with hurried.running(hosts={"local": {"runner_dirs": ["fleet/*"]}}, pools=None):
        await hurried.until_runners(1, "idle")
        said = (await hurried.cli("hosts", "drain", "local")).stdout
    assert "1 adopted runner there will still take jobs" in said
    assert str(folder) in said
