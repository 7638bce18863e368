"""The daemon may die at any moment, and neither a job nor a delivery is the worse for it."""

import asyncio
import re

import pytest

from app.simulator import JobSpec
from tests.support.waiting import eventually


def kill_at(stable, method, path):
    """SIGKILL the daemon once GitHub has carried out such a request, before it replies."""

    def observer(exchange):
        if exchange.method == method and re.search(path, exchange.path):
            stable.sim.traffic.observers.remove(observer)
            stable.process.kill()

    stable.sim.traffic.observers.append(observer)


async def kill_during_launch(stable, step):
    sim = stable.sim
    match step:
        case "intent stored":
            stall = sim.faults.stall(path="jitconfig")
            await eventually(lambda: stall.struck)
            await stable.kill()
            stall.clear()  # so the registration happens after the daemon has died
        case "registered":
            kill_at(stable, "POST", "jitconfig")
            await stable.process.wait()
        case "process starting":
            while not (sim.runners.made and stable.processes()):
                await asyncio.sleep(0.002)
        case "job running":
            await eventually(lambda: sim.runs.running)
    await stable.kill()


@pytest.mark.parametrize("step", ["intent stored", "registered", "process starting", "job running"])
async def test_a_kill_during_a_launch_costs_no_job_and_leaves_no_stray(stable, step):
    await stable.start()
    job = stable.sim.queue(stable.repo, ["build"], duration=None)
    await kill_during_launch(stable, step)
    await stable.start(pools={"build": {"idle_timeout": "1s"}})
    await stable.until_runners(1, "busy")
    stable.sim.runs.finish(job)
    await stable.until_clean()
    assert (job.conclusion, job.aborted) == ("success", None)


@pytest.mark.parametrize("step", ["deregistering", "deregistered", "job ended meanwhile"])
async def test_a_kill_during_a_removal_is_finished_afterwards(stable, step):
    sim = stable.sim
    await stable.start(pools={"build": {"repos": ["acme/web"], "min": 2, "idle_timeout": "1s"}})
    await stable.until_runners(2, "idle")
    job = sim.queue(stable.repo, ["build"], duration=None)
    await stable.until_runners(1, "busy")
    if step == "deregistering":
        stall = sim.faults.stall(method="DELETE")
        await stable.set("pools.build.min", 0)
        await eventually(lambda: stall.struck)
    else:
        kill_at(stable, "DELETE", "runners")
        await stable.set("pools.build.min", 0)
        await stable.process.wait()
    await stable.kill()
    sim.faults.clear()
    if step != "job ended meanwhile":
        await stable.start()
        await stable.until_runners(1)
    sim.runs.finish(job)
    await eventually(lambda: job.conclusion)
    if step == "job ended meanwhile":
        await stable.start()
    await stable.until_clean()
    assert (job.conclusion, job.aborted) == ("success", None)


async def test_every_acknowledged_job_survives_a_kill_under_load(stable):
    sim = stable.sim
    sim.webhooks.hold = True
    await stable.start(autoscale="off")
    sim.faults.fail(503)  # so that the poller cannot make up for a lost row
    for _ in range(4):
        sim.runs.create(stable.repo, JobSpec("test", ["build"], matrix=250))
    deliveries = iter([d for d in sim.webhooks.take() if d.event == "workflow_job"])
    acknowledged = set()

    async def send():
        for delivery in deliveries:
            if await sim.webhooks.deliver(delivery) // 100 != 2:
                return
            acknowledged.add(delivery.payload["workflow_job"]["id"])
            if len(acknowledged) == 400:
                stable.process.kill()

    await asyncio.gather(*(send() for _ in range(32)))
    await stable.process.wait()
    await stable.start()
    stored, page = set(), 1
    while page:
        reply = await stable.get(f"/api/v1/demand?page={page}")
        stored, page = stored | {job["id"] for job in reply["jobs"]}, reply["next_page"]
    assert 400 <= len(acknowledged) < 1000
    assert acknowledged <= stored


async def test_a_stop_spares_the_job_and_a_drain_outlives_it(stable):
    await stable.start()
    running = stable.sim.queue(stable.repo, ["build"], duration=None)
    await stable.until_runners(1, "busy")
    await stable.call("POST", "/api/v1/hosts/local/drain")
    assert await stable.stop() == 0
    await stable.start()
    waiting = stable.sim.queue(stable.repo, ["build"])
    assert "drained" in (await stable.until_cause(waiting, "host-down"))["detail"]
    stable.sim.runs.finish(running)
    await stable.call("POST", "/api/v1/hosts/local/resume")
    await eventually(lambda: waiting.conclusion == running.conclusion == "success")
    assert "Traceback" not in stable.log
