import asyncio
import contextlib
import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from app.backends.process.layout import Layout
from app.job_hooks.envfile import variables
from app.store.database import Database
from app.store.file import FILE_NAME
from app.store.settings import StoredSettings
from tests.support.cli import Cli
from tests.support.needs import program

STARTED = "ACTIONS_RUNNER_HOOK_JOB_STARTED"
COMPLETED = "ACTIONS_RUNNER_HOOK_JOB_COMPLETED"


class Fleet:
    def __init__(self, path):
        self.path = path
        self.one, self.two = (self.add(name) for name in ("one", "two"))
        (path / "fleet/notes.txt").touch()
        (path / "stablehand.toml").write_text(
            'state_dir = "state"\n[hosts.local]\nroot = "root"\nrunner_dirs = ["fleet/*"]\n'
            '[admission]\nmode = "enforce"\nmax_concurrent = 2\ndir = "admission"\n'
        )
        self.cli = Cli(path / "stablehand.toml")

    def add(self, name):
        (runner := self.path / "fleet" / name).mkdir(parents=True)
        (runner / ".runner").touch()
        return runner

    def __call__(self, *arguments):
        return self.cli("hooks", *arguments)

    def status(self, runner):
        return self("status", runner, "--json").json["runners"][0]


@pytest.fixture
def fleet(tmp_path):
    return Fleet(tmp_path)


@contextlib.contextmanager
def listening(runner, **env):
    command = [runner / "bin/Runner.Listener", "run"]
    (runner / "run").write_text("echo ready; read -r line")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, executable=program("dash"), cwd=runner, env=env, **pipes) as run:
        run.stdout.readline()
        yield


def env_of(runner):
    return variables((runner / ".env").read_text())


async def test_installed_hooks_throttle_jobs_with_no_daemon(fleet, machine):
    outcome = await asyncio.to_thread(fleet, "install")
    assert outcome.out.splitlines() == [
        "Admission control enforces 2 jobs at once, and holds a job for 10m at most.",
        f"{fleet.one}: installed",
        f"{fleet.two}: installed",
    ]
    env = env_of(fleet.one)
    for _ in range(2):
        assert await (await machine.job(**env)).run(env[STARTED]) == 0
    assert "holding" in await (await machine.job(**env)).begin(env[STARTED]).next_line()


@pytest.mark.parametrize(
    "original",
    [
        None,
        b"",
        b"LANG=C\n",
        b"LANG=C",
        b"\xef\xbb\xbfLANG=C\r\nA=b=c\r\n",
        b"NAME=caf\xe9\n\n",
        f"{STARTED}=/opt/mine.sh\nLANG=C\n".encode(),
    ],
)
def test_uninstalling_restores_the_file_byte_for_byte(fleet, original):
    path = fleet.one / ".env"
    if original is not None:
        path.write_bytes(original)
        path.chmod(0o600)
    fleet("install")
    assert fleet.status(fleet.one)["installed"]
    assert "already installed" in fleet("install", fleet.one).out
    assert fleet("uninstall", fleet.one).out == f"{fleet.one}: removed\n"
    assert (path.read_bytes() if path.exists() else None) == original
    assert original is None or path.stat().st_mode & 0o777 == 0o600
    assert not fleet.status(fleet.one)["installed"]
    assert fleet.status(fleet.two)["installed"]


def test_what_was_added_since_the_install_survives_the_uninstall(fleet):
    (path := fleet.one / ".env").write_text("A=1")
    fleet("install")
    path.write_text(path.read_text().replace("# End", "B=2\n# End") + "C=3\n")
    fleet("uninstall")
    assert path.read_text() == "A=1\nB=2\nC=3\n"


def test_the_users_hook_is_chained_for_as_long_as_they_keep_it(fleet):
    (path := fleet.one / ".env").write_text(mine := f"{STARTED}=/opt/mine.sh\n")
    assert "installed, before your /opt/mine.sh" in fleet("install").out
    assert env_of(fleet.one)["STABLEHAND_NEXT_JOB_STARTED"] == "/opt/mine.sh"
    path.write_text(path.read_text().removeprefix(mine))
    fleet("install")
    assert fleet.status(fleet.one)["own_hooks"] == []


def test_a_hook_added_after_ours_displaces_it_until_the_next_install(fleet):
    fleet("install")
    with (fleet.one / ".env").open("a") as file:
        file.write(f"{STARTED}=/opt/later.js\n")
    assert not fleet.status(fleet.one)["installed"]
    fleet("install")
    assert fleet.status(fleet.one)["own_hooks"] == ["/opt/later.js"]


def test_a_hook_from_the_runners_service_is_chained_and_remembered(fleet):
    with listening(fleet.one, **{STARTED: "/opt/service.sh"}):
        fleet("install")
    fleet("install")
    assert fleet.status(fleet.one)["own_hooks"] == ["/opt/service.sh"]


def test_only_a_runner_that_started_before_the_change_needs_a_restart(fleet):
    with listening(fleet.one):
        one, two = fleet("install").out.splitlines()[1:]
        assert ("restart this runner" in one, "restart this runner" in two) == (True, False)
        os.utime(fleet.one / ".env", (time.time() + 1,) * 2)
        assert "needs a restart" in fleet("status").out
    os.utime(fleet.one / ".env")
    with listening(fleet.one):
        assert not fleet.status(fleet.one)["needs_restart"]
        assert "restart this runner" in fleet("uninstall", fleet.one).out


def test_limits_edited_on_the_page_hold_with_the_daemon_down(fleet):
    async def store():
        async with Database.open(fleet.path / "state" / FILE_NAME) as database:
            await StoredSettings(database).put("admission.max_concurrent", 5)

    (fleet.path / "state").mkdir()
    asyncio.run(store())
    fleet("install")
    assert fleet("status", "--json").json["limits"]["limit"] == 5


def test_a_bad_runner_is_named_and_the_others_are_still_done(fleet):
    (fleet.one / ".env").write_text("LANG=C\n", "utf-16")
    os.mkfifo(fleet.add("three") / ".env")
    outcome = fleet("install", *(fleet.path / "fleet").glob("*e"), fleet.two, fleet.path)
    assert "3 of 4 runners could not be changed" in outcome.failure
    for cause in ("not UTF-8", "not a regular file", "not a runner's folder"):
        assert cause in outcome.out
    assert fleet.status(fleet.two)["installed"]


def test_runners_that_share_one_env_file_keep_sharing_it(fleet):
    (fleet.one / ".env").write_text("LANG=C\n")
    (fleet.two / ".env").symlink_to(fleet.one / ".env")
    fleet("install", fleet.two)
    assert (fleet.two / ".env").is_symlink()
    assert fleet.status(fleet.one)["installed"]


def test_the_guard_of_a_runner_that_stablehand_starts_is_never_displaced(fleet):
    layout = Layout.of(fleet.path / "root", "local", "id")
    layout.build()
    (runner := layout.persistent / "name/runner").mkdir(parents=True)
    (runner / ".runner").touch()
    assert "started by Stablehand" in fleet("install", runner).out
    assert not (runner / ".env").exists()
    assert fleet.status(runner)["installed"]


def test_with_nothing_to_work_on_the_commands_say_what_to_set(fleet):
    fleet.cli.config.write_text('state_dir = "state"\n')
    assert "`runner_dirs`" in fleet("install").failure
    assert "`admission.dir`" in fleet("install", fleet.one).failure
    assert fleet("status", "--json").json == {"limits": None, "runners": []}


def test_under_sudo_files_keep_their_owner_and_planted_links_lead_nowhere(open_path):
    fleet = Fleet(open_path)
    (secret := open_path / "secret").write_text("key\n")
    (fleet.two / ".env").symlink_to(secret)
    for path in (fleet.one, fleet.two, fleet.two / ".env"):
        os.lchown(path, 54321, 54321)
    assert "link to another user's file" in fleet("install").out
    assert (fleet.one / ".env").stat().st_uid == 54321
    assert secret.read_text() == "key\n"


def test_hooks_that_the_runners_user_could_not_reach_are_not_installed(open_path):
    fleet = Fleet(open_path)
    (open_path / "home").mkdir(mode=0o700)
    config = fleet.cli.config
    config.write_text(config.read_text().replace('dir = "admission"', 'dir = "home/admission"'))
    os.chown(fleet.one, 54321, 54321)
    assert f"cannot enter {open_path / 'home'}" in fleet("install", fleet.one).out
    assert not (fleet.one / ".env").exists()


@pytest.mark.parametrize("has_own_hook", [False, True])
async def test_a_job_runs_though_the_folder_of_the_hooks_has_gone(fleet, machine, has_own_hook):
    (mine := fleet.path / "mine.sh").write_text("echo mine")
    if has_own_hook:
        (fleet.one / ".env").write_text(f"{STARTED}={mine}\n{COMPLETED}={mine}\n")
    await asyncio.to_thread(fleet, "install")
    shutil.rmtree(fleet.path / "admission")
    job = await machine.job(**(env := env_of(fleet.one)))
    assert (await job.run(env[STARTED]), await job.run(env[COMPLETED])) == (0, 0)
    assert job.log.count("mine") == 2 * has_own_hook


def test_what_a_running_listener_calls_stays_until_it_is_restarted(fleet):
    fleet("install")
    hook = Path(env_of(fleet.one)[STARTED])
    with listening(fleet.one):
        for _ in range(2):
            assert f"only then delete {hook.parent}" in fleet("uninstall", fleet.one).out
            assert hook.exists()
    fleet("uninstall")
    assert sorted(path.name for path in fleet.path.glob("fleet/*/.*")) == [".runner", ".runner"]


def test_the_hooks_of_an_earlier_release_count_and_are_spared_while_they_are_called(fleet):
    fleet("install")
    env, shared = fleet.one / ".env", fleet.path / "admission/hooks"
    env.write_text(env.read_text().replace(str(fleet.one / ".stablehand"), str(shared)))
    shutil.rmtree(fleet.one / ".stablehand")
    assert fleet.status(fleet.one)["installed"]
    assert "hooks install` again" in fleet.status(fleet.one)["problem"]
    with listening(fleet.one):
        assert "restart this runner" in fleet("install", fleet.one).out
        assert fleet.status(fleet.one)["own_hooks"] == []
        assert str(shared) in fleet.cli("uninstall", "--yes").out
        assert [path.name for path in shared.parent.iterdir()] == ["hooks"]
    fleet.cli("uninstall", "--yes")
    assert not shared.parent.exists()
