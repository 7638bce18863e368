"""Job hooks on another machine."""

import asyncio
from types import SimpleNamespace

from tests.e2e.test_persistent_fleets import hand_register, listen
from tests.ssh.test_daemon import ends_well, only
from tests.support.waiting import eventually

AHEAD = 7200


async def test_hooks_are_installed_there_and_hold_jobs_by_its_limits_and_clock(
    hurried, machine, monkeypatch
):
    hurried.clock.wrong_by = -AHEAD
    monkeypatch.setattr("app.backends.ssh.connection.time", SimpleNamespace(time=hurried.clock.now))
    repos = [hurried.sim.add_repo(f"acme/r{number}") for number in range(2)]
    folders = [await hand_register(hurried, repo, ["mac"]) for repo in repos]
    (machine.home / "fleet").symlink_to(folders[0].parent)
    hosts = only(machine, runner_dirs=["fleet/*"], ceiling=1)
    hurried.configure(hosts=hosts, admission={"mode": "enforce"})
    said = await hurried.cli("hooks", "install")
    assert f"{machine.ssh}: {folders[0]}: installed" in said.stdout, said.stderr
    assert "limit=" in (machine.home / "stablehand-runners/admission/limits").read_text()
    await asyncio.gather(*map(listen, folders))
    async with hurried.running() as sim:
        first = sim.queue(repos[0], ["mac"], duration=None)
        await eventually(lambda: "main" in first.steps)
        second = sim.queue(repos[1], ["mac"], duration=0)
        await eventually(lambda: second.id in hurried.services.admission.holds)
        report = await hurried.get("/api/v1/admission")
        assert [job["job_id"] for job in report["waiting"] + report["running"]] == [
            second.id,
            first.id,
        ]
        assert abs(report["waiting"][0]["since"] - hurried.clock.now()) < 120
        assert (report["problem"], "main" in second.steps) == (None, False)
        await ends_well(hurried, first)
        await eventually(lambda: second.conclusion)
    said = await hurried.cli("hooks", "uninstall", "--host", "mini", f"~/fleet/{folders[0].name}")
    assert "removed" in said.stdout
    assert [(folder / ".env").exists() for folder in folders] == [False, True]


async def test_a_one_job_runner_there_takes_a_slot_there(hurried, machine):
    slots = machine.home / "stablehand-runners/admission/slots"
    async with hurried.running(hosts=only(machine), admission={"mode": "enforce"}) as sim:
        await eventually(slots.exists)
        job = sim.queue(hurried.repo, ["build"], duration=None)
        await eventually(lambda: list(slots.glob("slot.*")))
        await ends_well(hurried, job)


async def test_a_machine_that_is_off_does_not_keep_this_one_from_its_hooks(hurried, machine):
    folder = await hand_register(hurried, hurried.repo, ["mac"])
    machine.stop()
    hurried.configure(hosts={"local": {"runner_dirs": ["fleet/*"]}, "mini": machine.host()})
    said = await hurried.cli("hooks", "install")
    assert f"{folder}: installed" in said.stdout
    assert (said.returncode, "cannot be reached" in said.stderr) == (1, True)
