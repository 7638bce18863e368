"""A full disk and a damaged database, on a real small file system."""

import errno
import sqlite3
import subprocess
from contextlib import closing, suppress

import pytest

from app import statedir
from app.clock import Clock
from app.daemon import running
from app.model.health import ErrorCategory
from app.settings.live import LiveSettings
from app.store import database as module
from app.store import file
from app.store.backup import back_up
from app.store.database import RECHECK_INTERVAL, Database
from app.store.errors import Damaged, DiskFull, StoreError
from app.store.file import reading
from app.store.settings import Facts
from tests.support.cli import Cli
from tests.support.clock import VirtualClock
from tests.support.needs import need
from tests.support.waiting import eventually


@pytest.fixture
def disk(tmp_path):
    folder = tmp_path / "disk"
    folder.mkdir()
    command = ["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", folder]
    need(not subprocess.run(command, capture_output=True).returncode, "the right to mount a tmpfs")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def fill(disk):
    with (disk / "filler").open("ab", buffering=0) as filler, pytest.raises(OSError) as full:
        while True:
            filler.write(b"x" * 4096)
    assert full.value.errno == errno.ENOSPC


async def used(folder, value="kept"):
    path = folder / "stablehand.db"
    async with Database.open(path) as database:
        await Facts(database).put("key", value)
    statedir.install_id(folder)
    with closing(sqlite3.connect(path)) as connection:  # leaves the one file, as a clean stop can
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return path


def damage(path):
    """Overwrites the page of the table `facts` in place, and returns the sound content."""
    with reading(path) as connection:
        [[page]] = connection.execute("SELECT rootpage FROM sqlite_master WHERE name = 'facts'")
    sound = path.read_bytes()
    with path.open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(b"\xff" * 4096)
    return sound


async def test_with_the_disk_full_it_opens_migrates_and_writes_once_there_is_room(
    disk, monkeypatch
):
    path, clock = await used(disk), VirtualClock()
    with statedir.claimed(disk):
        pass
    migrations = [*file._migrations(), (999, "CREATE TABLE later AS SELECT 7;")]
    monkeypatch.setattr(file, "_migrations", lambda: migrations)
    fill(disk)

    with statedir.claimed(disk), statedir.advertised(disk, "http://127.0.0.1:8470"):
        assert statedir.advertised_url(disk) == "http://127.0.0.1:8470"
        async with Database.open(path, clock) as database:
            assert await Facts(database).get("key") == "kept"
            assert (await database.read("SELECT * FROM later"))[0][0] == 7
            with pytest.raises(DiskFull):
                await Facts(database).put("key", "refused")
            await clock.advance(2 * RECHECK_INTERVAL)
            assert database.error.topic == ErrorCategory.DATABASE_FULL

            (disk / "filler").unlink()
            await clock.advance(RECHECK_INTERVAL)
            assert database.error is None
            await Facts(database).put("other", "written")
    async with Database.open(path) as database:
        assert await Facts(database).load() == {"key": "kept", "other": "written"}


async def test_a_disk_that_fills_while_running_is_named_until_it_has_room(disk):
    clock = VirtualClock()
    async with Database.open(await used(disk), clock) as database:
        fill(disk)
        with pytest.raises(DiskFull):
            await Facts(database).put("key", "x" * 100_000)
        await clock.advance(60)
        assert (database.error.topic, database.error.since) == (
            ErrorCategory.DATABASE_FULL,
            clock.now() - 60,
        )
        (disk / "filler").unlink()
        await clock.until(lambda: database.error is None, RECHECK_INTERVAL + 1)


async def test_a_first_start_on_a_full_disk_says_so_and_leaves_nothing_damaged(disk):
    statedir.install_id(disk)
    fill(disk)
    with pytest.raises(DiskFull):
        await used(disk)
    (disk / "filler").unlink()
    await used(disk)


async def test_damage_while_running_is_named_until_the_file_is_sound(tmp_path):
    path, clock = await used(tmp_path), VirtualClock()
    async with Database.open(path, clock) as database:
        sound = damage(path)
        with suppress(StoreError):
            await Facts(database).get("key")
        await database.write("REPLACE INTO settings VALUES ('a', '1')")
        await clock.advance(2 * RECHECK_INTERVAL)
        assert database.error.topic == ErrorCategory.DATABASE_DAMAGED
        path.write_bytes(sound)
        await clock.until(lambda: database.error is None, RECHECK_INTERVAL + 1)
        assert await Facts(database).get("key") == "kept"


@pytest.mark.parametrize("size", [0, 1, 4096])
async def test_a_truncated_database_is_damage_unless_it_was_never_used(tmp_path, size):
    (tmp_path / "stablehand.db").touch()
    path = await used(tmp_path)
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(Damaged):
        await used(tmp_path)
    assert path.stat().st_size == size


@pytest.mark.parametrize("harm", [damage, lambda path: path.write_bytes(b"")])
async def test_a_damaged_database_never_replaces_a_good_backup(tmp_path, harm):
    path, copy = await used(tmp_path), tmp_path / "copies" / "good.db"
    copy.parent.mkdir()
    back_up(path, copy)
    good = copy.read_bytes()
    harm(path)
    with pytest.raises(Damaged, match=str(path)):
        back_up(path, copy)
    assert copy.read_bytes() == good and list(copy.parent.iterdir()) == [copy]


@pytest.mark.parametrize("command", ["backup", "export"])
async def test_a_full_destination_is_named_and_keeps_its_earlier_file(tmp_path, disk, command):
    await used(tmp_path)
    config, earlier = tmp_path / "stablehand.toml", disk / "earlier"
    config.write_text('state_dir = "."')
    earlier.write_text("earlier")
    fill(disk)
    result = Cli(config)("history", command, "--force", earlier)
    assert result.code == 1 and str(earlier) in result.err
    assert "is full" in result.err or "No space left" in result.err
    assert earlier.read_text() == "earlier"


async def test_a_database_on_a_full_disk_can_be_backed_up_elsewhere(tmp_path, disk):
    path = await used(disk)
    fill(disk)
    back_up(path, tmp_path / "copy.db")
    async with Database.open(tmp_path / "copy.db") as copy:
        assert await Facts(copy).get("key") == "kept"


async def test_the_daemon_starts_with_the_disk_full_and_stores_again_once_it_has_room(
    stable, disk, monkeypatch
):
    monkeypatch.setattr(module, "RECHECK_INTERVAL", 0.05)
    stable.state_dir, clock = disk / "state", VirtualClock()
    stable.configure(state_dir=str(stable.state_dir), autoscale="off")
    async with running(LiveSettings(stable.config_path, {}), clock):
        await clock.settle()
    fill(disk)
    async with running(LiveSettings(stable.config_path, {}), Clock()) as daemon:
        stable.url = statedir.advertised_url(stable.state_dir)
        assert (await stable.get("/api/v1/demand"))["jobs"] == []
        job = stable.sim.queue(stable.repo, ["build"], duration=None)
        await eventually(lambda: daemon.services.database.error)
        (disk / "filler").unlink()
        await eventually(lambda: job.id in daemon.services.demand.work.jobs)


async def test_a_job_that_succeeds_while_the_disk_is_full_did_not_lose_its_runner(hurried, disk):
    subprocess.run(["mount", "-o", "remount,size=16m", disk], check=True)
    hurried.state_dir = disk
    async with hurried.running(state_dir=str(disk)) as sim:
        monitor, clock = hurried.services.monitor, hurried.clock
        job = sim.queue(hurried.repo, ["build"], duration=None)
        await hurried.until_runners(1, "busy")
        await eventually(lambda: hurried.services.demand.work.running_on(job.runner.name))
        fill(disk)
        sim.runs.finish(job)
        await clock.until(lambda: monitor.job_states().deaths, 30, step=0)
        (disk / "filler").unlink()
        await clock.until(lambda: not monitor.assess().problems, 120, step=2)
        page = await hurried.get(f"/jobs/{job.id}")
        assert "success" in page and "re-run the job" not in page
