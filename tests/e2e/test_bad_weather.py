"""Faults of GitHub's and of the disk, all the way through the daemon."""

import asyncio
import resource
from collections import Counter

import psutil
import pytest

from app.capacity import estimator
from app.clock import DutyCycle
from app.model.instance import Instance, Phase
from app.simulator import JobSpec
from tests.support.analysis import spare_the_child
from tests.support.clock import VirtualClock
from tests.support.hurried import Hurried
from tests.support.needs import need
from tests.support.pretend import PretendBackend
from tests.support.waiting import eventually


@pytest.fixture
async def virtual(tmp_path, monkeypatch):
    clock = VirtualClock()
    # Work takes no virtual time, so the loops would never rest.
    monkeypatch.setattr(DutyCycle, "rest", lambda *_: clock.sleep(0.4))
    monkeypatch.setattr(estimator, "SHORTEST_REST", 30)
    spare_the_child(monkeypatch.setattr)
    async with Hurried(tmp_path, clock) as stable:
        PretendBackend.install(stable.sim, monkeypatch)
        yield stable


async def until_done(virtual, jobs_or_runs, within):
    def all_over():
        virtual.sim.tick()
        return all(each.conclusion for each in jobs_or_runs)

    await virtual.clock.until(all_over, within, step=0.5)


async def test_500_jobs_all_run_through_lost_repeated_and_shuffled_webhooks(virtual):
    """The soak does the same with real processes."""
    sim = virtual.sim
    repos = [sim.add_repo(f"acme/r{number}") for number in range(20)]
    sim.limits.points_per_minute = 100_000  # hours of work are squeezed into minutes
    sim.webhooks.loss, sim.webhooks.repeat, sim.webhooks.delay = 0.3, 0.2, (0.0, 1.0)
    sim.webhooks.parallel = 8
    sim.faults.fail(share=0.05)

    poll = {"interval": "15s", "idle_interval": "15s"}
    async with virtual.running(hosts={"local": {"ceiling": 16}}, poll=poll):
        specs = JobSpec("test", ["build"], matrix=4), JobSpec("pack", ["build"], needs=["test"])
        runs = [sim.runs.create(repo, *specs) for repo in repos * 5]
        await until_done(virtual, runs, 3600)
        demand = virtual.services.demand
        await virtual.clock.until(lambda: demand.repos.complete and not demand.work.jobs, 300)
        reply = asyncio.create_task(virtual.get("/api/v1/demand"))  # it may wait for a plan
        await virtual.clock.until(reply.done, 60)
        assert reply.result()["queued"] == 0
    assert Counter(job.conclusion for run in runs for job in run.jobs) == {"success": 500}
    assert sim.runs.peak_running <= 16


def requests_about_runners(sim):
    return sum(count for route, count in sim.traffic.by_route.items() if "/runners" in route)


@pytest.mark.parametrize("failure", [503, "secondary"])
async def test_failed_launches_do_not_pile_up_while_github_is_away(virtual, failure):
    """Each costs a request afterwards, and an hour's worth could spend the next hour's quota."""
    async with virtual.running() as sim:
        await until_done(virtual, [sim.queue(virtual.repo, ["build"])], 60)
        sim.limits.retry_after = 10
        sim.faults.fail(failure)
        job = sim.queue(virtual.repo, ["build"])
        await virtual.clock.advance(200)
        runners = virtual.services.fleet.runners
        assert 1 <= len(runners) <= 4
        assert virtual.services.scaler.plan.waits[job.id].cause == "launch-failing"
        sim.faults.clear()
        await until_done(virtual, [job], 40)
        await virtual.clock.until(lambda: not runners, 60)


async def test_refused_registrations_slow_down_and_resume_together(virtual):
    repos = [virtual.repo, virtual.sim.add_repo("acme/second")]
    async with virtual.running() as sim:
        sim.faults.fail(403, path="jitconfig")
        jobs = []
        for repo in repos:
            jobs.append(sim.queue(repo, ["build"]))
            await virtual.clock.advance(125)
        sim.traffic.reset()
        await virtual.clock.advance(100)
        assert 0 < requests_about_runners(sim) <= 5
        sim.faults.clear()
        await virtual.clock.until(lambda: sim.runners.made, 60)
        await until_done(virtual, jobs, 5)


async def test_a_repo_that_may_have_no_runners_costs_few_requests(virtual):
    virtual.config.pop("poll")
    async with virtual.running() as sim:
        await until_done(virtual, [sim.queue(virtual.repo, ["build"])], 60)
        sim.faults.fail(403, path="/runners")
        run = sim.runs.create(virtual.repo, JobSpec("t", ["build"], matrix=4))
        await virtual.clock.advance(60)
        sim.runs.cancel(run)
        await virtual.clock.advance(900)
        assert not virtual.services.fleet.runners
        sim.traffic.reset()
        await virtual.clock.advance(600)
        assert requests_about_runners(sim) <= 2


async def test_a_list_of_runners_that_fails_holds_up_no_later_launch(virtual):
    async with virtual.running() as sim:
        sim.faults.fail(503, method="GET", path="/runners$")
        for _ in range(2):
            sim.faults.fail(503, path="jitconfig", times=1)
            await until_done(virtual, [sim.queue(virtual.repo, ["build"])], 15)
            await virtual.clock.advance(30)


def exit_in_good_order(monkeypatch, so_many):
    """As a listener does whose job was cancelled at hand-over, or whose token is refused."""
    start, instances, ended = PretendBackend.start, PretendBackend.instances, {}

    async def start_and_exit(backend, spec):
        if len(backend.sim.runners.made) > so_many():
            return await start(backend, spec)
        ended[spec.name] = Instance(spec.name, Phase.EXITED, False, 0, "Revoked", listened=True)
        return None

    async def with_those(backend):
        return [*await instances(backend), *ended.values()]

    async def stop(backend, name):
        ended.pop(name, None)

    for name, method in (("start", start_and_exit), ("instances", with_those), ("stop", stop)):
        monkeypatch.setattr(PretendBackend, name, method)


async def test_one_job_runners_that_keep_exiting_in_good_order_pause_their_pool(
    virtual, monkeypatch
):
    so_many = [1000]
    exit_in_good_order(monkeypatch, lambda: so_many[0])
    async with virtual.running() as sim:
        job = sim.queue(virtual.repo, ["build"])
        await virtual.clock.advance(120)
        assert len(sim.runners.made) < 15
        [backoff] = virtual.services.scaler.snapshot.backoffs.values()
        assert backoff.output == "Revoked"
        so_many[0] = 0
        await until_done(virtual, [job.run], 600)
        await virtual.clock.until(lambda: not virtual.services.scaler.snapshot.backoffs, 10)


async def test_runners_that_exit_in_good_order_all_at_once_pause_nothing(virtual, monkeypatch):
    exit_in_good_order(monkeypatch, lambda: 12)
    async with virtual.running(hosts={"local": {"ceiling": 6}}) as sim:
        run = sim.runs.create(virtual.repo, JobSpec("t", ["build"], matrix=6))
        await until_done(virtual, [run], 600)
        launches = virtual.services.launch_counts
        assert launches == {("build", "local", "started"): 18}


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


class LateStarts(PretendBackend):
    """As an engine that carries out a start only after it has been taken for a failed one."""

    late = None

    async def start(self, spec):
        self.late = spec

    async def instances(self):
        return [Instance(self.late.name, Phase.EXITED)] if self.late else await super().instances()

    async def logs(self, name):
        if spec := self.late:
            self.late = None
            await super().start(spec)
        return await super().logs(name)


async def test_a_runner_that_starts_just_as_it_is_cleaned_up_keeps_its_job(virtual, monkeypatch):
    LateStarts.install(virtual.sim, monkeypatch)
    async with virtual.running() as sim:
        job = sim.queue(virtual.repo, ["build"], duration=30)
        await virtual.clock.until(lambda: sim.tick() or job.aborted or job.conclusion, 120)
        assert (job.aborted, job.conclusion) == (None, "success")
        await virtual.clock.until(lambda: not virtual.services.fleet.runners, 120)
        assert not sim.runners.present
