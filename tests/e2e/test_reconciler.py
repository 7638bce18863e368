"""Runners that hang, go out of date or are drained, through the real daemon."""

import asyncio
import json
import shutil
import signal

import pytest

from app.backends.process import ProcessBackend
from app.scaler.hosts.backend import BackendError
from app.simulator import JobSpec
from tests.e2e.test_persistent_fleets import EAGER, SLOW_POLL, hand_register, listen, run_a_job
from tests.support.waiting import eventually

ONE = {"build": EAGER | {"max": 1}}


async def start_a_job(hurried, labels=("build",)):
    job = hurried.sim.queue(hurried.repo, labels, duration=None)
    await eventually(lambda: job.steps)

    async def paired():
        return job.id in [runner["job_id"] for runner in await hurried.runners("busy")]

    def is_seen_by_its_host():
        """GitHub can tell of the job first, and a skip of the clock would part the two reports."""
        row = hurried.services.fleet.runners.get(job.runner.name)
        return row is None or row.jobs_seen  # An adopted runner is busy by its host's word alone.

    await eventually(paired)
    await eventually(is_seen_by_its_host)
    return job


def freeze(hurried):
    for process in hurried.own_processes():
        if process.info["name"].startswith("Runner."):
            process.send_signal(signal.SIGSTOP)


async def events_of(hurried, name):
    log = await hurried.get(f"/api/v1/runners/{name}/log")
    return " ".join(event["text"] for event in log["events"])


async def until_forgotten(hurried):
    await hurried.clock.until(lambda: not hurried.services.fleet.runners, within=90)


@pytest.fixture
def quick_kills(monkeypatch):
    monkeypatch.setattr("app.backends.process.runner.GRACE", 1)


async def test_a_frozen_runner_is_stopped_if_its_job_ended_and_was_then_deleted(
    hurried, quick_kills
):
    async with hurried.running(hosts={"local": {"finish_timeout": "10s"}}) as sim:
        job = await start_a_job(hurried)
        freeze(hurried)
        sim.faults.fail(404, path=f"jobs/{job.id}")
        sim.runners.kill(job.runner)
        sim.runs.complete(job, "cancelled")
        await until_forgotten(hurried)


@pytest.mark.parametrize("pools", [{}, ONE], ids=["ephemeral", "persistent"])
async def test_a_frozen_runner_is_stopped_once_github_confirms_its_job_is_over(
    hurried, pools, quick_kills
):
    async with hurried.running(hosts={"local": {"ceiling": 1}}, pools=pools, poll=SLOW_POLL) as sim:
        job = await start_a_job(hurried)
        [frozen] = hurried.listeners()
        freeze(hurried)
        sim.runners.kill(job.runner)
        sim.runs.complete(job, "success")
        outage = sim.faults.fail(503, path=f"jobs/{job.id}")
        await hurried.clock.until(lambda: outage.struck, within=200, step=10)
        assert frozen in hurried.listeners()
        outage.clear()
        later = sim.queue(hurried.repo, ["build"])
        await hurried.clock.until(lambda: later.conclusion, within=120)
        assert (later.conclusion, frozen in hurried.listeners()) == ("success", False)
        assert "GitHub reports as finished" in await events_of(hurried, job.runner.name)


async def test_a_job_that_github_answers_404_for_runs_on_for_as_long_as_any_job_can(
    hurried, quick_kills, monkeypatch
):
    monkeypatch.setattr("poller.rechecks._RUNNING_GONE_AFTER", 0)
    async with hurried.running(hosts={"local": {"finish_timeout": "10s"}}) as sim:
        job = await start_a_job(hurried)
        [listener] = hurried.listeners()
        sim.faults.hide_busy = True
        asked = sim.faults.fail(404, path=f"jobs/{job.id}")
        sim.faults.fail(404, path=r"/actions/runs/\d")
        await hurried.clock.until(lambda: asked.struck >= 3, within=200, step=3)
        assert listener in hurried.listeners() and job.runner in sim.runners.present
        monkeypatch.setattr("app.scaler.runners.steps.LONGEST_JOB", 0)
        await until_forgotten(hurried)


async def test_force_ends_a_busy_runner_after_naming_its_job(hurried):
    async with hurried.running() as sim:
        job = await start_a_job(hurried)
        said = await hurried.cli("runners", "remove", "--force", job.runner.name)
        assert said.stdout.startswith(f"This fails job {job.id}, {job.name}, of acme/web.")
        await hurried.until_clean()
        assert (job.conclusion, sim.runners.present) == ("failure", [])


async def test_force_ends_an_adopted_runner_too(hurried):
    await listen(await hand_register(hurried, hurried.repo))
    async with hurried.running(hosts={"local": {"runner_dirs": ["fleet/*"]}}, pools=None):
        job = await start_a_job(hurried)
        assert (await hurried.request("DELETE", "/api/v1/runners/mac-mini")).status == 409
        await hurried.call("DELETE", "/api/v1/runners/mac-mini?force=true")
        await eventually(lambda: not hurried.processes())
        assert job.aborted == "runner-died"


async def test_an_adopted_runner_is_deregistered_on_request_and_forgotten_with_its_folder(hurried):
    await listen(folder := await hand_register(hurried, hurried.repo))
    async with hurried.running(hosts={"local": {"runner_dirs": ["fleet/*"]}}, pools=None) as sim:
        await hurried.until_runners(1, "idle")
        sim.faults.fail(404, method="DELETE", times=1)
        assert (await hurried.request("DELETE", "/api/v1/runners/mac-mini")).status == 409
        await hurried.clock.skip(60, step=5)  # A request that failed is not tried again.
        assert len(sim.runners.present) == 1
        reply = await hurried.call("DELETE", "/api/v1/runners/mac-mini")
        assert "is deregistered" in reply["message"] and not sim.runners.present
        await hurried.until_runners(1, "registration-gone")
        assert (folder / "config.sh").exists()
        folder.rename(hurried.folder / "elsewhere")
        await hurried.clock.until(lambda: not hurried.services.fleet.runners, within=30)


async def test_a_404_from_github_does_not_pass_for_a_deregistration(hurried):
    async with hurried.running(pools=ONE) as sim:
        runner = (await run_a_job(hurried)).runner
        refused = sim.faults.fail(404, method="DELETE", path=r"/runners/\d+$")
        await hurried.call("DELETE", f"/api/v1/runners/{runner.name}")
        await hurried.clock.until(lambda: refused.struck >= 3, within=60)
        assert runner.online
        refused.clear()
        await until_forgotten(hurried)
        assert not sim.runners.present


async def test_a_persistent_runner_never_serves_under_wider_trust(hurried):
    async with hurried.running(pools=ONE) as sim:
        private = await run_a_job(hurried, "echo secret > left")
        hurried.configure(pools={"build": {"lifecycle": "ephemeral", "allow_forks": True}})
        await hurried.clock.until(lambda: private.runner.removed_at, within=60)
        spec = JobSpec("test", ["build"], script="cat left || echo nothing")
        [fork] = sim.runs.create(hurried.repo, spec, fork=True).jobs
        await hurried.clock.until(lambda: fork.conclusion, within=60)
        assert fork.runner.ephemeral and "secret" not in fork.output


async def test_new_settings_reach_a_persistent_runner_even_at_the_pools_max(hurried):
    async with hurried.running(pools=ONE) as sim:
        first = (await run_a_job(hurried, "echo warm > cache")).runner
        hurried.configure(hosts={"local": {"env": {"COLOUR": "chestnut"}}})

        async def restarted():
            hurried.clock.skipped += 0.2
            return "started again" in await events_of(hurried, first.name)

        await eventually(restarted)
        job = await run_a_job(hurried, "echo $COLOUR $(cat cache)")
        assert (job.runner, job.output.strip()) == (first, "chestnut warm")

        await hurried.set("pools.build.labels", ["build", "gpu"])
        job = sim.queue(hurried.repo, ["gpu"])
        await hurried.clock.until(lambda: job.conclusion and first.removed_at, within=90)
        assert [runner.name for runner in sim.runners.present] == [job.runner.name] != [first.name]
    # Only now: closing one of these files would drop SQLite's locks on it, in this same process.
    stored = b"".join(p.read_bytes() for p in hurried.state_dir.glob("stablehand.db*"))
    assert b"chestnut" not in stored


async def test_a_runners_job_follows_the_jobs_row(hurried):
    async with hurried.running(pools=ONE, poll=SLOW_POLL) as sim:
        runner = (await run_a_job(hurried)).runner
        await hurried.until_runners(1, "idle")
        job = sim.queue(hurried.repo, ["other"], duration=None)
        session, runner.session = runner.session, None  # so that the job never reaches it
        sim.runs.start(job, runner)
        await hurried.until_runners(1, "busy")
        runner.session, runner.job = session, None
        taker = sim.runners.register(hurried.repo, "another", ["other"])
        job.status, job.runner, job.started_at = "queued", None, None

        async def is_idle():
            hurried.clock.skipped += 2
            return await hurried.runners("idle")

        await eventually(is_idle)
        sim.runs.start(job, taker)
        assert [each["job_id"] for each in await hurried.runners()] == [None]


async def test_a_failing_step_shows_its_error_and_next_try_everywhere(hurried):
    async with hurried.running(pools=ONE) as sim:
        name = (await run_a_job(hurried)).runner.name
        fault = sim.faults.fail(500, method="DELETE", path=r"runners/\d+$")
        await hurried.call("DELETE", f"/api/v1/runners/{name}")

        async def failing():
            hurried.clock.skipped += 0.5
            return next((runner for runner in await hurried.runners() if runner["error"]), None)

        shown = await eventually(failing)
        assert "could not be deregistered" in shown["error"]
        assert shown["next_try_at"] > shown["state_since"]
        for text in (await hurried.get("/runners"), (await hurried.cli("runners")).stdout):
            assert "could not be deregistered" in text and "Next try" in text
        fault.clear()
        await hurried.clock.until(lambda: not sim.runners.present, within=90)
        await hurried.until_clean()


@pytest.mark.parametrize("what", ["hosts/local/drain", "runners/{}/drain", "runners/{}"])
async def test_a_busy_runner_that_is_drained_takes_no_further_job(hurried, what):
    pools = {"build": ONE["build"] | {"max": None, "cooldown": "30m"}}
    async with hurried.running(pools=pools, poll=SLOW_POLL) as sim:
        running = await start_a_job(hurried)
        runner, labels = running.runner, set(running.runner.labels)
        runner.labels.append("by-hand")
        queued = sim.runs.create(hurried.repo, JobSpec("test", ["build"], matrix=20)).jobs
        path = f"/api/v1/{what.format(runner.name)}"
        reply = await hurried.call("POST" if "drain" in what else "DELETE", path)
        assert "`self-hosted`" in reply["message"]
        await eventually(lambda: "build" not in runner.labels)
        why = await hurried.until_cause(
            queued[0], "host-down" if "hosts" in what else "runner-down"
        )
        assert ("drained" if "drain" in what else "being removed") in why["detail"]
        sim.runs.finish(running)
        await hurried.clock.until(lambda: not runner.online, within=30)
        assert (running.conclusion, [job for job in queued if job.runner]) == ("success", [])
    if "drain" in what:
        async with hurried.running():
            await hurried.call("POST", path.replace("drain", "resume"))
            await eventually(lambda: queued[0].conclusion == "success")
            assert set(runner.labels) == labels | {"by-hand"}


async def test_a_runner_can_be_added_just_after_a_settings_change(hurried):
    async with hurried.running() as sim:
        await run_a_job(hurried)
        await hurried.services.settings.store("hosts.local.ceiling", 3)
        runner = await hurried.services.controls.add_runner("build", "acme/web")
        await eventually(lambda: sim.runners.named(runner.name).online)


async def test_a_runner_that_gets_no_jobs_is_restarted(hurried):
    async with hurried.running(pools=ONE, poll=SLOW_POLL) as sim:
        runner = (await run_a_job(hurried)).runner
        await hurried.until_runners(1, "idle")
        sim.runners.starve(runner)
        job = sim.queue(hurried.repo, ["build"])
        await hurried.clock.until(lambda: job.conclusion, within=200, step=3)
        assert (job.conclusion, job.runner) == ("success", runner)


async def test_a_runner_that_is_newer_than_a_restored_backup_is_shown_and_counted(hurried):
    backup = hurried.folder / "backup.db"
    async with hurried.running(pools={"build": {"max": 1}}, poll=SLOW_POLL):
        pass
    shutil.copy(hurried.state_dir / "stablehand.db", backup)
    async with hurried.running() as sim:
        running = await start_a_job(hurried)
    for file in hurried.state_dir.glob("stablehand.db*"):
        file.unlink()
    shutil.copy(backup, hurried.state_dir / "stablehand.db")
    async with hurried.running():
        await hurried.until_cause(sim.queue(hurried.repo, ["build"]), "pool-limit")
        await eventually(lambda: hurried.services.scaler.snapshot.runners[0].job_id)
        [shown] = await hurried.until_runners(1, "busy")
        assert (shown["name"], shown["pool"]) == (running.runner.name, "build")
        assert (shown["target"], shown["job_id"]) == ("acme/web", running.id)


async def test_a_host_that_leaves_the_settings_finishes_its_job_and_leaves_nothing(hurried):
    other = {"other": hurried.config["hosts"]["local"]}
    async with hurried.running(poll=SLOW_POLL) as sim:
        running = await start_a_job(hurried)
        await hurried.call("POST", "/api/v1/runners", {"pool": "build", "target": "acme/web"})
        await hurried.until_runners(1, "idle")
        hurried.configure(hosts={"local": None, **other})
        await hurried.clock.until(lambda: len(hurried.listeners()) == 1, within=30)
        sim.runs.finish(running)
        await hurried.until_clean()
        assert (running.conclusion, running.aborted) == ("success", None)


async def test_a_docker_engine_that_is_down_keeps_no_job_from_the_process_host(hurried):
    local = hurried.config["hosts"]["local"]
    engine = {"backend": "docker", "url": f"unix://{hurried.folder}/no-engine.sock"}
    hurried.config["hosts"] = {"engine": engine, "local": local}
    async with hurried.running():
        await run_a_job(hurried)
        hosts = (await hurried.get("/api/v1/hosts"))["hosts"]
        assert [host["name"] for host in hosts if host["state"] == "down"] == ["engine"]


async def test_a_pause_in_launches_moves_with_a_clock_that_jumps_back(hurried):
    async with hurried.running(poll=SLOW_POLL) as sim:
        sim.faults.break_runners("crash-at-start", times=1)
        job = sim.queue(hurried.repo, ["build"])
        await eventually(lambda: hurried.services.scaler.snapshot.backoffs)
        hurried.clock.wrong_by = -86400
        await hurried.clock.until(lambda: job.conclusion, within=60)


async def test_a_runners_log_outlives_it_and_is_the_operators_alone(hurried):
    async with hurried.running(poll=SLOW_POLL) as sim:
        sim.faults.break_runners("crash-mid-job", times=1)
        job = sim.queue(hurried.repo, ["build"], duration=None)
        await eventually(lambda: job.aborted)
        sim.runs.complete(job, "failure")
        await until_forgotten(hurried)
        await hurried.until_clean()
    path = f"/api/v1/runners/{job.runner.name}/log"
    async with hurried.running():
        log = await hurried.get(path)
        assert log["exit_code"] and "Listening for Jobs" in log["output"]
        assert f"code {log['exit_code']}" in await events_of(hurried, job.runner.name)
        shown = await hurried.cli("runners", "logs", job.runner.name, "--json")
        assert json.loads(shown.stdout) == log
        reader = (hurried.state_dir / "read-token").read_text().strip()
        for each in (path, path.removeprefix("/api/v1")):
            assert (await hurried.request("GET", each, token=reader)).status == 403
        assert "Listening for Jobs" in await hurried.get(path.removeprefix("/api/v1"))
        assert (await hurried.request("GET", "/api/v1/runners/..%2Ftoken/log")).status == 404


async def test_the_add_form_takes_a_url_and_a_double_click_adds_one(hurried):
    async with hurried.running(hosts={"local": {"ceiling": 1}}) as sim:
        await run_a_job(hurried)
        await hurried.until_clean()
        form = {"pool": "build", "target": f"{sim.web_url}/acme/web/actions?x=1", "form_id": "a"}
        options = {"data": form, "allow_redirects": False}
        clicks = await asyncio.gather(
            *(hurried.request("POST", "/runners", **options) for _ in "12")
        )
        assert ([click.status for click in clicks], len(sim.runners.made)) == ([303, 303], 2)
        refusal = await (
            await hurried.request("POST", "/runners", data=form | {"form_id": "b"})
        ).text()
        assert "to add it all the same" in refusal and "--force" not in refusal


async def test_the_planner_is_told_of_runners_that_are_not_ours(hurried):
    sim = hurried.sim
    sim.runners.pretend(sim.runners.register(hurried.repo, "theirs", ["gpu"], ephemeral=False))
    async with hurried.running():
        _, waiting = (sim.queue(hurried.repo, ["gpu"], duration=None) for _ in range(2))

        async def named():
            reply = await hurried.request("GET", f"/api/v1/jobs/{waiting.id}")
            return "theirs" in ((await reply.json()).get("detail") or "")

        await eventually(named)


async def test_force_frees_a_runner_whose_host_is_down_and_it_is_removed_on_return(
    hurried, monkeypatch
):
    async def unreachable(_):
        raise BackendError("no route")

    async with hurried.running(poll=SLOW_POLL) as sim:
        await run_a_job(hurried)
        await until_forgotten(hurried)
        added = await hurried.call(
            "POST", "/api/v1/runners", {"pool": "build", "target": "acme/web"}
        )
        await hurried.until_runners(1, "idle")
        with monkeypatch.context() as patch:
            patch.setattr(ProcessBackend, "instances", unreachable)
            await eventually(lambda: hurried.services.scaler.snapshot.hosts["local"].problem)
            reply = await hurried.call(
                "DELETE", f"/api/v1/runners/{added['runner']['name']}?force=1"
            )
            assert "cannot be reached" in reply["message"]
            await eventually(lambda: not hurried.services.scaler.snapshot.runners)
            assert not sim.runners.present
        await hurried.clock.until(lambda: not hurried.leftovers(), within=90, step=5)
