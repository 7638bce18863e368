"""A user for each runner, under a daemon that is not root and goes through real sudo."""

import asyncio
import os
import pwd
import subprocess
from pathlib import Path

import psutil
import pytest

from app.backends.process import leases, sudo_rule
from app.model.instance import Phase
from app.scaler.hosts.backend import BackendError
from app.settings.hosts.base import MAX_PROCESSES
from tests.backends.processes import PERSISTENT, finish, instance, reaches, rig_for, sudoers
from tests.support.job_users import account, run
from tests.support.needs import program
from tests.support.owned import kill
from tests.support.waiting import eventually

# It sheds its mark, its session and its environment.
ESCAPE = "(cd /; ulimit -S -w unlimited; exec env -i setsid sleep 600 >/dev/null 2>&1 &)"


@pytest.fixture
async def rig(group, users):
    async with rig_for({"run_as": group.run_as, "min_free_disk": 0}, users[0]) as rig:
        with sudoers(sudo_rule(rig.settings.hosts["local"], users[0])):
            yield rig
    await end_all_of(group)


@pytest.fixture
async def under_root(group):
    async with rig_for({"run_as": group.run_as}) as rig:
        yield rig
    await end_all_of(group)


def processes_of(*names):
    found = psutil.process_iter(["username", "status", "name"])
    return [p for p in found if p.info["username"] in names and p.info["status"] != "zombie"]


async def end_all_of(group):
    kill(processes_of(*group.users))
    await eventually(lambda: not processes_of(*group.users))


async def test_a_job_reaches_nothing_of_the_runner_beside_it(rig, group):
    async with rig.prepared() as backend:
        assert (await backend.report()).job_users == 2
        for name in "ab":
            await backend.start(rig.spec(name, {"TOKEN": f"secret-of-{name}"}))
        assert {await rig.ask(name, "id -un") for name in "ab"} == set(group.users)
        made = "touch .credentials ~/file $TMPDIR/file; echo $$ $PWD $HOME $TMPDIR"
        pid, folder, home, temporary = (await rig.ask("b", made)).split()
        for forbidden in (
            f"cat /proc/{pid}/environ",
            f"ls /proc/{pid}/cwd/",
            f"cat {folder}/.credentials",
            f"touch {folder}/bin/planted",
            f"cat {home}/file",
            f"cat {temporary}/file",
            f"ls {folder}/../guard",
            f"rm {rig.root}/users/*",
        ):
            assert "Permission denied" in await rig.ask("a", forbidden), forbidden
        assert "not permitted" in await rig.ask("a", f"kill -0 {pid}")
        assert await rig.ask("a", "echo $SHELL; ulimit -Hp") == f"/bin/sh\n{MAX_PROCESSES}"


async def test_a_job_cannot_pass_for_the_worker_of_another_runner(rig):
    async with rig.prepared() as backend:
        for name in "ab":
            await backend.start(rig.spec(name))
        await rig.listen("b")
        await reaches(backend, "b", Phase.LISTENING)
        worker = f"{await rig.ask('b', 'pwd')}/bin/Runner.Worker"
        await rig.ask("a", f"sh -c 'sleep 600; true' {worker} spawnclient & sleep 0.1")
        assert (await instance(backend, "b")).phase is Phase.LISTENING


async def test_nothing_of_a_job_remains_when_its_user_is_used_again(rig, group):
    program("crontab"), program("at"), program("keyctl")
    async with rig.prepared() as backend:
        for name in ("first", "beside"):
            await backend.start(rig.spec(name))
        user = await rig.ask("first", "id -un")
        home = Path(pwd.getpwnam(user).pw_dir)
        places = [Path(folder, f"left-by-{user}") for folder in ("/tmp", "/var/tmp", "/dev/shm")]
        places += [rig.orders / "in-an-open-folder", home / ".m2"]
        for place in places:
            locked = f"mkdir -p {place}/a; touch {place}/a/file; chmod 0 {place}/a {place}"
            assert await rig.ask("first", locked) == ""
        await rig.ask(
            "first", f"echo evil >>{home}/.bashrc; ipcmk -M 4096; keyctl add user k v @u; {ESCAPE}"
        )
        await rig.ask("first", "echo '* * * * * true' | crontab -; echo true | at now + 1 hour")
        assert (await rig.ask("first", "crontab -l | wc -l; atq | wc -l")).split() == ["1", "1"]
        neighbours = await rig.ask("beside", f"{ESCAPE}; mktemp -p /var/tmp")

        rig.tell("first", "kill -9 $PPID $$")  # Its shell does not get to clean up.
        await reaches(backend, "first", Phase.EXITED)
        await backend.stop("first")
        assert not processes_of(user)
        await backend.start(rig.spec("next"))
        seen = await rig.ask(
            "next", "id -un; crontab -l; atq; ipcs -m | grep -c $(id -un | cut -c-9)"
        )
        assert seen.splitlines() == [user, f"no crontab for {user}", "0"]
        assert await rig.ask("next", "keyctl list @u") == "keyring is empty"
        assert not any(map(os.path.lexists, [*places, home / ".bashrc"]))
        assert (home / ".profile").exists()  # No job touched it.
        assert Path(neighbours).exists()
        await eventually(lambda: "sleep" in [p.info["name"] for p in processes_of(*group.users)])
        await backend.stop("beside")


async def test_a_start_waits_for_a_user_and_the_next_daemon_resumes_its_clean_up(rig):
    async with rig.prepared() as backend:
        for name in "ab":
            await backend.start(rig.spec(name))
        user = await rig.ask("a", f"{ESCAPE}; id -un")
        left = await rig.ask("a", "mktemp -p /dev/shm")
    run("rm", "-r", rig.state / "runners/local/a")  # The lease is all that tells of it now.
    async with rig.prepared() as backend:
        await backend.start(rig.spec("c"))
        assert await rig.ask("c", f"id -un; ls {left} 2>/dev/null") == user
        assert "sleep" not in [each.info["name"] for each in processes_of(user)]


async def test_what_the_default_branch_left_reaches_another_user(rig):
    rig.configure(home="repo")
    async with rig.prepared() as backend:
        await backend.start(rig.spec("main", cache_key="web"))
        writer = await rig.ask("main", "umask 077; mkdir ~/.npm; echo warm >~/.npm/file; id -un")
        await rig.take_job("main")
        await finish(rig, backend, "main")
        await backend.start(rig.spec("other-repo", workspace_key="api"))
        assert await rig.ask("other-repo", "id -un; ls -A ~") == writer
        assert "Permission denied" in await rig.ask("other-repo", f"ls {rig.home}/kept")
        await backend.start(rig.spec("next", cache_key="web"))
        assert await rig.ask("next", "echo more >>~/.npm/file; cat ~/.npm/file") == "warm\nmore"


async def test_a_persistent_runner_keeps_its_user_and_loses_what_each_job_left(rig):
    async def only_the_runner_is_left():
        await backend.instances()
        is_unscheduled = "no crontab" in await rig.ask("a", "crontab -l")
        return is_unscheduled and "sleep" not in [each.info["name"] for each in processes_of(user)]

    async with rig.prepared() as backend:
        await backend.start(rig.spec("a", **PERSISTENT))
        user = await rig.ask("a", "id -un")
        await rig.take_job("a")
        await rig.ask("a", f"echo '* * * * * true' | crontab -; {ESCAPE}")
        await eventually(lambda: "sleep" in [each.info["name"] for each in processes_of(user)])
        await rig.end_job("a")
        await eventually(only_the_runner_is_left)
        await backend.halt("a")
    (rig.state / "runners/local/a/record.json").write_text("")  # A power cut can do that.
    async with rig.prepared() as backend:
        await backend.start(rig.spec("b"))
        await backend.start(rig.spec("a", jit_config=None))
        assert await rig.ask("a", "id -un") == user != await rig.ask("b", "id -un")


async def test_two_installations_never_share_a_user(under_root, monkeypatch):
    monkeypatch.setattr(leases, "FREE_USER_TIMEOUT", 0.2)
    rig = under_root
    async with rig.prepared() as one, rig.prepared(install_id="two") as two:
        await asyncio.gather(one.start(rig.spec("a")), two.start(rig.spec("b")))
        assert await rig.ask("a", "id -un") != await rig.ask("b", "id -un")
        with pytest.raises(BackendError, match="none of the 2 job users came free"):
            await one.start(rig.spec("c"))
        report = await one.report()
        assert report.job_users == 1
        assert "lent to local-two, a host of another installation" in report.problems[0].summary
        await one.stop("a")
        assert await rig.ask("b", "echo alive") == "alive"
        await two.stop("b")


async def test_a_user_with_a_process_that_is_not_ours_is_left_alone(under_root, group, monkeypatch):
    monkeypatch.setattr(leases, "PASSING_PROCESS", -5)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, user=group.users[0]) as stranger:
        async with under_root.prepared() as backend:
            await backend.start(under_root.spec("a"))
            assert await under_root.ask("a", "id -un") == group.users[1]
            await finish(under_root, backend, "a")
            report = await backend.report()
        assert stranger.poll() is None
    assert report.job_users == 1
    assert f"{group.users[0]} has processes that no runner" in report.problems[0].summary


@pytest.mark.parametrize(
    ("options", "who"),
    [
        ("-M -o -u 0", "root"),
        ("-M -o -u {daemon}", "the daemon's own user"),
        ("-M -o -u 33 -s /usr/sbin/nologin", "one of the system's own accounts"),
        ("-m -b {homes} -s /bin/bash", "a person's or a service's account"),
        ("-m -b {homes} -s /bin/bash --system", "a person's or a service's account"),
    ],
)
async def test_a_group_with_somebody_whose_processes_matter_is_refused(rig, group, options, who):
    options = options.format(daemon=pwd.getpwnam(rig.daemon_user).pw_uid, homes=group.homes)
    with account("other", "-G", group.name, *options.split()) as member:
        async with rig.backend() as backend:
            with pytest.raises(BackendError, match=f"holds {member}, which is {who}"):
                await backend.start(rig.spec("a"))


async def test_a_user_that_was_busy_is_checked_before_its_next_runner(under_root):
    rig = under_root
    async with rig.prepared() as backend:
        for name in "ab":
            await backend.start(rig.spec(name))
        rig.state.chmod(0o755)
        await backend.report()  # No user is idle, so none can be checked.
        waiting = asyncio.ensure_future(backend.start(rig.spec("c")))
        await backend.stop("a")
        with pytest.raises(BackendError, match="who can read or change"):
            await waiting


async def test_a_user_that_cannot_be_cleaned_is_named_and_kept_from_a_new_root(under_root, group):
    rig = under_root
    async with rig.prepared() as backend:
        await backend.start(rig.spec("a"))
        user, stuck = await rig.ask("a", "id -un"), rig.orders / "closed"
        await rig.ask("a", f"mkdir {stuck}; touch {stuck}/file")
        os.chown(stuck, 0, 0)
        await backend.stop("a")
        (notice,) = (await backend.report()).problems
        assert f"{user} cannot be cleaned: the user has files in /tmp" in notice.summary
        rig.configure(root=rig.root.with_name("new"))
        await backend.prepare(rig.release)
        await backend.start(rig.spec("b"))
        assert await rig.ask("b", "id -un") != user


async def test_a_user_that_left_the_group_with_a_runner_is_named(under_root, group):
    async with under_root.prepared() as backend:
        await backend.start(under_root.spec("a"))
        user = await under_root.ask("a", "id -un")
        run("gpasswd", "-d", user, group.name)
        try:
            report = await backend.report()
        finally:
            run("gpasswd", "-a", user, group.name)
    assert f"{user} has left the group" in report.problems[0].summary
    assert report.job_users == 2  # The other user is still free.


async def test_tools_in_one_home_reach_every_job_and_must_be_read_only(rig, group):
    with account("tools", "-m", "-b", group.homes) as owner:
        tools = group.homes / owner / ".cargo/bin"
        tools.mkdir(parents=True)
        (tools / "cargo").write_text("shared")
        rig.configure(home_links=[f"~{owner}/.cargo/bin"])
        async with rig.prepared() as backend:
            await backend.start(rig.spec("a"))
            assert await rig.ask("a", "touch ~/.cargo/own; cat ~/.cargo/bin/cargo") == "shared"
            assert "Permission denied" in await rig.ask("a", "touch ~/.cargo/bin/planted")
            for mode, complaint in ((0o777, "can change"), (0o700, "cannot read")):
                tools.chmod(mode)
                with pytest.raises(BackendError, match=f"{complaint} {tools}"):
                    await backend.report()
