"""Runners that misbehave, and a GitHub that misreports them, on a clock that skips the waits."""

import threading

import pytest

from app.planner import plan
from app.scaler import scaler
from app.simulator import JobSpec
from tests.support.waiting import eventually

WARM = {"build": {"repos": ["acme/web"], "min": 1}}
SLOW_POLL = {"interval": "15s", "idle_interval": "15s"}


async def test_a_registration_whose_reply_was_lost_is_removed_and_the_job_served(hurried):
    async with hurried.running() as sim:
        sim.faults.fail("lost-reply", path="jitconfig", times=1)
        job = sim.queue(hurried.repo, ["build"])
        lost, *_ = await eventually(lambda: list(sim.runners.made.values()))
        await hurried.clock.until(lambda: lost.removed_at, within=30)
        await eventually(lambda: job.conclusion == "success")
        assert job.runner.name != lost.name


async def test_a_launch_in_flight_is_called_off_by_leaving_live_or_by_a_drain(hurried):
    async with hurried.running(poll=SLOW_POLL) as sim:
        job = sim.queue(hurried.repo, ["build"])
        for stop in (
            lambda: hurried.set("autoscale", "off"),
            lambda: hurried.call("POST", "/api/v1/hosts/local/drain"),
        ):
            stall, made = sim.faults.stall(path="jitconfig"), len(sim.runners.made)
            await hurried.set("autoscale", "live")
            await eventually(lambda stall=stall: stall.struck)
            await stop()
            stall.clear()
            await eventually(lambda made=made: len(sim.runners.made) > made)
            await hurried.until_clean()
            assert job.runner is None


async def test_a_stalled_plan_shows_in_health_and_does_not_override_a_drain(hurried, monkeypatch):
    planning, go_on = threading.Event(), threading.Event()

    def stalling(snapshot, settings):
        result = plan(snapshot, settings)
        if result.launches:
            planning.set()
            go_on.wait(60)
        return result

    async def health_is(status):
        reply = await hurried.request("GET", "/healthz")
        return reply.status == status and await reply.json()

    monkeypatch.setattr(scaler, "LARGE_QUEUE", 0)
    monkeypatch.setattr(scaler, "plan", stalling)
    async with hurried.running(poll=SLOW_POLL) as sim:
        job = sim.queue(hurried.repo, ["build"])
        await eventually(planning.is_set)
        await hurried.call("POST", "/api/v1/hosts/local/drain")
        await hurried.clock.skip(200, step=50)
        assert "scaler" in (await eventually(lambda: health_is(503)))["stalled"]
        go_on.set()
        await hurried.until_cause(job, "host-down")
        await eventually(lambda: health_is(200))
        assert "launch" not in [d.verb for d in await hurried.services.journal.latest(9)]


async def test_a_runner_without_a_row_keeps_its_job_and_its_slot(hurried):
    one_slot = {"local": {"ceiling": 1}}
    async with hurried.running(hosts=one_slot, poll=SLOW_POLL) as sim:
        running = sim.queue(hurried.repo, ["build"], duration=None)
        await hurried.until_runners(1, "busy")
    for file in hurried.state_dir.glob("stablehand.db*"):
        file.unlink()
    waiting = sim.queue(hurried.repo, ["build"])
    async with hurried.running():
        await hurried.until_cause(waiting, "host-limit")
        await hurried.clock.skip(90, step=10)
        sim.runs.finish(running)
        await eventually(lambda: waiting.conclusion == running.conclusion == "success")
        await hurried.until_clean()
    assert sim.runs.peak_running == 1


async def test_a_matrix_on_a_host_where_no_runner_works_costs_few_registrations(hurried):
    hurried.sim.faults.break_runners("crash-at-start")
    async with hurried.running(hosts={"local": {"ceiling": 30}}, poll=SLOW_POLL) as sim:
        run = sim.runs.create(hurried.repo, JobSpec("test", ["build"], matrix=30))
        await hurried.until_cause(run.jobs[-1], "launch-failing")
        await hurried.until_runners(0)
        await hurried.clock.skip(30, step=2)
        assert len(sim.runners.made) < 10


async def test_a_crash_loop_backs_off_shows_its_output_and_recovers(hurried):
    async with hurried.running(hosts={"local": {"ceiling": 30}}, poll=SLOW_POLL) as sim:
        earlier = sim.queue(hurried.repo, ["build"], duration=None)
        await hurried.until_runners(1, "busy")
        fault = sim.faults.break_runners("crash-at-start")
        await hurried.until_cause(sim.queue(hurried.repo, ["build"]), "launch-failing")
        run = sim.runs.create(hurried.repo, JobSpec("test", ["build"], matrix=16))
        await hurried.until_cause(run.jobs[-1], "launch-failing")
        sim.runs.finish(earlier)  # which says nothing about new runners
        [failing] = (await hurried.get("/api/v1/hosts"))["failing"]
        assert failing["output"]
        await hurried.clock.skip(30, step=0.5)
        assert len(sim.runners.made) - 1 < 10
        fault.clear()
        await hurried.clock.until(lambda: run.jobs[0].runner, within=120, step=0.5)
        await eventually(lambda: run.conclusion == "success")
        await hurried.until_clean()


async def test_a_runner_that_never_connects_is_replaced_at_its_deadline(hurried):
    async with hurried.running(hosts={"local": {"start_timeout": "30s"}}) as sim:
        fault = sim.faults.break_runners("never-connect", times=1)
        job = sim.queue(hurried.repo, ["build"])
        await eventually(lambda: fault.struck)
        await hurried.clock.until(lambda: len(sim.runners.made) == 2, within=60)
        await eventually(lambda: job.conclusion == "success")
        await hurried.until_clean()


async def test_a_deprecated_version_is_replaced_at_once(hurried):
    async with hurried.running() as sim:
        first = sim.queue(hurried.repo, ["build"])
        await eventually(lambda: first.conclusion)
        sim.releases.deprecate(sim.releases.latest)
        sim.releases.publish("2.337.0")
        job = sim.queue(hurried.repo, ["build"])
        await eventually(lambda: job.conclusion == "success")
        assert job.runner.version == "2.337.0"


async def test_a_package_with_the_wrong_checksum_starts_nothing_and_says_so(hurried):
    hurried.sim.releases.corrupt = True
    async with hurried.running() as sim:
        job = sim.queue(hurried.repo, ["build"])
        assert "checksum" in (await hurried.until_cause(job, "launch-failing"))["detail"]
        assert not sim.runners.made
        sim.releases.corrupt = False
        await eventually(lambda: job.conclusion == "success")


async def test_a_warm_runner_whose_registration_vanishes_is_replaced(hurried):
    async with hurried.running(pools=WARM) as sim:
        [first] = await hurried.until_runners(1, "idle")
        sim.runners.vanish(sim.runners.named(first["name"]))
        await hurried.clock.until(lambda: sim.runners.present, within=60)
        [second] = await hurried.until_runners(1, "idle")
        assert second["name"] != first["name"]
        await eventually(lambda: len(hurried.listeners()) == 1)


async def test_only_our_own_stray_registrations_are_removed(hurried):
    async with hurried.running(pools=WARM) as sim:
        [ours] = await hurried.until_runners(1, "idle")
        names = [f"{ours['name']}0", "sh-ffffff-build-1", "mac-mini"]
        stray, *others = (sim.runners.register(hurried.repo, name, ["x"]) for name in names)
        await hurried.clock.until(lambda: stray.removed_at, within=60)
        assert {r.name for r in sim.runners.present} == {ours["name"], *(r.name for r in others)}


async def test_a_job_that_arrives_during_retirement_is_not_killed(hurried):
    async with hurried.running(pools=WARM) as sim:
        [runner] = await hurried.until_runners(1, "idle")
        await hurried.set("autoscale", "off")
        sim.faults.hide_busy, sim.webhooks.unsent = True, 1.0
        stall = sim.faults.stall(method="DELETE")
        await hurried.call("DELETE", f"/api/v1/runners/{runner['name']}")
        await eventually(lambda: stall.struck)
        job = sim.queue(hurried.repo, ["build"], duration=None)
        await eventually(lambda: job.steps)
        stall.clear()
        await hurried.until_runners(1, "busy")
        await hurried.clock.skip(10)
        sim.runs.finish(job)
        await hurried.until_clean()
        assert (job.conclusion, job.aborted) == ("success", None)


async def test_an_outage_destroys_nothing_and_leaving_live_does_not_stop_clean_up(hurried):
    async with hurried.running(pools=WARM, poll=SLOW_POLL) as sim:
        [runner] = await hurried.until_runners(1, "idle")
        outage = sim.faults.fail(503)
        await hurried.set("autoscale", "dry-run")
        await hurried.set("pools.build.min", 0)
        await hurried.clock.skip(300, step=4)
        assert [r["name"] for r in await hurried.runners("idle")] == [runner["name"]]
        outage.clear()
        await hurried.clock.until(lambda: not sim.runners.present, within=400, step=4)
        await hurried.until_clean()


async def test_a_second_repo_gets_one_of_the_next_two_slots(hurried):
    other = hurried.sim.add_repo("acme/api")
    async with hurried.running() as sim:
        sim.runs.create(hurried.repo, JobSpec("test", ["build"], None, matrix=20))
        await hurried.until_runners(2, "busy")
        single = sim.queue(other, ["build"], duration=None)
        why = await hurried.until_cause(single, "host-limit")
        assert "runs 2 jobs, and is at the ceiling of 2" in why["detail"]
        sim.runs.finish(next(iter(sim.runs.running)))
        await eventually(lambda: single.runner)
        assert (len(sim.runners.made), sim.runs.peak_running) == (3, 2)


async def test_jobs_under_max_parallel_all_run_on_two_runners(hurried):
    async with hurried.running(hosts={"local": {"ceiling": 6}}, poll=SLOW_POLL) as sim:
        spec = JobSpec("test", ["build"], None, matrix=51, max_parallel=1)
        run = sim.runs.create(hurried.repo, spec)
        await hurried.until_runners(5, "idle")
        await hurried.clock.skip(90, step=3)
        await hurried.until_runners(2)
        await hurried.until_cause(run.jobs[-1], "github-holding")
        for job in run.jobs:
            await eventually(lambda job=job: job.steps)
            assert len(sim.runners.present) <= 2
            sim.runs.finish(job)
        await eventually(lambda: run.conclusion == "success")


async def test_only_a_person_can_pass_the_gate_and_that_is_logged(stable):
    await stable.start(hosts={"local": {"min_free_disk": "900TB"}})
    job = stable.sim.queue(stable.repo, ["build"])
    refusal = (await stable.until_cause(job, "host-limit"))["detail"]
    assert "of disk free, below 900TB" in refusal
    request = {"pool": "build", "target": "ACME/web"}
    assert (await stable.request("POST", "/api/v1/runners", json=request)).status == 409
    await stable.call("POST", "/api/v1/runners", request | {"force": True})
    await eventually(lambda: job.conclusion == "success")
    assert "by hand" in stable.log
    assert "forced the launch past a limit" in stable.log


@pytest.mark.parametrize("jump", [-86400, 86400])
async def test_a_clock_that_jumps_ends_no_runner_and_stalls_nothing(hurried, jump):
    async with hurried.running() as sim:
        running = sim.queue(hurried.repo, ["build"], duration=None)
        await hurried.until_runners(1, "busy")
        await hurried.call("POST", "/api/v1/runners", {"pool": "build", "target": "acme/web"})
        await hurried.until_runners(1, "idle")
        hurried.clock.wrong_by = jump
        await hurried.clock.skip(20)
        assert len(await hurried.runners()) == 2
        await hurried.clock.until(lambda: len(sim.runners.present) == 1, within=200, step=3)
        sim.webhooks.unsent = 1.0
        later = sim.queue(hurried.repo, ["build"])
        await eventually(lambda: later.conclusion == "success")
        sim.runs.finish(running)
        await hurried.until_clean()
        assert (running.conclusion, len(sim.runners.made)) == ("success", 3)


async def test_the_host_is_sampled_every_minute_with_its_jobs(hurried):
    async with hurried.running(poll=SLOW_POLL) as sim:
        sim.queue(hurried.repo, ["build"], duration=None)
        await hurried.until_runners(1, "busy")
        await hurried.clock.skip(150, step=5)
        rows = await hurried.services.database.read("SELECT host, jobs, load FROM host_samples")
        assert [(host, jobs, load >= 0) for host, jobs, load in rows] == [("local", 1, True)] * 2
