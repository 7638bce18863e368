"""A real Podman with its own storage and socket, which can pull from its own registry alone."""

import json
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from app.backends.container.docker.configs import SIDECAR_LABEL
from app.backends.container.launch import OFFICIAL_IMAGE
from tests.engines.dockerd import DockerApi, answers
from tests.engines.registry import Registry
from tests.support.needs import need, program

CONTAINERS_CONF = """
[containers]
default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "none"
lock_type = "file"
[network]
network_config_dir = "{folder}/networks"
"""
MIRROR = '[[registry]]\nprefix = "{prefix}"\nlocation = "{address}"\ninsecure = true\n'


class Podman(DockerApi):
    def __init__(self):
        need(os.geteuid() == 0, "root, to run containers")
        for name in ("podman", "runc", "catatonit"):
            program(name)
        self.registry = Registry()
        self._folder = Path(tempfile.mkdtemp(prefix="podman-"))  # a socket's path must be short
        self.socket = self._folder / "socket"
        self.url = f"unix://{self.socket}"
        self._configure()
        self.start()

    def start(self):
        with (self._folder / "log").open("a") as log:
            command = self._command("system", "service", "--time=0", self.url)
            # Podman's conmon writes a file named `oom` into its working directory.
            options = {"env": self._env, "cwd": self._folder, "stdout": log, "stderr": log}
            self._service = subprocess.Popen(command, **options)
        while not answers(self.socket):
            assert self._service.poll() is None, (self._folder / "log").read_text()
            time.sleep(0.02)

    def stop(self):
        """Its containers run on, as they do when an engine is cut off."""
        self._service.kill()
        self._service.wait()

    def lose_storage_of(self, container):
        """What a crash in the middle of a removal leaves."""
        self.stop()
        index = self._folder / "root/overlay-containers/containers.json"
        kept = [each for each in json.loads(index.read_text()) if each["id"] != container.id]
        index.write_text(json.dumps(kept))
        self.start()

    def close(self):
        self.stop()
        self.run("rm", "--all", "--force", "--depend", "--time=0")
        self.registry.close()
        subprocess.run(["umount", self._folder / "root/overlay"], capture_output=True)
        shutil.rmtree(self._folder, ignore_errors=True)

    def run(self, *words):
        done = subprocess.run(self._command(*words), env=self._env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    async def clear(self):
        async with self.client() as docker:
            containers = await docker.containers.list(all=True)
            # Podman refuses to remove a runner before the sidecar that shares its network.
            for each in sorted(containers, key=lambda c: SIDECAR_LABEL not in (c["Labels"] or ())):
                await each.delete(force=True, v=True)
            for image in await docker.images.list(filters={"reference": OFFICIAL_IMAGE}):
                await docker.images.delete(image["Id"], force=True)
            await docker.volumes.prune()

    def _configure(self):
        address = self.registry.address
        mirrors = (
            MIRROR.format(prefix=p, address=address) for p in (address, "ghcr.io", "docker.io")
        )
        (self._folder / "registries.conf").write_text("".join(mirrors))
        (self._folder / "containers.conf").write_text(CONTAINERS_CONF.format(folder=self._folder))
        self._env = {
            "PATH": os.environ["PATH"],
            "HOME": str(self._folder),
            "DPKG_ADMINDIR": str(self._folder),  # or each `info` searches every installed package
            "CONTAINERS_CONF": str(self._folder / "containers.conf"),
            "CONTAINERS_REGISTRIES_CONF": str(self._folder / "registries.conf"),
        }

    def _command(self, *words):
        places = (f"--{name}={self._folder / name}" for name in ("root", "runroot", "tmpdir"))
        return ["podman", *places, *words]
