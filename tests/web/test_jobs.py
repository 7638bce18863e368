"""What is said of single jobs and runs, and how jobs are counted."""

import asyncio
import re

from app.model.instance import Incident, IncidentType
from app.simulator import JobSpec
from app.store.usage import JobUsage, UsageStore
from tests.support.cli import Cli
from tests.support.waiting import eventually
from tests.support.web import Document


async def why(hurried, text):
    return await asyncio.to_thread(Cli(hurried.config_path), "why", text)


async def text_of(hurried, path):
    return Document((await hurried.get(path)).replace("><", "> <")).text


async def is_ready(hurried):
    """No time is skipped, since the hooks go by the real clock."""
    await eventually(lambda: hurried.services.demand.repos.complete)


async def test_a_run_without_jobs_and_a_pull_request_are_read_from_github(hurried):
    repo, spec = hurried.repo, JobSpec("test", ["gpu"])
    async with hurried.running() as sim:
        await is_ready(hurried)
        site = f"{sim.web_url}/acme/web"
        fork = sim.runs.create(repo, spec, event="pull_request", fork=True, unapproved=True)
        second = sim.runs.create(repo, spec, held=True)
        pull_request = f"{site}/pull/{fork.number}/files"
        for address, words in {
            f"{site}/actions/runs/{fork.id}": "concurrency: The run waits for a maintainer's",
            pull_request: "concurrency: The run waits for a maintainer's approval",
            f"{site}/actions/runs/{second.id}": "concurrency: The run waits for another run",
        }.items():
            assert words in (await why(hurried, address)).out
            assert words.removeprefix("concurrency: ") in await text_of(
                hurried, f"/why?q={address}"
            )

        sim.runs.release(fork)
        await hurried.clock.until(lambda: hurried.services.demand.work.jobs, 60)
        assert f"test (job {fork.jobs[0].id})" in (await why(hurried, pull_request)).out

        assert "no run 7 in acme/web" in (await why(hurried, f"{site}/actions/runs/7")).failure
        elsewhere = f"{sim.web_url}/other/web/pull/1"
        assert "not installed on other/web" in (await why(hurried, elsewhere)).failure
        sim.faults.fail(503, path=f"runs/{second.id}$")
        assert "503" in (await why(hurried, f"{site}/actions/runs/{second.id}")).failure


async def test_waiting_and_running_are_the_same_numbers_everywhere(hurried):
    other = hurried.sim.add_repo("acme/api")
    async with hurried.running(autoscale="dry-run") as sim:
        await is_ready(hurried)
        jobs = [sim.queue(hurried.repo, [label], duration=None) for label in ("build", "gpu", "x")]
        jobs += [sim.queue(other, ["build"], duration=None) for _ in range(2)]
        sim.runs.start(jobs[2])
        await sim.webhooks.drain()
        status = await hurried.get("/api/v1/status")
        assert (status["waiting"], status["queued"], status["running"]) == (4, 3, 1)
        overview = await text_of(hurried, "/")
        assert re.search("Waiting 4 3 queued for our runners Longest wait .* Running 1 ", overview)
        queue = await text_of(hurried, "/queue")
        assert "4 jobs are waiting." in queue and re.search("All waiting 4 .* Running 1", queue)

        narrowed = await text_of(hurried, "/queue?repo=acme/api")
        assert "2 jobs are waiting in acme/api." in narrowed
        assert re.search("All waiting 2 .* Running 0", narrowed) and "labels" not in narrowed
        assert "2\N{EN DASH}2 of 2" in await text_of(
            hurried, "/queue?cause=not-live&per_page=1&page=9"
        )

        decisions = Document(await hurried.get("/decisions")).values("href")
        assert {"/queue?pool=build", "/hosts/local"} <= {*decisions}
        for job in jobs:
            sim.runs.cancel(job.run)
        await sim.webhooks.drain()
        emptied = await text_of(hurried, "/queue?page=2")
        assert "Nothing is waiting" in emptied and "Previous" not in emptied


async def test_a_job_that_the_hooks_hold_is_waiting_everywhere(hurried):
    folders = [hurried.folder / "fleet" / name for name in ("one", "two")]
    for folder in folders:
        await hurried.sim.releases.hand_register(folder, hurried.repo, ["mac"])
    admission = {"mode": "enforce", "max_concurrent": 1}
    config = {"hosts": {"local": {"runner_dirs": ["fleet/*"]}}, "admission": admission}
    async with hurried.running(pools=None, **config) as sim:
        await is_ready(hurried)
        assert (await asyncio.to_thread(Cli(hurried.config_path), "hooks", "install")).code == 0
        for folder in folders:
            await asyncio.create_subprocess_exec(
                folder / "bin/Runner.Listener", "run", cwd=folder, stdout=asyncio.subprocess.DEVNULL
            )
        jobs = {
            job.id: job for job in (sim.queue(hurried.repo, ["mac"], duration=None) for _ in "12")
        }
        [id] = await eventually(lambda: hurried.services.admission.holds)
        await hurried.clock.skip(240, step=8)

        held, status = await hurried.get(f"/api/v1/jobs/{id}"), await hurried.get("/api/v1/status")
        assert (held["status"], held["cause"], held["position"]) == ("in_progress", "held", 1)
        assert held["waited_s"] >= 240 and "runs 1 job at once" in held["detail"]
        assert (status["running"], status["causes"]) == (1, {"held": 1})
        assert (status["hosts"][0]["jobs"], status["hosts"][0]["held"]) == (1, 1)
        assert "1 job is waiting on a runner, held by the job hooks." in await text_of(hurried, "/")
        assert held["detail"] in await text_of(hurried, "/queue")
        assert 'stablehand_waiting_jobs{cause="held"} 1.0' in await hurried.get("/metrics")
        hosts = await asyncio.to_thread(Cli(hurried.config_path), "hosts")
        assert re.search(r" 1/\d, 1 held ", hosts.out), hosts.out
        assert "hooks: The job hooks hold this job" in (await why(hurried, jobs[id].id)).out


async def test_a_finished_job_shows_its_hold_its_usage_and_the_guards_refusal(hurried):
    async with hurried.running(autoscale="off") as sim:
        job = sim.queue(hurried.repo, ["build"], duration=None)
        sim.runs.start(job)
        await hurried.clock.skip(250, step=250)
        sim.runs.finish(job, "failure")
        await sim.webhooks.drain()
        store = UsageStore(hurried.services.database)
        usage = JobUsage("build", "local", 90, 15 * 10**8, refusal="it comes from a fork")
        await store.put({job.id: usage})
        await store.put_held({job.id: 240})

        seen = await hurried.get(f"/api/v1/jobs/{job.id}")
        assert seen["usage"] == {"cpu_s": 90, "peak_memory_bytes": 15 * 10**8}
        assert (seen["position"], seen["eta_s"], seen["cause"]) == (None, None, None)
        page = await text_of(hurried, f"/jobs/{job.id}")
        assert re.search(r"Waited 4m\w*, then ran for 1\ds", page)
        assert "Held by the job hooks 4m" in page
        for text in (page, (await why(hurried, job.id)).out):
            assert "The guard on its runner refused it: it comes from a fork." in text
            assert "1m30s of CPU time, and 1.5GB of memory at its peak" in text


async def test_what_ended_a_job_is_stored_and_only_a_job_over_its_size_is_blamed(hurried):
    def usage(kind, used):
        incident = Incident(kind, used * 10**6, 300 * 10**6)
        return JobUsage("build", "local", 1, incident.used, kind is over, incident=incident)

    over, within = IncidentType.OVER_SIZE, IncidentType.WITHIN_SIZE
    usages = usage(over, 900), usage(within, 200), usage(IncidentType.CAUSED_PRESSURE, 900)
    async with hurried.running(autoscale="off") as sim:
        jobs = [sim.queue(hurried.repo, ["build"], duration=None) for _ in range(4)]
        for job in jobs:
            sim.runs.start(job)
            sim.runs.finish(job, "failure")
        await sim.webhooks.drain()
        store = UsageStore(hurried.services.database)
        await store.put({job.id: each for job, each in zip(jobs, usages, strict=False)})

    async with hurried.running():
        greedy, good, on_macos, plain = [await hurried.get(f"/api/v1/jobs/{j.id}") for j in jobs]
        assert "over its size: it used 900MB, and its size was 300MB." in greedy["ended_by"]
        assert "use less" in greedy["next_step"]
        assert "within its size: it used 200MB of 300MB." in good["ended_by"]
        assert "use less" not in good["next_step"]
        assert "furthest over its size" in on_macos["detail"]
        assert (on_macos["ended_by"], plain["ended_by"]) == (None, None)
        assert greedy["ended_by"] in await text_of(hurried, f"/jobs/{jobs[0].id}")
        assert greedy["ended_by"] in (await why(hurried, jobs[0].id)).out


async def test_a_waiting_job_has_a_size_a_place_and_a_likely_start(hurried):
    clock, spec = hurried.clock, JobSpec("test", ["build"], duration=600)
    for hours in range(1, 6):
        hurried.sim.runs.backdate(hurried.repo, spec, at=clock.now() - 3600 * hours)
    pools = {"build": {"cpus": 1, "memory": "100MB", "max": 1}}
    async with hurried.running(pools=pools, history={"backfill": "1d"}) as sim:
        first, _, last = (
            sim.queue(hurried.repo, ["build"], name="test", duration=None) for _ in "123"
        )
        await clock.until(lambda: first.started_at, 60)

        def foreseen():
            estimate = hurried.services.estimator.by_job.get(last.id)
            return estimate and estimate.starts_at and estimate.position == 2

        await clock.until(foreseen, 240, step=3)
        seen = await hurried.get(f"/api/v1/jobs/{last.id}")
        assert seen["size"] == {"cpus": 1, "memory_bytes": 10**8, "source": "pool"}
        assert 900 < seen["eta_s"] < 1300
        assert seen["eta_range_s"][0] <= seen["eta_s"] <= seen["eta_range_s"][1]
        for path in ("/queue", f"/jobs/{last.id}"):
            assert re.search(
                r"Place 2, starts in (about |\d+m to )\d+m", await text_of(hurried, path)
            )
        said = (await why(hurried, last.id)).out
        assert re.search(
            r"Place +2\n +Starts +in .*\n +Size +1 CPU and 100MB, set by its pool", said
        )


async def test_a_job_says_that_the_guard_refused_it_or_that_it_was_ended_by_force(hurried):
    async def is_stored(job):
        return await UsageStore(hurried.services.database).death(job.id, job.runner.name)

    async with hurried.running(hosts={"local": {"ceiling": 1}}) as sim:
        [fork] = sim.runs.create(hurried.repo, JobSpec("pr", ["build"]), fork=True).jobs
        await hurried.until_cause(fork, "refused")
        push = sim.queue(hurried.repo, ["build"], duration=None)
        scaler = hurried.services.scaler
        [runner] = await eventually(
            lambda: [r for r in scaler.snapshot.runners if r.running_job_id == push.id]
        )
        await hurried.services.controls.remove_runner(runner.key, force=True)
        for job, words in (
            (fork, "The guard on its runner refused it: it comes from a fork"),
            (push, "Its runner was ended by force, at an operator's request."),
        ):

            async def is_said(job=job, words=words):
                return words in await text_of(hurried, f"/jobs/{job.id}")

            await eventually(is_said, 15)
            assert words in (await why(hurried, job.id)).out
        assert not hurried.services.monitor.assess().situation.deaths
        await hurried.until_runners(0)
        await eventually(lambda: is_stored(push))

    async with hurried.running():
        assert (await hurried.get(f"/api/v1/jobs/{push.id}"))["ended_by"] == words


async def test_a_page_past_the_end_shows_the_last_and_reversed_dates_are_named(hurried):
    async with hurried.running(autoscale="dry-run") as sim:
        await hurried.until_cause(sim.queue(hurried.repo, ["build"]), "not-live")
        await eventually(lambda: hurried.services.journal.latest(1))
        assert "No decisions yet" not in await text_of(hurried, "/decisions?page=9")
        reversed_dates = await text_of(hurried, "/history?since=2027-01-01&until=2026-01-01")
        assert "From is later than To" in reversed_dates
