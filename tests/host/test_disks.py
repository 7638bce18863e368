"""The disk floor covers every file system that jobs write to. These are real, and small."""

import asyncio
import contextlib
import itertools
import subprocess
import threading
from dataclasses import replace

import pytest

from app.backends.base import BackendContext
from app.backends.checks import unwritable
from app.backends.container.docker import machine
from app.backends.container.docker.engine import EngineFacts
from app.backends.machine import Meter
from app.backends.process import temporary
from app.backends.process.user import JobUser
from app.model.host import Platform
from app.model.instance import Phase
from app.planner.limits.disks import disk_shortages
from app.scaler.hosts.backend import HostConfig
from app.settings import Settings
from app.status.doctor import hosts as doctor
from app.status.wording import describe
from tests.backends.processes import PERSISTENT, finish, process, reaches  # noqa: F401
from tests.ssh.machines import Machine
from tests.support.cli import Cli
from tests.support.waiting import eventually

GB = 10**9


@pytest.fixture
def small_tmp(mount, tmp_path, monkeypatch):
    monkeypatch.setattr(temporary, "BASE", mount(tmp_path / "tmp"))
    return temporary.BASE


@contextlib.contextmanager
def no_bytes(folder):
    with pytest.raises(OSError, match="No space"):
        (folder / "filler").write_bytes(bytes(9 * 10**6))
    yield "has 0B of disk free, below "
    (folder / "filler").unlink(missing_ok=True)


@contextlib.contextmanager
def no_inodes(folder):
    with pytest.raises(OSError, match="No space"):
        for number in itertools.count():
            (folder / f"filler{number}").touch()
    yield "has 0 free inodes, below 40"
    for file in list(folder.glob("filler*")):
        file.unlink()


@contextlib.contextmanager
def read_only(folder):
    subprocess.run(["mount", "-o", "remount,ro", folder], check=True)
    yield "is on a read-only file system"
    subprocess.run(["mount", "-o", "remount,rw", folder], check=True)


def lacks(report, floor=GB):
    return "; ".join(map(describe, disk_shortages("local", floor, report)))


async def is_blocked(stable, host, *words):
    async def said():
        problems = (await stable.get("/api/v1/problems"))["problems"]
        summaries = (p["summary"] for p in problems if p["key"] == f"host:{host}:blocked")
        return any(all(word in summary for word in words) for summary in summaries)

    stable.clock.skipped += 5
    await eventually(said)


@pytest.mark.parametrize("fault", [no_bytes, no_inodes, read_only])
async def test_no_job_starts_until_a_small_tmp_can_be_written(hurried, small_tmp, fault):
    with contextlib.ExitStack() as broken:
        words = broken.enter_context(fault(small_tmp))
        async with hurried.running(hosts={"local": {"min_free_disk": "100MB"}}) as sim:
            job = sim.queue(hurried.repo, ["build"])
            detail = (await hurried.until_cause(job, "host-limit"))["detail"]
            assert str(small_tmp) in detail and words in detail
            await is_blocked(hurried, "local", str(small_tmp), words)
            listing = await asyncio.to_thread(Cli(hurried.config_path), "hosts")
            assert f"local: {small_tmp}" in listing.out and not sim.runners.present
            broken.close()
            await hurried.clock.until(lambda: job.conclusion, 90)
            assert job.conclusion == "success"


async def test_a_pools_own_tmpdir_counts_on_a_machine_behind_ssh(hurried, mount, tmp_path):
    scratch = mount(tmp_path / "scratch")
    pools = {"build": {"env": {"TMPDIR": str(scratch)}}}
    with Machine(tmp_path / "mini") as mini, no_inodes(scratch) as words:
        async with hurried.running(hosts={"local": None, "mini": mini.host()}, pools=pools):
            await is_blocked(hurried, "mini", f"{scratch} {words}")


@pytest.mark.parametrize(
    "place", ["TMPDIR", "HOME", "RUNNER_TOOL_CACHE", "npm_config_cache", "account", "link"]
)
async def test_doctor_names_each_place_that_jobs_write_to(place, mount, tmp_path, monkeypatch):
    async def problems():
        findings = await doctor.examine(settings, await doctor.ask(settings))
        return [f"{f.summary} {f.next_step}" for f in findings if f.level == "error"]

    disk = mount(tmp_path / "disk")
    monkeypatch.setenv("HOME", str(disk))
    given = {"account": {"home": "account"}, "link": {"home_links": [".m2"]}}
    host = {"root": tmp_path / "root", "trust_jobs": True, "min_free_disk": "100MB"}
    host |= given.get(place, {"env": {place: f"{disk}/not/yet"}})
    tree = {"state_dir": tmp_path / "state", "hosts": {"local": host}}
    settings = Settings.model_validate(tree | {"pools": {"build": {"labels": ["build"]}}})
    assert not await problems()
    with no_bytes(disk):
        [problem] = await problems()
    assert problem.startswith(str(disk))
    assert "has 0B of disk free, below 209.7kB. On local, free some space in" in problem


def test_doctor_does_not_blame_the_owner_of_a_read_only_folder(mount, tmp_path):
    with read_only(disk := mount(tmp_path / "disk")):
        [finding] = unwritable("paths", disk / "runners")
    assert "read-only" in finding.next_step


async def test_a_folder_that_jobs_only_read_blocks_nothing(process, mount, tmp_path):  # noqa: F811
    java, tools = mount(tmp_path / "java"), mount(tmp_path / "tools")
    process.configure(env={"JAVA_HOME": str(java), "RUNNER_TOOL_CACHE": str(tools)})
    with no_bytes(java), no_bytes(tools), read_only(tools):
        async with process.backend() as backend:
            assert not lacks(await backend.report(), 10**8)


async def test_a_full_tmp_costs_our_stale_folders_and_no_cache(process, small_tmp):  # noqa: F811
    async def has_room():
        return not lacks(await backend.report(), 10**8)

    process.configure(home="repo", min_free_disk="100MB")
    async with process.prepared() as backend:
        await backend.start(process.spec("a", cache_key="web"))
        await process.take_job("a")
        await finish(process, backend, "a")
        await backend.start(process.spec("busy"))
        await process.ask("busy", 'touch "$TMPDIR/mine"')
        [busy] = process.temporary_folders()
        (stale := busy.with_name(f"{busy.name}0")).mkdir()
        (small_tmp / "theirs").touch()
        with no_bytes(stale):
            await eventually(has_room)
        with no_bytes(small_tmp):
            assert not await has_room()
            await backend.stop("nobody")
            await asyncio.sleep(0.3)
            assert (await backend.report()).caches == {"web"}
        assert (busy / "tmp/mine").exists() and (small_tmp / "theirs").exists()


async def test_spare_copies_give_way_for_inodes_and_caches_stay(process, mount):  # noqa: F811
    async def spares_are_gone():
        await backend.report()
        return not list(process.home.glob("scratch/*"))

    mount(
        process.root.parent / "runners", "-t", "tmpfs", "-o", "size=8m,nr_inodes=400,mode=755", "x"
    )
    process.configure(home="repo", min_free_disk="1MB")
    async with process.prepared() as backend:
        await backend.start(process.spec("a", cache_key="web"))
        await process.take_job("a")
        await finish(process, backend, "a")
        await backend.prepare(process.release)
        assert not await spares_are_gone()
        with no_inodes(process.root):
            await eventually(spares_are_gone)
            assert (await backend.report()).caches == {"web"}


async def test_an_idle_persistent_runner_keeps_no_temporary_files(process, small_tmp):  # noqa: F811
    async def is_empty():
        await backend.instances()
        return not list(tmpdir.iterdir())

    async with process.prepared() as backend:
        await backend.start(process.spec("a", **PERSISTENT))
        await process.listen("a")
        await process.take_job("a")
        await process.ask("a", '(cd "$TMPDIR" && mkdir .a ..b && touch .a/c ./-d "e f")')
        await reaches(backend, "a", Phase.WORKING)
        tmpdir = process.temporary_folders()[0] / "tmp"
        assert not await is_empty()
        await process.end_job("a")
        await eventually(is_empty)


async def test_the_tmpdir_of_a_job_that_has_just_begun_is_not_emptied(tmp_path):
    folders, user = temporary.TemporaryFolders("owner", None), JobUser.daemon()
    (tmpdir := tmp_path / "tmp").mkdir()
    identity = await folders.identify(tmp_path, user)
    tmpdir.rename(tmp_path / "tmp.1")  # as the guard does
    (tmpdir / "new").mkdir(parents=True)
    await folders.clear_after_job(tmp_path, user, identity)
    assert list(tmp_path.rglob("*")) == [tmpdir, tmpdir / "new"]


async def test_a_local_engines_folders_and_writable_volumes_count(mount, tmp_path, monkeypatch):
    data, images, shared, inputs = (mount(tmp_path / name) for name in "disn")
    (tmp_path / "config.toml").write_text(f'root = "{images}"')
    monkeypatch.setattr(machine, "CONTAINERD_CONFIG", tmp_path / "config.toml")
    volumes = [f"{shared}:/shared:z", f"{inputs}:/inputs:z,ro", "named:/named"]
    host = {"backend": "docker", "volumes": volumes}
    config = HostConfig.of("local", Settings.model_validate({"hosts": {"local": host}}), "one")
    local = machine.LocalMachine(BackendContext(config, None))
    engine = EngineFacts("id", "Docker 29", Platform(), 2, GB, data, True)

    async def lacking(**facts):
        return lacks(await local.report(replace(engine, **facts)), 10**6)

    with no_bytes(inputs):
        assert not await lacking()
    for folder, fault in itertools.product((data, images, shared), (no_bytes, no_inodes)):
        with fault(folder) as words:
            assert (said := await lacking()).startswith(str(folder)) and words in said
    with no_bytes(images):
        assert not await lacking(images_in_containerd=False)

    view = mount(tmp_path / "view", "--bind", "-o", "ro", data)  # as compose.yaml has it
    assert not await lacking(data_dir=view)
    with no_bytes(data):
        assert (await lacking(data_dir=view)).startswith(str(view))
    # As after a disk error, the file system becomes read-only under a writable mount.
    broken = mount(tmp_path / "broken", "--bind", data)
    with read_only(data) as words:
        assert await lacking(data_dir=broken) == f"{broken}, where jobs write, {words}"


async def test_a_mount_that_hangs_holds_only_one_thread():
    def folders():
        waiting.append(threading.get_ident())
        answers.wait(10)
        yield from ()

    meter, answers, waiting = Meter(), threading.Event(), []
    for _ in range(3):
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0.05):
                await meter.read(folders())
    answers.set()
    assert (await meter.read([])).cores
    assert len(waiting) == 1
