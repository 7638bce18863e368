import asyncio
import contextlib
import json
import os
import stat
import time
from dataclasses import asdict, replace

import pytest

from app.clock import Clock
from app.job_hooks import machine as machine_module
from app.job_hooks import tail
from app.job_hooks.reach import Machines
from app.job_hooks.runners import install
from app.job_hooks.service import AdmissionService
from app.model.directory import RepoDirectory, Target
from app.model.hold import Hold
from app.model.instance import Activity
from app.model.job import Job, Status
from app.model.reason import because
from app.model.runner import Runner, State
from app.model.size import JobKind, Profile
from app.model.spec import Lifecycle, RunnerSpec
from app.planner.result import HostSummary, Plan
from app.planner.snapshot import Snapshot
from app.settings.live import LiveSettings
from app.store.database import Database
from app.store.jobs import JobRecord, save_work
from app.store.settings import StoredSettings
from app.store.usage import UsageStore
from tests.support.waiting import eventually


class HastyClock(Clock):
    """Tells the real time, which the hooks go by, but waits a fiftieth as long."""

    def monotonic(self):
        return super().monotonic() * 50

    async def wait(self, wake, seconds):
        await super().wait(wake, seconds / 50)


class Daemon(Machines):
    def __init__(self, database, settings):
        self.database, self.settings = database, settings
        self.runners = []

    def runner_folders(self, machine):
        return list(map(str, self.runners))

    @contextlib.asynccontextmanager
    async def running(self):
        service = AdmissionService(self.database, self.settings, HastyClock(), self)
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
        '[hosts.engine]\nbackend = "docker"\nceiling = 1\n'
        '[hosts.cluster]\nbackend = "kubernetes"\nceiling = 9\n'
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


def planned(service, *runners, profiles=None, activity=None):
    load = HostSummary(0, 1, 0, None, (), total_cpus=8, total_memory_bytes=16 * 10**9)
    snapshot = Snapshot(
        0, RepoDirectory(), {}, runners=runners, activity=activity or {}, profiles=profiles or {}
    )
    service.plan_made(Plan(hosts={"local": load}), snapshot)


def runner(host, state):
    return Runner(
        "r", "ci", host, RunnerSpec(Lifecycle.EPHEMERAL, Target("repo", 1), ()), state, 0, 0
    )


async def tell_of(daemon, id, runner_name, name, started_at, completed_at=None):
    """As GitHub does, some time after the hook has run."""
    status = Status.COMPLETED if completed_at else Status.IN_PROGRESS
    job = Job(id, 1, 7, name, ("x",), status, started_at, workflow="CI", runner_name=runner_name)
    job = replace(job, started_at=started_at, completed_at=completed_at)
    await save_work(daemon.database, [JobRecord(job, ())], {}, [], [])


async def test_a_busy_container_holds_others_and_an_idle_one_does_not(daemon, machine):
    await daemon.settings.store("admission.max_concurrent", 1)
    async with daemon.running() as service:
        planned(service, runner("engine", State.BUSY))
        await eventually(lambda: "jobs=1" in (machine.folder.path / "outside").read_text())
        waiter = await machine.holding()
        others = runner("cluster", State.BUSY), runner("local", State.BUSY)
        planned(service, *(runner("engine", s) for s in State if s is not State.BUSY), *others)
        assert await waiter.status() == 0


async def test_a_job_that_outgrows_its_size_is_charged_what_it_uses(daemon, machine):
    await daemon.settings.store("admission.max_concurrent", 2)
    async with daemon.running() as service:
        await machine.running()
        planned(service, runner("local", State.BUSY), activity={"r": Activity(memory_bytes=10**10)})
        await eventually(lambda: "memory=2000" in (machine.folder.path / "outside").read_text())
        assert "needs 8.0 GB, and 6.0 GB is free" in (await machine.holding()).log[0]


async def test_held_jobs_are_known_by_id_with_their_present_reason(daemon, machine):
    async with daemon.running() as service:
        await machine.running("test")
        legs = [await machine.holding("test") for _ in range(2)]
        for id, leg in enumerate(legs, 1):
            await tell_of(daemon, id, leg.root.name, f"test ({id})", time.time() - 60)
        await eventually(lambda: len(service.holds) == 2)
        assert [service.holds[id].position for id in (1, 2)] == [1, 2]
        report = await service.report()
        assert [job.name for job in report.waiting] == ["test (1)", "test (2)"]
        assert "runs 1 job at once, with 1 running" in report.waiting[1].reason
        assert (await service.report()).held_s > report.held_s > 0

        await daemon.settings.store("admission.max_concurrent", 2)
        full = because("held-for-jobs", limit=2, running=2)
        now = Hold(report.waiting[1].since, 1, because("held", parts=(full,)))
        await eventually(lambda: service.holds == {2: now})
        while "runs 2 at once, with 2 running; 0 ahead" not in await legs[1].next_line():
            assert legs[1].log[-1]


async def test_held_time_goes_to_the_right_one_of_a_runners_jobs(daemon, machine):
    def held_s(id, seconds):
        async def check():
            return await UsageStore(daemon.database).held_s(id) == seconds

        return eventually(check)

    now, ours = int(time.time()), {"runner": "mini", "run_id": "7"}
    await tell_of(daemon, 1, "mini", "first", now - 900)
    await tell_of(daemon, 3, "other", "elsewhere", now - 250)
    async with daemon.running():
        append(machine, line("a", age=890, **ours), line("b", age=4, waited_s=240, **ours))
        await held_s(1, 240)  # until GitHub tells of the second
        await tell_of(daemon, 1, "mini", "first", now - 900, now - 252)
        await tell_of(daemon, 2, "mini", "second", now - 250, now)
        await held_s(2, 240)
        await held_s(1, 0)
        await held_s(3, 0)


async def test_a_job_with_a_display_name_gets_its_size_once_the_hooks_have_seen_it(daemon, machine):
    now, sizes = int(time.time()), machine.folder.path / "sizes"
    await tell_of(daemon, 1, "mini", "Check the style", now - 30, now - 5)
    async with daemon.running() as service:
        planned(service, profiles={JobKind(1, "CI", "Check the style"): Profile(0.5, 2 * 10**8)})
        append(machine, line("lint", "released", age=6, ran_s=20, runner="mini", run_id="7"))
        await eventually(lambda: sizes.exists() and "lint" in sizes.read_text())
        await machine.running("lint")
        assert machine.folder.entries()[0].size == (500, 200)


async def test_a_job_whose_slot_expired_is_still_reported(daemon, machine):
    async with daemon.running() as service:
        await machine.running("long")
        (slot,) = machine.folder.slots.iterdir()
        slot.rename(slot.with_name(slot.name.replace("slot.", "expired.")))
        await machine.running("next")
        report = await reports(service, lambda report: len(report.running) == 2)
        assert {job.job: job.expired for job in report.running} == {"long": True, "next": False}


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
    monkeypatch.setattr(machine_module, "ROTATE_AT", 1000)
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
        install(runners[0], machine.folder, None, {})
        daemon.runners = runners
        await reports(service, lambda report: report.hooks.summary == "1 of 2 runners")


async def test_a_whole_daemon_tells_the_hooks_what_the_planner_has_to_share_out(hurried):
    local = {"total_cpus": 6, "total_memory": "3GB"}
    await hurried.start(hosts={"local": local}, admission={"mode": "enforce"})
    sizes = hurried.root / "admission/sizes"
    await eventually(lambda: sizes.exists() and "cpus=6000 memory=3000\n" in sizes.read_text())
