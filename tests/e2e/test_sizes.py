"""Jobs admitted by what they use, and in what order, through the real daemon."""

import shlex
import sys

from app.simulator import JobSpec
from tests.support.waiting import eventually

MB = 10**6
POOLS = {"build": {"labels": ["build", "light"]}}
HOLD = """
import os, sys, time
held = b"x" * int(sys.argv[1])
while not os.path.exists(sys.argv[2]):
    time.sleep(0.05)
"""


async def told(hurried, job, check):
    """What the API says of a job, once that passes `check`."""

    async def passing():
        hurried.clock.skipped += 0.2
        reply = await hurried.request("GET", f"/api/v1/jobs/{job.id}")
        return reply.ok and check(said := await reply.json()) and said

    return await eventually(passing)


async def run_thrice(hurried, *kinds):
    """Each job keeps its memory until that has been measured."""
    done, jobs = hurried.folder / "measured", {}
    for name, memory in kinds * 3:
        script = shlex.join([sys.executable, "-IS", "-c", HOLD, str(memory), str(done)])
        jobs[hurried.sim.queue(hurried.repo, [name], name=name, script=script)] = memory
    for job, memory in jobs.items():

        def is_measured(said, memory=memory):
            return said["usage"] and (said["usage"]["peak_memory_bytes"] or 0) > memory

        await told(hurried, job, is_measured)
    done.touch()
    await eventually(lambda: all(job.conclusion == "success" for job in jobs))
    await hurried.until_runners(0)


async def test_sizes_are_learned_outlive_a_restart_and_let_light_jobs_pass(hurried):
    async with hurried.running(hosts={"local": {"ceiling": 6}}, pools=POOLS) as sim:
        await run_thrice(hurried, ("build", 280 * MB), ("light", MB))

    # Room for two jobs of unknown size, or for one build and some light jobs.
    async with hurried.running(hosts={"local": {"ceiling": None, "total_memory": "600MB"}}):
        first, second = (sim.queue(hurried.repo, ["build"], duration=None) for _ in range(2))
        await eventually(lambda: first.runner)
        said = await told(hurried, second, lambda said: said["position"] == 1 and said["eta_s"])
        assert (said["cause"], said["size"]["source"]) == ("host-limit", "learned")
        assert 330 * MB < said["size"]["memory_bytes"] < 500 * MB
        assert "needs about" in said["detail"]

        light = sim.queue(hurried.repo, ["light"], name="light")
        await eventually(lambda: light.conclusion)
        assert (light.runner.labels, second.status) == (["light"], "queued")

        sim.runs.finish(first)
        await eventually(lambda: second.runner)


async def test_a_release_goes_before_an_older_job_of_a_repo_whose_turn_it_is(hurried):
    api = hurried.sim.add_repo("acme/api")
    priorities = [{"priority": 10, "branches": ["v*"]}]
    async with hurried.running(hosts={"local": {"ceiling": 1}}, priorities=priorities) as sim:
        running = sim.queue(hurried.repo, ["build"], duration=None)
        await eventually(lambda: running.runner)
        older = sim.queue(api, ["build"], duration=None)
        [release] = sim.runs.create(hurried.repo, JobSpec("pack", ["build"]), branch="v1").jobs
        await told(hurried, older, lambda said: said["position"] == 2)
        sim.runs.finish(running)
        await eventually(lambda: older.runner)
        assert release.conclusion == "success"


async def test_a_fork_runs_only_where_a_maintainer_had_to_approve_it(hurried):
    strict, weak = (hurried.sim.add_repo(f"acme/{n}", private=False) for n in ("strict", "weak"))
    strict.approval_policy = "all_external_contributors"
    pools = {"build": {"allow_public": True, "allow_forks": "approved"}}
    async with hurried.running(pools=pools) as sim:

        def from_a_fork(repo, event="pull_request"):
            spec = JobSpec("test", ["build"], script="echo ran")
            return sim.runs.create(repo, spec, fork=True, event=event).jobs[0]

        approved = from_a_fork(strict)
        await eventually(lambda: approved.conclusion)
        assert approved.output.strip() == "ran"

        refused = [from_a_fork(weak), from_a_fork(strict, "pull_request_target")]
        for job in refused:
            await hurried.until_cause(job, "refused")
        # They are older, so GitHub gives them the runners of these.
        pushes = [sim.queue(repo, ["build"]) for repo in (weak, strict)]
        await eventually(lambda: all(push.conclusion == "success" for push in pushes))
        assert [(job.conclusion, job.output) for job in refused] == [("failure", "")] * 2
