"""Runners that listen all the time: our persistent ones, and those registered by hand."""

import asyncio
import json
import os
import subprocess
from pathlib import Path

import pytest

from app.backends.machine import runner_processes, this_platform
from app.backends.process import foreign, runner
from app.model.instance import LaunchSpec, Phase, Registration, Release
from app.scaler.hosts.backend import BackendError
from app.simulator import Simulator
from tests.backends.processes import PUPPET, instance, reaches
from tests.support.needs import need, program
from tests.support.waiting import eventually

WEB = Registration("https://github.com/acme/web", "t0ken", ("self-hosted", "ui web"), "Macs")


def register_by_hand(folder, file=".runner", **fields):
    fields = fields or {"agentId": 7, "agentName": "mini", "gitHubUrl": WEB.url}
    (folder / "bin").mkdir(parents=True, exist_ok=True)
    (folder / file).write_text(json.dumps(fields, indent=2), encoding="utf-8-sig", newline="\r\n")
    return folder


def run_by_hand(rig, folder, name, verb, wrapper=()):
    path = folder / "bin" / name
    path.write_text(PUPPET["bin/Runner.Listener"])
    path.chmod(0o755)
    return subprocess.Popen([*wrapper, path, verb], env=rig.spec(f"{folder.name}-{verb}").env)


async def test_registering_passes_the_token_in_the_environment_alone(process):
    async with process.prepared() as backend:
        await backend.start(process.spec("a", jit_config=None, registration=WEB))
        (folder,) = (Path(one.folder) for one in await backend.instances())
        assert "t0ken" not in await process.ask("a", "env")
    assert (folder / ".runner").read_text() == (
        f"t0ken --unattended --replace --url {WEB.url} --name a "
        "--no-default-labels --labels self-hosted,ui web --runnergroup Macs\n"
    )


async def test_a_refused_registration_says_why_and_leaves_nothing(process):
    refusal = {"CONFIG": "echo No such group for $ACTIONS_RUNNER_INPUT_TOKEN; exit 1"}
    async with process.prepared() as backend:
        with pytest.raises(BackendError, match=r"config.sh failed: No such group for \*\*\*"):
            await backend.start(process.spec("a", refusal, jit_config=None, registration=WEB))
        assert not await process.traces("a")


async def test_it_restarts_in_its_own_folder_after_a_halt_and_after_a_reboot(process):
    again = process.spec("a", jit_config=None)
    async with process.prepared() as backend:
        await backend.start(process.spec("a", jit_config=None, registration=WEB))
        await process.ask("a", "echo warm >cache; echo ACTIONS_RUNNER_HOOK_JOB_STARTED= >.env")
        with pytest.raises(BackendError, match="running already"):
            await backend.start(again)
        await backend.halt("a")
        assert (await instance(backend, "a")).exit_code == 0
        await backend.start(again)
        assert await process.ask("a", "ls .env*") == ".env.ignored"  # or the guard would be off
    process.tell("a", "kill -9 $PPID $$")
    await eventually(lambda: not process.processes("a"))
    (process.state / "runners/local/a/record.json").write_text("")
    async with process.backend() as backend:
        assert (await instance(backend, "a")).phase is Phase.EXITED
        await backend.start(again)
        assert await process.ask("a", "cat cache") == "warm"
        await backend.stop("a")
        with pytest.raises(BackendError, match="is gone"):
            await backend.start(again)


async def test_it_is_idle_again_after_a_job_whose_last_line_never_came(process, monkeypatch):
    async with process.prepared() as backend:
        await backend.start(process.spec("a", jit_config=None, registration=WEB))
        await process.take_job("a")
        await reaches(backend, "a", Phase.WORKING)
        worker = await process.start_worker("a")
        monkeypatch.setattr(runner, "WORKER_DELAY", 0)
        assert (await instance(backend, "a")).phase is Phase.WORKING
        worker.kill()
        assert (await reaches(backend, "a", Phase.LISTENING)).took_job


async def test_an_ephemeral_runner_works_until_its_job_ends_even_if_no_worker_is_seen(
    process, monkeypatch
):
    monkeypatch.setattr(runner, "WORKER_DELAY", 0)
    async with process.prepared() as backend:
        await backend.start(process.spec("a"))
        await process.take_job("a")
        await reaches(backend, "a", Phase.WORKING)


async def test_an_update_is_waited_for_and_never_cut_short(process):
    go_on = process.orders / "go-on"
    updater = f"(until [ -e {go_on} ]; do sleep 0.05; done; touch update.finished) & echo $$"
    async with process.prepared() as backend:
        await backend.start(process.spec("a", jit_config=None, registration=WEB))
        listener = int(await process.ask("a", updater))
        await process.exit("a", 3)
        await eventually(lambda: listener not in [one.pid for one in process.processes("a")])
        assert (await instance(backend, "a")).phase is not Phase.EXITED
        go_on.touch()
        assert (await reaches(backend, "a", Phase.EXITED)).exit_code == 3


async def test_the_stand_in_registers_updates_itself_and_then_runs_a_job(process):
    async with Simulator() as sim, process.backend() as backend:
        repo = sim.add_repo("acme/web")
        listed = sim.releases.listing()[0]
        download = listed["download_url"], listed["sha256_checksum"]
        await backend.prepare(Release(sim.releases.latest, this_platform(), *download))
        token = sim.auth.issue_runner_token("register", repo)
        rules = {"REPOS": "*", "EVENTS": "*", "PUBLIC": "allow", "FORKS": "allow"}
        env = process.spec("a").env | {f"STABLEHAND_GUARD_{k}": v for k, v in rules.items()}
        registration = Registration(sim.broker.url_of(repo), token, ("ci",))
        await backend.start(LaunchSpec("a", env, registration=registration))
        await reaches(backend, "a", Phase.LISTENING)

        sim.releases.publish("2.337.0")
        sim.runners.self_update(sim.runners.named("a"))
        assert (await reaches(backend, "a", Phase.EXITED)).exit_code == 3
        await backend.start(LaunchSpec("a", env))
        job = sim.queue(repo, ["ci"], duration=None)
        await eventually(lambda: "main" in job.steps)
        assert (await instance(backend, "a")).phase is Phase.WORKING
        sim.runs.finish(job)
        await reaches(backend, "a", Phase.LISTENING)
        await backend.stop("a")
        assert (job.conclusion, job.runner.version) == ("success", "2.337.0")
    assert not await process.traces("a")


async def test_folders_are_adopted_as_people_have_them_and_a_bad_one_hides_no_other(process):
    fleet = process.folder / "my fleet"
    register_by_hand(fleet / "a")
    register_by_hand(fleet / "b", AgentId="8", AgentName="été", GitHubUrl=f"{WEB.url}/")
    register_by_hand(fleet / "c")
    register_by_hand(fleet / "c", ".runner_migrated", agentId=9, agentName="new", gitHubUrl=WEB.url)
    register_by_hand(fleet / "no-url", agentId=1, agentName="x")
    (register_by_hand(fleet / "torn") / ".runner").write_text('{"agentId": ')
    (fleet / "pipe").mkdir()
    os.mkfifo(fleet / "pipe/.runner")
    (fleet / "runner.tar.gz").touch()
    (fleet / "link").symlink_to("a")
    literal = register_by_hand(process.folder / "old [2]")
    process.configure(trust_jobs=False, runner_dirs=[fleet / "*", literal, fleet / "typo"])
    async with process.backend() as backend:
        adoptions = await backend.adopted()
    found = adoptions.runners
    assert [(Path(one.folder).name, one.name, one.github_id, one.github_url) for one in found] == [
        ("a", "mini", 7, WEB.url),
        ("b", "été", 8, WEB.url),
        ("c", "new", 9, WEB.url),
        ("old [2]", "mini", 7, WEB.url),
    ]
    named = {Path(problem.partition(": ")[0]).name for problem in adoptions.problems}
    assert named == {"no-url", "torn", "pipe", "typo"}


async def test_a_host_that_only_adopts_reports_and_starts_and_writes_nothing(process):
    process.configure(trust_jobs=False)
    async with process.prepared() as backend:
        report = await backend.report()
        with pytest.raises(BackendError, match="set `run_as` or `trust_jobs`"):
            await backend.start(process.spec("a"))
    assert report.preparing is None
    assert report.reading.free_disk
    assert not process.root.exists()


async def test_only_jobs_of_runners_that_are_neither_ours_nor_adopted_are_foreign(
    process, monkeypatch
):
    def in_this_test():
        return [one for one in runner_processes() if one.folder.is_relative_to(process.folder)]

    monkeypatch.setattr(foreign, "runner_processes", in_this_test)
    monkeypatch.setattr(foreign, "LIFETIME", -1)
    busy, idle, off, other = (register_by_hand(process.folder / name) for name in "abcd")
    process.configure(runner_dirs=[busy, idle, off])
    children = [run_by_hand(process, one, "Runner.Listener", "run") for one in (busy, idle, other)]
    children += [run_by_hand(process, one, "Runner.Worker", "spawnclient") for one in (busy, other)]
    async with process.prepared() as backend:
        await backend.start(process.spec("ours"))
        await process.start_worker("ours")
        states = [(one.listening, one.working) for one in (await backend.adopted()).runners]
        assert states == [(True, True), (True, False), (False, False)]
        assert (await backend.report()).foreign_jobs == 1
        process.configure(count_foreign_jobs=False)
        assert (await backend.report()).foreign_jobs == 0
    for child in children:
        child.kill()
        await asyncio.to_thread(child.wait)


async def test_a_worker_in_a_container_is_not_taken_for_one_on_the_machine(process):
    contain = [program("unshare"), "--pid", "--kill-child"]
    need(not subprocess.run([*contain, "true"]).returncode, "the right to make pid namespaces")
    folder = register_by_hand(process.folder / "boxed")
    with run_by_hand(process, folder, "Runner.Worker", "spawnclient", contain) as container:
        pid = await process.ask("boxed-spawnclient", "echo $$")
        seen = [one for one in runner_processes() if one.folder == folder]
        container.kill()
    assert pid == "1"
    assert [one.pid for one in seen] == [container.pid]  # unshare, whose arguments name it
