import asyncio
import contextlib
import json
import os
import stat
import time
from dataclasses import asdict

import pytest

from app.clock import Clock
from app.job_hooks import service as service_module
from app.job_hooks import tail
from app.job_hooks.runners import install
from app.job_hooks.service import AdmissionService
from app.settings.live import LiveSettings
from app.store.database import Database
from app.store.settings import StoredSettings
from tests.support.waiting import eventually


class HastyClock(Clock):
    """Tells the real time, which the hooks go by, but waits a fiftieth as long."""

    def monotonic(self):
        return super().monotonic() * 50

    async def wait(self, wake, seconds):
        await super().wait(wake, seconds / 50)


class Daemon:
    def __init__(self, database, settings):
        self.database, self.settings = database, settings
        self.runners = []

    async def runner_folders(self):
        return self.runners

    @contextlib.asynccontextmanager
    async def running(self):
        service = AdmissionService(self.database, self.settings, HastyClock(), self.runner_folders)
        assert (await service.report()).hooks.summary == "checking"
        task = asyncio.create_task(service.run())
        try:
            await reports(service, lambda report: report.hooks.runners is not None)
            yield service
        finally:
            task.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await task


@pytest.fixture
async def daemon(tmp_path):
    (config := tmp_path / "stablehand.toml").write_text(
        'state_dir = "state"\n[hosts.local]\nroot = "root"\nceiling = 1\n'
        '[admission]\nmode = "enforce"\ndir = "admission"\n'
    )
    settings = LiveSettings(config, {})
    async with Database.open(tmp_path / "test.db") as database:
        await settings.attach(StoredSettings(database))
        yield Daemon(database, settings)


async def reports(service, condition):
    async def check():
        report = await service.report()
        return condition(report) and report

    return await eventually(check)


def line(job, decision="admitted", age=0, **fields):
    record = {"at": int(time.time()) - age, "decision": decision, "entry": f"slot.{job}"}
    record |= {"owner_kind": "worker", "waited_s": 0, "ran_s": 0, "job": str(job)} | fields
    return json.dumps(record).encode() + b"\n"


def append(machine, *parts):
    with machine.folder.log.open("ab") as log:
        log.write(b"".join(parts))


async def jobs_up_to(service, last):
    report = await reports(service, lambda r: r.decisions and r.decisions[0].job == last)
    return [decision.job for decision in reversed(report.decisions)]


async def test_the_report_follows_real_jobs(daemon, machine):
    async with daemon.running() as service:
        holder = await machine.running("build")
        first, _ = await machine.holding("test"), await machine.holding("lint")
        report = await reports(service, lambda report: len(report.waiting) == 2)
        assert (report.mode, report.limit, report.problem) == ("enforce", 1, None)
        assert [job.job for job in report.running + report.waiting] == ["build", "test", "lint"]

        holder.process.kill()
        assert await first.status() == 0
        report = await reports(service, lambda report: report.counts.get("admitted") == 2)
        assert [job.job for job in report.running + report.waiting] == ["test", "lint"]
        assert [(d.decision, d.job) for d in report.decisions[:2]] == [
            ("admitted", "test"),
            ("reaped", "build"),
        ]
        assert json.loads(json.dumps(asdict(report)))["waiting"][0]["repo"] == "acme/web"


async def test_a_dead_job_is_not_reported_although_nobody_has_reaped_it(daemon, machine):
    async with daemon.running() as service:
        holder = await machine.running()
        await reports(service, lambda report: report.running)
        await holder.end()
        assert not (await service.report()).running


async def test_an_edited_limit_frees_a_held_job(daemon, machine):
    async with daemon.running():
        await machine.running()
        waiter = await machine.holding()
        await daemon.settings.store("admission.max_concurrent", 2)
        assert await waiter.status() == 0


async def test_jobs_in_containers_hold_others_while_they_run(daemon, machine):
    async with daemon.running() as service:
        service.set_outside_jobs(1)
        await eventually((machine.folder.path / "outside").exists)
        waiter = await machine.holding()
        service.set_outside_jobs(0)
        assert await waiter.status() == 0


async def test_time_held_sums_the_last_days_waits_and_nothing_else(daemon, machine):
    async with daemon.running() as service:
        append(
            machine,
            line(1, age=90_000, waited_s=1000),
            line(2, waited_s=30),
            line(2, "released", ran_s=500),
            line(3, "cancelled", waited_s=12),
        )
        await jobs_up_to(service, "3")
        report = await service.report()
        assert report.held_s == 42
        assert report.counts == {"admitted": 1, "released": 1, "cancelled": 1}
        assert await service.prune(time.time() - 86400, 10) == 1


async def test_torn_and_hostile_lines_cost_no_good_line(daemon, machine):
    async with daemon.running() as service:
        append(
            machine,
            b"\xff\0\n[]\n" + b"[" * 2000 + b'"owner_kind"\n',
            line("negative", waited_s=-1),
            line("endless", waited_s=float("inf")),
            line("typed", waited_s="5"),
            line("future", age=-(10**9)),
            line("\ud800"),
            line("unknown", "<script>"),
            line("torn")[:40] + line(1),
            b"x" * 3 * tail.BATCH_BYTES + line(2),
            (slow := line(3))[:30],
        )
        assert await jobs_up_to(service, "2") == ["1", "2"]
        append(machine, slow[30:])
        assert await jobs_up_to(service, "3") == ["1", "2", "3"]


async def test_downtime_rotation_and_truncation_count_each_line_once(daemon, machine):
    async with daemon.running() as service:
        append(machine, line(1))
        await jobs_up_to(service, "1")
    append(machine, line(2))
    machine.folder.log.rename(f"{machine.folder.log}.1")
    append(machine, line(3))
    async with daemon.running() as service:
        assert await jobs_up_to(service, "3") == ["1", "2", "3"]
        machine.folder.log.write_bytes(line(4) + line(5))
        assert await jobs_up_to(service, "5") == ["1", "2", "3", "4", "5"]


async def test_a_long_log_is_rotated_and_stays_writable(daemon, machine, monkeypatch):
    monkeypatch.setattr(service_module, "ROTATE_AT", 1000)
    async with daemon.running() as service:
        append(machine, *map(line, range(20)))
        await eventually(lambda: machine.folder.log.stat().st_size == 0)
        append(machine, line(20))
        assert len(await jobs_up_to(service, "20")) == 21
        assert stat.S_IMODE(machine.folder.log.stat().st_mode) == 0o622


async def test_links_and_fifos_are_neither_followed_nor_waited_for(daemon, machine):
    (secret := machine.path / "secret").write_bytes(line("secret"))
    secret.chmod(0o600)
    machine.folder.slots.mkdir(parents=True)
    machine.folder.log.symlink_to(secret)
    (machine.folder.path / "admission.ndjson.2").symlink_to(secret)
    for name in ("limits", "admission.ndjson.1", f"slots/line.1.{os.getpid()}.x"):
        os.mkfifo(machine.folder.path / name)
    async with daemon.running() as service:
        append(machine, line(1))
        assert await jobs_up_to(service, "1") == ["1"]
    assert (secret.stat().st_mode & 0o777, secret.read_bytes().count(b"\n")) == (0o600, 1)


async def test_an_unusable_folder_is_reported_until_it_is_put_right(daemon, machine):
    machine.folder.path.mkdir()
    machine.folder.slots.symlink_to(machine.path)
    async with daemon.running() as service:
        await reports(service, lambda report: "slots is not a folder" in (report.problem or ""))
        machine.folder.slots.unlink()
        await reports(service, lambda report: report.problem is None)


async def test_off_makes_no_folder_and_closes_one_that_exists(daemon, machine):
    await daemon.settings.store("admission.mode", "off")
    async with daemon.running():
        assert not machine.folder.path.exists()
        await daemon.settings.store("admission.mode", "observe")
        await eventually(machine.folder.limits)
        await machine.running()
        await daemon.settings.store("admission.mode", "off")
        await eventually(lambda: not machine.folder.entries())
    assert not [path for path in machine.folder.path.rglob("*") if path.stat().st_mode & 0o022]


async def test_runners_with_the_hooks_are_counted_and_none_is_not_zero_of_zero(daemon, machine):
    async with daemon.running() as service:
        assert (await service.report()).hooks.summary == "no adopted or persistent runners"
        runners = [machine.path / name for name in "ab"]
        for runner in runners:
            runner.mkdir()
            (runner / ".runner").touch()
        install(runners[0], machine.folder, None)
        daemon.runners = runners
        await reports(service, lambda report: report.hooks.summary == "1 of 2 runners")
