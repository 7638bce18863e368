"""Docker Engine: this machine's, on which tests touch only what they made, and one to restart."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import psutil
from aiodocker import Docker

from tests.engines.registry import Registry
from tests.support.needs import need, program

SOCKET = Path("/var/run/docker.sock")
DEBIAN = Path(__file__).parents[2] / ".engines/images/debian.tar"


def answers(path):
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(str(path)) == 0


def debian():
    """A layer made from Debian's packages, with Python, BusyBox and Docker."""
    need(DEBIAN.exists(), "the image that .ci/engines builds")
    return DEBIAN.read_bytes()


class DockerApi:
    """What Docker and Podman answer alike. A subclass has `url`, `registry` and `run`."""

    prefix = ""  # of installation ids
    network = "none"

    def client(self):
        return Docker(self.url)

    async def containers(self, runner=None):
        labels = ["stablehand.runner" + (f"={runner}" if runner else "")]
        async with self.client() as docker:
            listed = await docker.containers.list(all=True, filters={"label": labels})
        return [each for each in listed if self.is_ours(each)]

    async def inspect(self, container):
        async with self.client() as docker:
            return await docker.containers.container(container.id).show()

    def is_ours(self, container):
        return True

    def volumes(self):
        return set(self.run("volume", "ls", "--quiet").split())

    def run(self, *words):
        command = ["docker", f"--host={self.url}", *words]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout


class Dockerd(DockerApi):
    """Runners join a bridge of their own, from which they reach only `gateway`."""

    socket = SOCKET
    url = f"unix://{SOCKET}"

    def __init__(self):
        need(os.geteuid() == 0 and answers(SOCKET), f"root, and Docker Engine at {SOCKET}")
        program("docker")
        self.registry = Registry()
        self.prefix = self.network = f"test-{secrets.token_hex(4)}"
        self.run("network", "create", "--internal", self.network)
        [shown] = json.loads(self.run("network", "inspect", self.network))
        self.gateway = shown["IPAM"]["Config"][0]["Gateway"]

    def is_ours(self, container):
        return container["Labels"].get("test.registry") == self.registry.id

    def caches(self, install_id=None):
        label = f"--filter=label=stablehand.install={install_id or f'{self.prefix}one'}"
        return self.run("volume", "ls", "--quiet", label).split()

    async def clear(self, install_ids=()):
        """`install_ids` are those of the daemons that the test ran."""
        if ids := self._listed("container"):
            self.run("rm", "--force", "--volumes", *ids)
        if volumes := [name for each in (None, *install_ids) for name in self.caches(each)]:
            self.run("volume", "rm", *volumes)

    def close(self):
        for image in self._listed("image"):  # the newest first, which takes its parents with it
            if image in self._listed("image"):
                self.run("rmi", "--force", image)
        self.run("network", "rm", self.network)
        self.registry.close()

    def _listed(self, kind):
        ours = f"--filter=label=test.registry={self.registry.id}"
        return self.run(kind, "ls", "--all", "--quiet", ours).split()


class OwnDockerd(DockerApi):
    """With its own network, mounts and pids, it can change nothing of this machine's engine."""

    network = "bridge"

    def __init__(self):
        need(os.geteuid() == 0, "root, to run containers")
        for name in ("docker", "dockerd", "unshare"):
            program(name)
        self._folder = Path(tempfile.mkdtemp(prefix="dockerd-"))
        self.url = f"unix://{self._folder}/socket"
        self.registry = self
        config = {"data-root": str(self._folder / "data"), "hosts": [self.url]}
        (self._folder / "daemon.json").write_text(json.dumps(config))
        self.start()

    def push(self, name, content, user=1001):
        """It cannot reach a registry."""
        (self._folder / "layer").write_bytes(content)
        changes = (f"--change=USER {user}", "--change=ENV PATH=/stubs:/usr/sbin:/usr/bin")
        self.run("import", *changes, self._folder / "layer", f"localhost/{name}")
        return f"localhost/{name}"

    def start(self):
        script = 'mount -t tmpfs none /run && exec dockerd --config-file="$0"'
        apart = ["unshare", "--net", "--pid", "--mount-proc", "--kill-child"]
        command = [*apart, "docker-init", "--", "sh", "-c", script, self._folder / "daemon.json"]
        with (self._folder / "log").open("a") as log:
            self._daemon = subprocess.Popen(command, stdout=log, stderr=log)
        while not answers(self._folder / "socket"):
            assert self._daemon.poll() is None, (self._folder / "log").read_text()
            time.sleep(0.05)
        self.run("version")

    def crash(self):
        """As a power cut: all its processes end at once, and only its data folder is left."""
        [init] = psutil.Process(self._daemon.pid).children()
        init.kill()
        self._daemon.wait()

    def close(self):
        self.crash()
        shutil.rmtree(self._folder)
