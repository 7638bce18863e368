"""Jobs as a real second user: under a root daemon, and under an unprivileged one through sudo."""

import re
import shutil
import subprocess

import psutil
import pytest

from app.backends.process import job_user_problems
from app.model.instance import Phase, Registration
from app.scaler.hosts.backend import BackendError, HostConfig
from app.settings.live import LiveSettings
from tests.backends.processes import finish, reaches, rig_for, sudoers
from tests.support.folders import matches
from tests.support.needs import need, program
from tests.support.waiting import eventually


@pytest.fixture(params=["root_daemon", "sudo_daemon"])
def rig(request):
    return request.getfixturevalue(request.param)


def is_dead(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def test_a_job_can_change_its_own_folder_and_nothing_of_ours(rig, users):
    async with rig.prepared() as backend:
        await backend.start(rig.spec("a"))
        (staged,) = await eventually(lambda: matches(rig.home, "scratch/*/runner/version"))
        assert await rig.ask("a", "id -un; touch mine bin/mine") == users[1]
        for forbidden in (
            f"ls {rig.state}",
            "echo 0 >/proc/$PPID/fd/1",
            "echo >>externals/node/bin/node",
            f"echo >>{rig.home}/packages/2.336.0/bin/Runner.Listener",
            'echo >>"$ACTIONS_RUNNER_HOOK_JOB_STARTED"',
            f"mv {rig.home}/hooks {rig.home}/moved",
            f"echo >>{staged}",
            f"mkdir {rig.home}/slots/2",
            'touch "$STABLEHAND_GUARD_FILES/repos"',
            'mv "$PWD" "$PWD.moved"',
        ):
            assert "Permission denied" in await rig.ask("a", f"({forbidden})"), forbidden
        assert "guard" in await rig.ask("a", 'cat "$ACTIONS_RUNNER_HOOK_JOB_STARTED"')
        await backend.stop("a")


async def test_no_secret_is_on_a_command_line_or_in_sudos_log(rig):
    async with rig.prepared() as backend:
        await backend.start(rig.spec("a", {"TOKEN": "env-secret-of-a"}))
        environment = await rig.ask("a", "env")
        (listener,) = rig.processes("a")
        commands = [" ".join(one.cmdline()) for one in (listener, *listener.parents()[:3])]
        await backend.stop("a")
    if rig.daemon_user:
        commands.append((rig.folder / "sudo.log").read_text())
    assert "jit-secret-of-a" in environment
    assert "SUDO_" not in environment
    assert not any("secret-of-a" in command for command in commands)


async def test_a_kept_cache_is_closed_to_jobs(rig):
    rig.configure(home="repo", min_free_disk=0)
    async with rig.prepared() as backend:
        await backend.start(rig.spec("private", cache_key="web"))
        await rig.take_job("private")
        await finish(rig, backend, "private")
        (archive,) = matches(rig.home, "kept/*/files.tar")
        await backend.start(rig.spec("fork"))
        assert "Permission denied" in await rig.ask("fork", f"cat {archive}")
        await backend.stop("fork")


async def test_clean_up_beats_what_a_job_left_and_harms_nothing_else(any_rig):
    rig = any_rig
    need(psutil.LINUX, "Linux, to find processes that cleared their environment")
    precious = rig.state / "precious"
    precious.touch(0o400)
    mess = (
        f"mkdir -p w/a/b && touch w/a/b/f && ln -s {rig.state} w/state && ln -s {precious} w/key"
        " && chmod 400 w/a/b/f && chmod 500 w/a/b && chmod 0 w/a && chmod 500 ."
    )
    escape = "(cd / && exec env -i setsid sh -c 'echo $$; exec sleep 600' &) | head -n 1"
    async with rig.prepared() as backend:
        for name in "ab":
            await backend.start(rig.spec(name))
        assert await rig.ask("a", mess) == ""
        left, neighbours = [psutil.Process(int(await rig.ask(name, escape))) for name in "ab"]
        await finish(rig, backend, "a")
        await eventually(lambda: is_dead(left))
        assert not is_dead(neighbours)
        await backend.stop("b")
    assert not rig.folders()
    assert not matches(rig.home, "scratch/*/runner/w")
    assert precious.stat().st_mode & 0o777 == 0o400


async def test_files_that_a_container_left_as_root_do_not_hold_the_slot(rig):
    async with rig.prepared() as backend:
        await backend.start(rig.spec("a"))
        (rig.home / "slots/1/runner/roots/build").mkdir(parents=True)
        await finish(rig, backend, "a")
        assert not await rig.traces("a")
        notices = [notice.topic for notice in (await backend.report()).problems]
    assert notices == ["not-removed"] * bool(rig.daemon_user)
    assert bool(matches(rig.home, "scratch/*/runner/roots")) == bool(rig.daemon_user)


async def test_a_persistent_runner_owns_all_of_its_copy_and_survives_the_daemon(rig):
    registration = Registration("https://github.com/acme/web", "t", ("ci",))
    async with rig.prepared() as backend:
        await backend.start(rig.spec("a", jit_config=None, registration=registration))
    async with rig.backend() as backend:
        assert await rig.ask("a", "mv bin bin.old && touch externals/new && mv bin.old bin") == ""
        await backend.halt("a")
        assert (await reaches(backend, "a", Phase.EXITED)).output == "Exiting..."
        await backend.stop("a")
    assert not await rig.traces("a")


async def test_the_printed_rule_is_all_that_is_needed_and_grants_nothing_else(users):
    async with rig_for({"run_as": users[1]}, users[0]) as rig:
        async with rig.backend() as backend:
            with pytest.raises(BackendError, match="cannot run commands as") as refusal:
                await backend.report()
        with sudoers(str(refusal.value).split("`")[1]) as file:
            subprocess.run([program("visudo"), "-cqf", file], check=True)
            granted = subprocess.check_output(["sudo", "-lU", users[0]], text=True)
            async with rig.prepared() as backend:
                assert (await backend.report()).preparing is None
    assert granted.partition("commands on")[2].split()[1:2] == [f"({users[1]})"]
    assert granted.count("(") == 1
    assert re.findall(r"[A-Z_]+:", str(refusal.value).split("`")[1]) == ["NOPASSWD:"]  # sudo-rs


async def test_the_host_is_unusable_just_while_a_secret_is_exposed(root_daemon):
    key = root_daemon.folder / "app.pem"
    key.touch(0o600)
    root_daemon.configure(github={"app_id": 1, "private_key_file": key})
    async with root_daemon.prepared() as backend:
        for path, exposed, closed in ((key, 0o644, 0o600), (root_daemon.state, 0o711, 0o700)):
            path.chmod(exposed)
            with pytest.raises(BackendError, match=f"chmod go= {path}"):
                await backend.report()
            with pytest.raises(BackendError, match="can read"):
                await backend.start(root_daemon.spec("a"))
            path.chmod(closed)
            await backend.report()


async def test_a_config_that_holds_env_values_is_a_secret(root_daemon, users):
    config = root_daemon.folder / "config.toml"
    host = f'root = "{root_daemon.root}"\nrun_as = "{users[1]}"\nenv = {{ TOKEN = "s3cret" }}'
    config.write_text(f'state_dir = "{root_daemon.state}"\n[hosts.local]\n{host}\n')
    config.chmod(0o644)
    root_daemon.settings = LiveSettings(config, {}).current
    async with root_daemon.backend() as backend:
        with pytest.raises(BackendError, match=f"chmod go= {config}"):
            await backend.start(root_daemon.spec("a"))
        config.chmod(0o600)
        await backend.report()


async def test_beside_a_private_env_file_the_config_may_be_readable(root_daemon, users):
    config, secrets = root_daemon.folder / "config.toml", root_daemon.folder / "host.env"
    host = f'root = "{root_daemon.root}"\nrun_as = "{users[1]}"\nenv_file = "host.env"'
    config.write_text(
        f'state_dir = "{root_daemon.state}"\n[hosts.local]\n{host}\nenv.JAVA_HOME = "/opt/jdk"\n'
    )
    secrets.write_text("TOKEN=s3cret\n")
    for path in (config, secrets):
        path.chmod(0o644)
    root_daemon.settings = LiveSettings(config, {}).current
    async with root_daemon.backend() as backend:
        with pytest.raises(BackendError, match=f"chmod go= {secrets}"):
            await backend.start(root_daemon.spec("a"))
        secrets.chmod(0o600)
        await backend.report()


async def test_an_unfit_user_or_root_is_named(root_daemon, users):
    async def problem(**host):
        root_daemon.configure(**host)
        settings = root_daemon.settings
        config = HostConfig.of("local", settings, "one")
        return " ".join(p.summary for p in await job_user_problems(config.secrets, config.host))

    above = root_daemon.root.parent
    assert await problem() == ""
    above.chmod(0o711)
    assert f"cannot list {above}" in await problem()
    above.chmod(0o555)
    shutil.chown(above, users[1])
    assert f"can change {above}" in await problem()
    assert "names root" in await problem(run_as="root")
    assert "no such user" in await problem(run_as=f"{users[1]}-not")


async def test_jobs_may_not_run_as_the_daemons_own_user(users):
    async with rig_for({"run_as": users[0]}, users[0]) as rig, rig.backend() as backend:
        with pytest.raises(BackendError, match="the daemon's own user"):
            await backend.report()
