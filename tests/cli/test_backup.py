"""`backup` and `restore`: to a new machine, over an old state, and from archives that are bad."""

import asyncio
import json
import sqlite3
import zipfile
from contextlib import closing

import pytest

from app import statedir
from app.store.file import prepare
from tests.support.cli import Cli
from tests.support.waiting import eventually

CONFIG = 'state_dir = "state"\n[hosts.local]\nroot = "runners"\nenv_file = "secrets/host.env"\n'


@pytest.fixture
def old(tmp_path):
    files = {
        "stablehand.toml": CONFIG,
        "secrets/host.env": "TOKEN=hunter2\n",
        "state/install-id": "abc123\n",
        "state/token": "word\n",
        "state/hosts.json": "{}",
        "state/persistent/one.json": "{}",
        "state/runners/local/one/record.json": "{}",
        "state/runner-logs/one": "",
    }
    for name, text in files.items():
        (tmp_path / "old" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "old" / name).write_text(text)
    (tmp_path / "old/state/site").symlink_to(tmp_path / "old/secrets")
    prepare(tmp_path / "old/state/stablehand.db")
    return Cli(tmp_path / "old/stablehand.toml")


@pytest.fixture
def saved(old, tmp_path):
    assert old("backup", tmp_path / "saved.zip").code == 0
    return tmp_path / "saved.zip"


@pytest.fixture
def new(tmp_path):
    return Cli(tmp_path / "new/stablehand.toml")


def files_of(cli):
    folder = cli.config.parent
    paths = (path for path in folder.rglob("*") if not path.is_dir() or path.is_symlink())
    return {str(path.relative_to(folder)): path for path in paths if path.name != "lock"}


def rewrite(saved, changes):
    with zipfile.ZipFile(saved) as archive:
        members = {name: archive.read(name) for name in archive.namelist()} | changes
    del members["manifest.json"]
    with zipfile.ZipFile(saved, "w") as archive:
        archive.writestr("manifest.json", json.dumps({"format": 1, "members": list(members)}))
        for name, content in members.items():
            archive.writestr(name, content)


async def test_a_running_daemon_s_backup_serves_jobs_on_a_new_machine(hurried, new, tmp_path):
    old, saved = Cli(hurried.config_path), tmp_path / "saved.zip"
    async with hurried.running():
        await hurried.set("hosts.local.ceiling", 7)
        assert (await asyncio.to_thread(old, "backup", saved)).code == 0
        refusal = await asyncio.to_thread(old, "restore", saved, "--force")
        assert "a daemon is running" in refusal.failure
    assert new("restore", saved).code == 0
    for name in ("app.pem", "secret"):
        (tmp_path / name).unlink()
    hurried.config_path = new.config
    async with hurried.running() as sim:
        assert await hurried.get("/api/v1/status")  # The old token works.
        assert hurried.services.settings.current.hosts["local"].ceiling == 7
        job = sim.queue(hurried.repo, ["build"])
        await eventually(lambda: job.conclusion)
        assert statedir.install_id(hurried.state_dir) in job.runner.name


def test_all_that_is_needed_comes_back_and_is_private(old, saved, new):
    assert new("restore", saved).code == 0
    restored, before = files_of(new), files_of(old)
    left_out = {name for name in before.keys() - restored.keys() if ".db-" not in name}
    assert left_out == {"state/site", "state/runner-logs/one"}
    assert {path.stat().st_mode & 0o777 for path in (saved, *restored.values())} == {0o600}
    del restored["state/stablehand.db"]
    assert all(path.read_bytes() == before[name].read_bytes() for name, path in restored.items())


def test_nothing_is_replaced_unasked_and_newer_runner_records_stay(old, saved):
    files = files_of(old)
    files["secrets/host.env"].write_text("TOKEN=newer\n")
    files["state/persistent/one.json"].write_text("newer")
    with closing(sqlite3.connect(files["state/stablehand.db"])) as connection:
        connection.execute("CREATE TABLE later (a)")
    refusal = old("restore", saved).failure
    assert "host.env" in refusal and "stablehand.db" in refusal and ".toml" not in refusal
    assert files["secrets/host.env"].read_text() == "TOKEN=newer\n"
    assert old("restore", saved, "--force").code == 0
    assert files["secrets/host.env"].read_text() == "TOKEN=hunter2\n"
    assert files["state/persistent/one.json"].read_text() == "newer"
    assert b"CREATE TABLE later" not in files["state/stablehand.db"].read_bytes()


def test_a_kept_config_says_where_files_go(saved, new):
    new.config.parent.mkdir()
    new.config.write_text(CONFIG.replace("secrets/host.env", "other.env"))
    assert new("restore", saved, "--keep-config").code == 0
    assert files_of(new)["other.env"].read_text() == "TOKEN=hunter2\n"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("state/stablehand.db", "x" * 5000),
        ("state/stablehand.db", None),
        ("state/install-id", None),
        ("secrets/host.env", None),
        ("stablehand.toml", "\n"),
    ],
)
def test_a_good_backup_outlasts_a_bad_installation(old, saved, name, content):
    good, path = saved.read_bytes(), files_of(old)[name]
    assert "--force" in old("backup", saved).failure
    path.unlink() if content is None else path.write_text(content)
    assert old("backup", saved, "--force").failure
    assert saved.read_bytes() == good and not list(saved.parent.glob(".stablehand-*"))


def test_a_backup_never_takes_the_place_of_what_it_saves(old):
    assert "to be saved" in old("backup", old.config, "--force").failure
    (hosts := next(old.config.parent.rglob("install-id")).with_name("hosts.json")).write_text("[]")
    assert "the daemon's state" in old("backup", hosts, "--force").failure


def test_a_damaged_archive_restores_nothing(saved, new):
    good = saved.read_bytes()
    for bad in (b"", good[: len(good) // 2], good[:200] + b"\xff" * 9 + good[209:], b"SQLite f"):
        saved.write_bytes(bad)
        assert "not a sound backup" in new("restore", saved).failure
    assert not new.config.parent.exists()


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"state/runners/../../../escaped": "x"}, "no backup does"),
        ({"/escaped": "x"}, "no backup does"),
        ({"state/site/code.py": "x"}, "no backup does"),
        ({"state/stablehand.db": "x" * 5000}, "its database is damaged"),
        ({"stablehand.toml": "["}, "the config in the backup"),
        ({"stablehand.toml": CONFIG.replace("secrets/host.env", "../escaped")}, "--anywhere"),
        ({"stablehand.toml": CONFIG.replace("secrets/", ".ssh/")}, "--anywhere"),
        ({"stablehand.toml": CONFIG.replace('"state"', '"../old"')}, "--anywhere"),
    ],
)
def test_a_hostile_archive_restores_nothing(saved, new, tmp_path, changes, words):
    rewrite(saved, changes)
    assert words in new("restore", saved, "--force").failure
    assert not files_of(new) and not (tmp_path / "escaped").exists()
