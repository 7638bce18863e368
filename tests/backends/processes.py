"""A process host in a temporary folder, with a puppet for a runner: it runs what it is told to."""

import contextlib
import hashlib
import io
import os
import secrets
import shlex
import shutil
import subprocess
import tarfile
from functools import partial
from pathlib import Path

import psutil
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from app.backends.machine import this_platform
from app.backends.machine.mounts import mounts_under
from app.backends.process import sudo_rule
from app.backends.process.temporary import TemporaryFolders
from app.model.instance import LaunchSpec, Phase, Registration, Release
from app.network import Network
from app.settings import Settings
from tests.backends.daemon import Daemon
from tests.backends.wire import wired
from tests.support.folders import matches
from tests.support.job_users import open_folder
from tests.support.needs import need, program
from tests.support.waiting import eventually

__all__ = ["any_rig", "process", "root_daemon", "sudo_daemon", "users"]

PUPPET = {
    "bin/Runner.Listener": """#!/usr/bin/env sh
[ "$1" != --version ] || { eval "${VERSION:-echo 2.336.0}"; exit; }
trap 'echo Exiting...; exit 0' INT
exec 3<>"$ORDERS"
while read -r order <&3; do eval "$order"; done
""",
    "bin/Runner.Worker": '#!/bin/sh\neval "${STEP:-sleep 600}"\nexit\n',
    "config.sh": '#!/bin/sh\necho "$ACTIONS_RUNNER_INPUT_TOKEN $*" >.runner\neval "$CONFIG"\n',
    "externals/node/bin/node": "#!/bin/sh\n",
}
STAMP = "2026-01-02 03:04:05Z:"
PERSISTENT = {"jit_config": None, "registration": Registration("https://github.com/a/b", "t", ())}


def archive_of(files, *extra_entries):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for entry in extra_entries:
            archive.addfile(entry)
        for name, text in files.items():
            entry = tarfile.TarInfo(f"./{name}")
            entry.size, entry.mode, entry.uid = len(text), 0o4777, 1001
            archive.addfile(entry, io.BytesIO(text.encode()))
    return packed.getvalue()


def exit_order(code, last_words):
    """A puppet takes each order as one line."""
    lines = (f"echo {shlex.quote(line)} >&2" for line in last_words.split("\n"))
    return f"{'; '.join(lines)}; exit {code}"


async def instance(backend, name):
    return next((one for one in await backend.instances() if one.name == name), None)


async def reaches(backend, name, phase):
    async def there():
        found = await instance(backend, name)
        return found if found and found.phase is phase else None

    return await eventually(there)


class ProcessRig:
    def __init__(self, folder, host, daemon_user):
        self.folder, self.daemon_user = folder, daemon_user
        self.root, self.state = folder / "ours" / "runners", folder / "ours" / "state"
        self.home = self.root / "local-one"
        self.orders = folder / "orders"
        for path, mode in ((self.orders, 0o777), (self.root.parent, 0o755), (self.state, 0o700)):
            path.mkdir()
            path.chmod(mode)
            if daemon_user:
                shutil.chown(path, daemon_user)
        self.host, self.requests, self.replies, self._pipes = host, [], {}, {}
        self.network = Network()
        self.configure()
        routes = web.Application()
        routes.router.add_get("/{version}", self._serve)
        self.server = TestServer(routes)

    def configure(self, github=None, downloads=None, **host):
        self.host |= host
        hosts = {"local": {"root": self.root, **self.host}}
        tree = {"state_dir": self.state, "hosts": hosts, "github": github or {}}
        tree["downloads"] = downloads or {}
        self.settings = Settings.model_validate(tree)

    def backend(self, install_id="one", changed=lambda: None):
        if self.daemon_user:
            return self.daemon(install_id)
        settings = partial(self._own, install_id)
        return wired("local", settings, install_id, changed, lambda: self.network)

    def daemon(self, install_id="one"):
        return Daemon(self._own(install_id), install_id, self.daemon_user)

    @contextlib.asynccontextmanager
    async def prepared(self, **options):
        async with self.backend(**options) as backend:
            await backend.prepare(self.release)
            yield backend

    def publish(self, version, archive=None):
        archive = self.replies[version] = archive or archive_of(PUPPET | {"version": version})
        url = str(self.server.make_url(f"/{version}"))
        return Release(version, this_platform(), url, hashlib.sha256(archive).hexdigest())

    def spec(self, name, env=None, **fields):
        pipe = self.orders / name
        if name not in self._pipes:
            os.mkfifo(pipe)
            pipe.chmod(0o666)
            self._pipes[name] = os.open(pipe, os.O_RDWR)
        fields = {"jit_config": f"jit-secret-of-{name}"} | fields
        return LaunchSpec(name, {"ORDERS": str(pipe), **(env or {})}, **fields)

    def tell(self, name, command):
        os.write(self._pipes[name], f"{command}\n".encode())

    async def ask(self, name, command):
        """What a command prints when that runner runs it."""
        reply = self.orders / f"reply-{secrets.token_hex(4)}"
        self.tell(name, f"{{ {command}; }} >{reply}.new 2>&1; mv {reply}.new {reply}")
        await eventually(reply.exists)
        return reply.read_text().strip()

    async def listen(self, name):
        self.tell(name, f"echo {STAMP} Listening for Jobs")

    async def take_job(self, name):
        self.tell(name, f"echo {STAMP} Running job: build")

    async def end_job(self, name):
        self.tell(name, f"echo {STAMP} Job build completed with result: Succeeded")

    async def start_worker(self, name, step=""):
        worker = f'STEP={shlex.quote(step)} "$PWD/bin/Runner.Worker" spawnclient 1 2'
        pid = int(await self.ask(name, f"{worker} & echo $!"))
        await eventually(lambda: "spawnclient" in psutil.Process(pid).cmdline())
        return psutil.Process(pid)

    async def exit(self, name, code, last_words="Bye"):
        self.tell(name, exit_order(code, last_words))

    async def traces(self, name):
        records = matches(self.state, f"**/runners/local/{name}")
        return records + self.processes(name) + ([] if self._in_use() else self.folders())

    def folders(self):
        slots = [*matches(self.root, "*/slots/*"), *matches(self.root, "*/persistent/*")]
        return slots + self.temporary_folders()

    def temporary_folders(self, install_id="one"):
        owner = self._own(install_id).state_dir, "local", install_id
        sibling = TemporaryFolders(owner, None).new_path()
        return list(sibling.parent.glob(f"{sibling.name.rpartition('-')[0]}-*"))

    def processes(self, name=None):
        def orders(process):
            return Path((process.info["environ"] or {}).get("ORDERS", ""))

        found = (p for p in psutil.process_iter(["environ"]) if orders(p).parent == self.orders)
        return [process for process in found if name in (None, orders(process).name)]

    def close(self):
        for process in self.processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        for pipe in self._pipes.values():
            os.close(pipe)
        for folder in self.temporary_folders():
            shutil.rmtree(folder, ignore_errors=True)

    def _in_use(self):
        return any(matches(self.state, "**/runners/local/*"))

    def _own(self, install_id):
        state_dir = self.state if install_id == "one" else self.state / install_id
        return self.settings.model_copy(update={"state_dir": state_dir})

    async def _serve(self, request):
        self.requests.append(request)
        reply = self.replies[request.match_info["version"]]
        return await reply(request) if callable(reply) else web.Response(body=reply)


@contextlib.asynccontextmanager
async def rig_for(host, daemon_user=None):
    with open_folder() as folder, contextlib.closing(ProcessRig(folder, host, daemon_user)) as rig:
        async with rig.server:
            rig.release = rig.publish("2.336.0")
            yield rig


@pytest.fixture
async def process():
    async with rig_for({"trust_jobs": True}) as rig:
        yield rig


@pytest.fixture(scope="module")
def users():
    """The names of two throw-away accounts: a daemon's, and its jobs'."""
    need(os.geteuid() == 0, "root, to make users")
    names = [f"sh-{role}-{secrets.token_hex(4)}" for role in ("daemon", "jobs")]
    with contextlib.ExitStack() as cleanup:
        for name in names:
            subprocess.run([program("useradd"), "-M", "-l", "-s", "/bin/sh", name], check=True)
            cleanup.callback(subprocess.run, [program("userdel"), "-f", name], capture_output=True)
        yield names


@contextlib.contextmanager
def sudoers(rule):
    program("sudo")
    path = Path(f"/etc/sudoers.d/stablehand-test-{secrets.token_hex(4)}")
    path.touch(0o440)
    try:
        path.write_text(f"{rule}\n")
        yield path
    finally:
        path.unlink()


@pytest.fixture
async def root_daemon(users):
    async with rig_for({"run_as": users[1]}) as rig:
        yield rig


@pytest.fixture
async def sudo_daemon(users):
    async with rig_for({"run_as": users[1]}, users[0]) as rig:
        rule = sudo_rule(rig.settings.hosts["local"], users[0])
        with sudoers(f"Defaults:{users[0]} logfile={rig.folder}/sudo.log\n{rule}"):
            yield rig


@pytest.fixture(params=["process", "root_daemon", "sudo_daemon"])
def any_rig(request):
    return request.getfixturevalue(request.param)


@contextlib.contextmanager
def mounted(rig, *arguments):
    """Whatever is then mounted inside the rig's folders is unmounted, wherever it has moved."""
    need(psutil.LINUX and os.geteuid() == 0, "root on Linux, to mount")
    need(not subprocess.run([program("mount"), *arguments]).returncode, "the right to mount")
    try:
        yield
    finally:
        for folder in (rig.folder, *rig.temporary_folders()):
            for mount in reversed(mounts_under(folder)):
                subprocess.run(["umount", "--lazy", mount], check=True)


async def finish(rig, backend, name):
    await rig.exit(name, 0)
    await reaches(backend, name, Phase.EXITED)
    await backend.stop(name)
