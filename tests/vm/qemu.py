"""A VM host with real QEMU guests under emulation, and a puppet for a runner.

The puppet takes its orders from the test through the relay of `[network]`'s proxy.
"""

import asyncio
import contextlib
import hashlib
import os
import platform
import secrets
import signal
import sys
from collections import defaultdict
from pathlib import Path

import psutil
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from app.backends.machine import this_platform
from app.model.instance import LaunchSpec, Release
from app.network import Network
from app.settings import Settings
from tests.backends.processes import STAMP, archive_of, exit_order
from tests.backends.wire import wired
from tests.support.folders import matches
from tests.support.needs import need, program

IMAGES = Path(__file__).parents[2] / ".engines/images"
PATIENCE = 240  # seconds; an emulated guest on a busy machine is slow
PUPPET = """#!/bin/bash
[ "$1" != --version ] || { eval "${VERSION:-echo 2.336.0}"; exit; }
address=${http_proxy##*[/@]}
exec 3<>"/dev/tcp/${address%:*}/${address#*:}"
echo "$PUPPET" >&3
while read -r order <&3; do eval "$order"; done
"""


def small_host(**changes):
    """The settings of a host whose guests are clones of the small image."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        pytest.skip("needs Linux on x86-64, for the guest images")
    program("qemu-system-x86_64"), program("slirp4netns")
    need((image := IMAGES / "vm-small.img").exists(), "the images that .ci/engines builds")
    sizes = {"cpus": 1, "memory": "256MiB", "disk": "2GB"}
    return {"backend": "vm", "image": str(image.resolve()), "emulate": True, **sizes, **changes}


def processes_in(folder):
    """Every process of a guest works in the guest's folder."""
    found = psutil.process_iter(["cwd"])
    return [p for p in found if Path(p.info["cwd"] or "/").is_relative_to(folder)]


class QemuRig:
    def __init__(self, folder):
        self.state, self.host, self.pools = folder / "state", small_host(), {}
        self.files, self.network = {}, Network()
        self._puppets = defaultdict(asyncio.get_running_loop().create_future)
        routes = web.Application()
        routes.router.add_get("/{name}", self._serve)
        self.server = TestServer(routes)
        self.configure()

    def configure(self, **host):
        self.host |= host
        tree = {"state_dir": self.state, "hosts": {"vms": self.host}, "pools": self.pools}
        self.settings = Settings.model_validate(tree)

    def backend(self, install_id="one", changed=lambda: None):
        return wired("vms", lambda: self.settings, install_id, changed, lambda: self.network)

    def serve(self, name, reply):
        self.files[name] = reply
        return str(self.server.make_url(f"/{name}"))

    def publish(self, version, listener=PUPPET):
        archive = archive_of({"bin/Runner.Listener": listener, "version": version})
        checksum = hashlib.sha256(archive).hexdigest()
        return Release(version, this_platform(), self.serve(version, archive), checksum)

    def spec(self, name, env=None, **fields):
        fields = {"jit_config": f"jit-secret-of-{name}", "build": self.build} | fields
        return LaunchSpec(name, {"PUPPET": name, **(env or {})}, **fields)

    @property
    def build(self):
        return self.settings.hosts["vms"].build

    async def tell(self, name, command):
        async with asyncio.timeout(PATIENCE):
            reader, writer = await self._puppets[name]
        writer.write(f"{command}\n".encode())
        return reader

    async def ask(self, name, command):
        """What a command prints when that runner runs it."""
        end = secrets.token_hex(4)
        reader = await self.tell(name, f"{{ {command}; }} >&3 2>&3; echo {end} >&3")
        async with asyncio.timeout(PATIENCE):
            reply = await reader.readuntil(f"{end}\n".encode())
        return reply.decode().removesuffix(f"{end}\n").strip()

    async def listen(self, name):
        await self.tell(name, f"echo {STAMP} Listening for Jobs")

    async def take_job(self, name):
        await self.tell(name, f"echo {STAMP} Running job: build")

    async def exit(self, name, code, last_words="Bye"):
        await self.tell(name, exit_order(code, last_words))

    async def traces(self, name):
        return matches(self.state, f"**/guests/{name}") + self.processes(name)

    def processes(self, name, program=""):
        found = (p for p in processes_in(self.state) if f"/guests/{name}" in p.info["cwd"])
        return [p for p in found if not program or p.name().startswith(program)]

    def close(self):
        for process in processes_in(self.state):
            with contextlib.suppress(ProcessLookupError):
                os.kill(process.pid, signal.SIGKILL)
        for puppet in self._puppets.values():
            if puppet.done() and not puppet.cancelled():
                puppet.result()[1].close()

    async def welcome(self, reader, writer):
        self._puppets[(await reader.readline()).decode().strip()].set_result((reader, writer))

    async def _serve(self, request):
        reply = self.files.get(request.match_info["name"])
        if reply is None:
            raise web.HTTPNotFound
        return await reply(request) if callable(reply) else web.Response(body=reply)


@pytest.fixture
async def on_qemu(tmp_path):
    rig = QemuRig(tmp_path)
    async with rig.server, await asyncio.start_server(rig.welcome, "127.0.0.1") as orders:
        port = orders.sockets[0].getsockname()[1]
        rig.network = Network(f"http://127.0.0.1:{port}", no_proxy=("127.0.0.1",))
        rig.release = rig.publish("2.336.0")
        with contextlib.closing(rig):
            yield rig
