"""`stablehand hosts users`, which really makes them."""

import asyncio
import contextlib
import grp
import os
import pwd
import secrets
import shutil
import subprocess
from pathlib import Path

import pytest

from app.backends.process import provision
from tests.backends.processes import rig_for
from tests.support.cli import Cli
from tests.support.job_users import account, open_folder, run


@pytest.fixture
def name():
    name = f"sh-made-{secrets.token_hex(4)}"
    yield name
    for user in pwd.getpwall():
        if user.pw_name.startswith(name):
            run("userdel", "-f", user.pw_name)
            shutil.rmtree(Path("/var/lib/stablehand-homes", user.pw_name), ignore_errors=True)
    with contextlib.suppress(KeyError):
        run("groupdel", grp.getgrnam(name).gr_name)
    for rule in Path("/etc/sudoers.d").glob(f"{name}*"):
        rule.unlink()
    with contextlib.suppress(OSError):  # It stays if it holds other homes.
        Path("/var/lib/stablehand-homes").rmdir()


@pytest.fixture
def cli(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))  # The command changes it.
    (config := tmp_path / "stablehand.toml").write_text("[hosts.a]\n[pools.lacks-a-run-as]\n")
    return Cli(config)


async def in_thread(cli, *options):
    return await asyncio.to_thread(cli, "hosts", "users", *options)


def test_a_root_that_its_users_cannot_reach_is_named(cli, name, users, tmp_path):
    outcome = cli("hosts", "users", "--group", name, "--count", 1, "--root", tmp_path)
    assert (outcome.code, f"cannot run jobs. {name}-1 cannot list" in outcome.err) == (1, True)
    with open_folder() as roots:
        options = "--group", name, "--count", 1, "--root", roots, "--daemon-user", users[0]
        assert f"run `chown {users[0]} {roots}`" in cli("hosts", "users", *options).err


async def test_what_it_makes_is_all_that_a_daemon_needs(cli, name, users, monkeypatch):
    monkeypatch.setenv("SUDO_USER", users[0])
    async with rig_for({"run_as": f"%{name}"}, users[0]) as rig:
        options = "--group", name, "--root", rig.root
        made = await in_thread(cli, *options, "--count", 1)
        assert (made.code, f'run_as = "%{name}"' in made.out) == (0, True)
        with account("stranger", "-M") as stranger:  # It has taken the next name.
            run("usermod", "-l", f"{name}-2", stranger)
            run("groupdel", "-f", stranger)
            assert (await in_thread(cli, *options, "--count", 2)).code == 0
        assert "useradd" not in (await in_thread(cli, *options, "--count", 2)).out
        assert grp.getgrnam(name).gr_mem == [f"{name}-1", f"{name}-3"]
        assert rig.root.owner() == users[0]
        async with rig.prepared() as backend:
            await backend.start(rig.spec("a"))
            user = pwd.getpwnam(await rig.ask("a", "id -un"))
            await backend.stop("a")
    assert provision.FIRST_ID <= user.pw_uid <= provision.LAST_ID
    home = Path(user.pw_dir)
    assert (home.stat().st_mode & 0o777, list(home.iterdir())) == (0o700, [])
    assert subprocess.check_output(["passwd", "-S", user.pw_name], text=True).split()[1] == "L"


def test_without_root_it_prints_commands_that_can_be_pasted(cli, name, users, monkeypatch):
    with open_folder() as folder:
        cli.config.write_text(
            f'[hosts.a]\nrun_as = "%{name}"\nmax_runners = 2\nroot = "{folder}/it\'s"'
        )
        with monkeypatch.context() as patch:
            patch.setattr(os, "geteuid", lambda: pwd.getpwnam(users[0]).pw_uid)
            printed = cli("hosts", "users").out
        assert name not in [group.gr_name for group in grp.getgrall()]
        subprocess.run(["sh", "-ec", printed], check=True)
        assert (folder / "it's").owner() == users[0]
    assert len(grp.getgrnam(name).gr_mem) == 2
    assert f"(%{name})" in subprocess.check_output(["sudo", "-lU", users[0]], text=True)


def test_a_mistake_changes_nothing(cli, name, users):
    run("groupadd", name)
    run("gpasswd", "-a", users[0], name)
    for options, said in [
        (("--group", name, "--daemon-user", users[0]), "which is the daemon's own user"),
        (("--group", name, "--daemon-user", f"{name}-typo"), "there is no user named"),
        (("--group", "disk"), "belongs to the system"),
        (("--group", f"{name}; reboot"), "--group: write a group"),
        (("--group", f"{name}-with-a-very-long-name"), "too long"),
        (("--group", name, "--root", "/srv/my runners"), "--root: "),
    ]:
        outcome = cli("hosts", "users", *options)
        assert (outcome.code, said in outcome.err.splitlines()[-1]) == (1, True)
    assert grp.getgrnam(name).gr_mem == [users[0]]
    assert not list(Path("/etc/sudoers.d").glob(f"{name}*"))


def test_on_macos_the_users_are_hidden_and_get_free_ids(tmp_path):
    taken = frozenset({provision.FIRST_ID})
    mac = provision.Accounts(frozenset(), taken, False, 0, True, "/usr/bin/false", is_macos=True)
    script = "\n".join(provision.group_commands("jobs", 2, mac, sudo="echo "))
    ran = subprocess.check_output(["sh", "-ec", script], text=True).splitlines()
    assert ran[0] == f"dseditgroup -o create -i {provision.FIRST_ID + 1} jobs"
    for expected in (f"UniqueID {provision.FIRST_ID + 3}", "IsHidden 1", "Password *"):
        assert f"dscl . -create /Users/jobs-2 {expected}" in ran
    assert "dseditgroup -o edit -a jobs-2 -t user jobs" in ran
