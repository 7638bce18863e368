"""The real daemon, with hosts on other machines."""

import json
import os
import time

import psutil
import pytest

from tests.e2e.test_persistent_fleets import EAGER, hand_register, listen
from tests.ssh.machines import OTHER_EDITION, Machine, kill
from tests.support.folders import matches
from tests.support.waiting import eventually


def only(machine, **settings):
    return {"local": None, "mini": machine.host(**settings)}


async def running_job(stable, labels=("build",)):
    job = stable.sim.queue(stable.repo, labels, duration=None)
    await eventually(lambda: "main" in job.steps, 60)
    return job


async def ends_well(stable, *jobs):
    for job in jobs:
        stable.sim.runs.finish(job)
    await eventually(lambda: all(job.conclusion for job in jobs))
    assert [(job.conclusion, job.aborted) for job in jobs] == [("success", None)] * len(jobs)


async def host_is(stable, name, *states, within=60):
    async def found():
        hosts = (await stable.get("/api/v1/hosts"))["hosts"]
        return next((h for h in hosts if h["name"] == name and h["state"] in states), None)

    return await eventually(found, within)


async def until_clean(stable, *machines):
    await eventually(lambda: not stable.sim.runners.present, 60)
    await eventually(lambda: not any(machine.leftovers() for machine in machines), 60)
    await stable.until_runners(0)
    assert stable.listeners() == []


async def test_a_job_runs_there_and_is_measured_logged_and_cleaned_up(hurried, machine):
    async with hurried.running(hosts=only(machine)):
        job = await running_job(hurried)
        [listener] = hurried.listeners()
        assert listener.cwd().startswith(f"{machine.home}/stablehand-runners/")
        assert (await host_is(hurried, "mini", "ready", "full"))["reading"]["load"] is not None

        async def samples():
            return (await hurried.get(f"/api/v1/jobs/{job.id}"))["samples"]

        assert (await eventually(samples))[0]["memory_bytes"] > 10**6
        await ends_well(hurried, job)
        await until_clean(hurried, machine)
        log = await hurried.get(f"/api/v1/runners/{job.runner.name}/log")
    assert (log["exit_code"], "Listening for Jobs" in log["output"]) == (0, True)
    assert not matches(hurried.folder, "**/~")
    await eventually(lambda: not machine.agents())


async def test_a_job_there_gets_the_variables_of_a_file_here(hurried, machine):
    (hurried.folder / "mini.env").write_text("NPM_TOKEN=s3cret\n")
    async with hurried.running(hosts=only(machine, env_file="mini.env")) as sim:
        job = sim.queue(hurried.repo, ["build"], script='test "$NPM_TOKEN" = s3cret')
        await eventually(lambda: job.conclusion, 60)
        assert job.conclusion == "success"
        await until_clean(hurried, machine)


async def test_the_apps_key_and_tokens_stay_here(hurried, machine):
    heard = machine.folder / "heard"
    machine.install(command=f"tee -a {heard} |")
    async with hurried.running(hosts=only(machine)):
        await ends_well(hurried, await running_job(hurried))
    key = hurried.app.pem.splitlines()[1]
    secrets = [key, hurried.app.webhook_secret, hurried.token, "ghs_", str(hurried.state_dir)]
    assert "Backend.start" in heard.read_text()
    assert [secret for secret in secrets if secret in heard.read_text()] == []


async def test_a_job_outlives_its_agent_the_daemon_and_an_upgrade_of_one_side(
    hurried, machine, monkeypatch
):
    monkeypatch.setattr("app.backends.ssh.backend.UPGRADE_WAIT", 4)
    async with hurried.running(hosts=only(machine, ceiling=4)):
        job = await running_job(hurried)
        kill(killed := machine.agents())
        await eventually(lambda: set(machine.agents()) - set(killed))
        await ends_well(hurried, await running_job(hurried))
    machine.install(OTHER_EDITION)
    async with hurried.running() as sim:
        waiting = sim.queue(hurried.repo, ["build"])
        await hurried.until_cause(waiting, "host-down")
        assert "Stablehand 9.9" in (await host_is(hurried, "mini", "down"))["detail"]
        await ends_well(hurried, job)
        await until_clean(hurried, machine)
        machine.install()
        await eventually(lambda: waiting.conclusion)


async def test_persistent_and_adopted_runners_on_a_machine_whose_clock_is_wrong(hurried, machine):
    ahead = 3 * 86400
    machine.install(f"import time; real = time.time; time.time = lambda: real() + {ahead}")
    folder = await hand_register(hurried, hurried.sim.add_repo("acme/old"), ["mac"])
    os.utime(folder / ".runner", (time.time() + ahead - 600,) * 2)
    (machine.home / "fleet").symlink_to(folder.parent)
    await listen(folder)
    hosts, pools = only(machine, runner_dirs=["~/fleet/*"]), {"build": EAGER}
    async with hurried.running(hosts=hosts, pools=pools):
        await ends_well(hurried, await running_job(hurried))
        await hurried.until_runners(2, "idle")
        rows = hurried.services.fleet.runners.values()
        [adopted] = [row for row in rows if row.kind == "adopted"]
        assert time.time() - adopted.created_at == pytest.approx(600, abs=120)
        assert "persistent" in json.dumps(await hurried.runners())


async def test_a_machine_that_is_away_holds_up_no_other(hurried, machine, tmp_path):
    with Machine(tmp_path / "asleep") as asleep:
        asleep.install(command="sleep 600;")
        hosts = {"local": None, "asleep": asleep.host(), "mini": machine.host()}
        async with hurried.running(hosts=hosts):
            await ends_well(hurried, await running_job(hurried))


@pytest.mark.slow
async def test_a_silent_host_is_down_in_30_s_loses_nothing_and_its_work_spills(hurried, lan):
    first, second = lan.machine("first"), lan.machine("second")
    hosts = {"local": None, "first": first.host(ceiling=4), "second": second.host(labels=["two"])}
    async with hurried.running(hosts=hosts):
        await host_is(hurried, "first", "ready")
        lasting, ending = await running_job(hurried), await running_job(hurried)
        first.link.cut()
        spilled = hurried.sim.queue(hurried.repo, ["build"])
        await ends_well(hurried, ending)
        assert "silent" in (await host_is(hurried, "first", "down", within=30))["detail"]
        await eventually(lambda: spilled.conclusion, 60)
        assert "two" in spilled.runner.labels
        await eventually(lambda: not first.agents())
        first.link.mend()
        await host_is(hurried, "first", "ready")
        await ends_well(hurried, lasting)
        await until_clean(hurried, first, second)


@pytest.mark.slow
async def test_a_launch_whose_reply_is_lost_keeps_its_job(hurried, lan):
    machine = lan.machine("mini")
    machine.cut_at("Backend.start")
    async with hurried.running(hosts=only(machine)) as sim:
        job = await running_job(hurried)
        await host_is(hurried, "mini", "down")
        machine.link.mend()
        await host_is(hurried, "mini", "ready", "full")
        await hurried.until_runners(1, "busy")
        await ends_well(hurried, job)
        await until_clean(hurried, machine)
        assert len(sim.runners.made) == 1


@pytest.mark.slow
async def test_a_removal_whose_reply_is_lost_is_finished_on_return(hurried, lan):
    machine = lan.machine("mini")
    machine.cut_at("Backend.stop")
    async with hurried.running(hosts=only(machine)):
        await ends_well(hurried, job := await running_job(hurried))
        await host_is(hurried, "mini", "down")
        machine.link.mend()
        await until_clean(hurried, machine)
        log = await hurried.get(f"/api/v1/runners/{job.runner.name}/log")
        assert "Listening for Jobs" in log["output"]


@pytest.mark.slow
async def test_a_matrix_is_served_across_200_ms_of_delay(hurried, lan):
    machine = lan.machine("mini", round_trip_ms=200)
    async with hurried.running(hosts=only(machine, ceiling=4)) as sim:
        jobs = [sim.queue(hurried.repo, ["build"], duration=0.2) for _ in range(8)]
        await eventually(lambda: all(job.conclusion for job in jobs), 120)
        await until_clean(hurried, machine)
    assert {job.conclusion for job in jobs} == {"success"}
    assert sim.runs.peak_running <= 4


@pytest.mark.slow
async def test_a_daemon_killed_during_a_cut_leaves_no_client_or_agent(lan, stable):
    def has_ended():
        try:
            return client.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    machine = lan.machine("mini")
    await stable.start(hosts=only(machine))
    await host_is(stable, "mini", "ready")
    [client] = psutil.Process(stable.process.pid).children()
    machine.link.cut()
    await stable.kill()
    await eventually(lambda: has_ended() and not machine.agents(), 60)
