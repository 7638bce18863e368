"""Faults of GitHub's and of the disk, all the way through the daemon."""

import resource
from collections import Counter

import psutil

from app.simulator import JobSpec
from tests.support.needs import need
from tests.support.waiting import eventually


async def test_500_jobs_all_run_through_lost_repeated_and_shuffled_webhooks(hurried):
    sim = hurried.sim
    repos = [sim.add_repo(f"acme/r{number}") for number in range(20)]
    sim.limits.points_per_minute = 100_000  # hours of work are squeezed into minutes
    sim.webhooks.loss, sim.webhooks.repeat, sim.webhooks.delay = 0.3, 0.2, (0.0, 1.0)
    sim.webhooks.parallel = 8
    sim.faults.fail(share=0.05)
    poll = {"interval": "15s", "idle_interval": "15s"}
    async with hurried.running(hosts={"local": {"ceiling": 16}}, poll=poll):
        specs = JobSpec("test", ["build"], matrix=4), JobSpec("pack", ["build"], needs=["test"])
        runs = [sim.runs.create(repo, *specs) for repo in repos * 5]
        await hurried.clock.until(lambda: all(run.conclusion for run in runs), 3600, step=0.3)
        demand = hurried.services.demand
        await hurried.clock.until(lambda: demand.repos.complete and not demand.work.jobs, 300)
        assert (await hurried.get("/api/v1/demand"))["queued"] == 0
    assert Counter(job.conclusion for run in runs for job in run.jobs) == {"success": 500}
    assert sim.runs.peak_running <= 16


async def test_a_disk_that_takes_no_writes_loses_no_job_and_heals(stable):
    need(hasattr(psutil.Process, "rlimit"), "Linux, to limit another process")
    sim = stable.sim
    await stable.start()
    running = sim.queue(stable.repo, ["build"], duration=None)
    await stable.until_runners(1, "busy")
    daemon, unlimited = psutil.Process(stable.process.pid), resource.RLIM_INFINITY
    daemon.rlimit(resource.RLIMIT_FSIZE, (0, unlimited))
    waiting = sim.queue(stable.repo, ["build"])
    await eventually(lambda: any(attempt.status_code >= 500 for attempt in sim.webhooks.log))
    sim.runs.finish(running)
    await eventually(lambda: running.conclusion == "success" and not stable.processes())
    daemon.rlimit(resource.RLIMIT_FSIZE, (unlimited, unlimited))
    await eventually(lambda: waiting.conclusion == "success")
    await stable.until_clean()
