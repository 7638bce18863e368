"""The shipped Dockerfile and compose file, and a soak, on Docker Engine."""

import asyncio
import contextlib
import os
import re
import ssl
import subprocess
from pathlib import Path

import aiohttp
import pytest
import yaml

from tests.backends.engines import ON_DOCKER
from tests.engines.apiserver import DEPLOY, TOP
from tests.engines.dockerd import SOCKET, debian
from tests.engines.network import reachable_from
from tests.engines.registry import BORROWED, layer
from tests.soak import Soak
from tests.support.needs import program
from tests.support.ports import reserved_port
from tests.support.stable import QUIET_HOST
from tests.support.waiting import eventually

pytestmark = [ON_DOCKER, pytest.mark.slow]

STABLEHAND = ("exec", "-T", "stablehand", "stablehand")


@pytest.fixture
async def on_a_bridge(dockerd, stable):
    image = dockerd.registry.push("stand-in:1", layer(package=stable.sim.releases.archive()))
    host = {"backend": "docker", "image": image, "network": dockerd.network, "volumes": BORROWED}
    stable.configure(hosts={"local": None})
    stable.configure(hosts={"local": {**host, **QUIET_HOST, "cpus": 0.2, "memory": "128MB"}})
    async with reachable_from(dockerd.gateway, stable.sim):
        yield stable
        await stable.kill()


def base_image(registry):
    """Debian's Python, with a pip that finds packages as this machine's does."""
    trusted = Path(ssl.get_default_verify_paths().cafile).read_bytes()
    index = [f"{name}={os.environ[name]}" for name in ("PIP_INDEX_URL",) if name in os.environ]
    content, env = layer({"/trusted.pem": trusted}), ["PIP_CERT=/trusted.pem", *index]
    return registry.push("python:local", content, user=0, base=debian(), env=env)


async def test_a_job_is_served_from_the_compose_file(on_a_bridge, dockerd):
    stable, name, port = on_a_bridge, dockerd.prefix, reserved_port()
    build = ("build", "--network=host", f"--build-arg=BASE={base_image(dockerd.registry)}")
    await asyncio.to_thread(dockerd.run, *build, "-t", name, "-f", DEPLOY / "Dockerfile", TOP)

    project = yaml.safe_load((DEPLOY / "compose.yaml").read_text())
    service = project["services"]["stablehand"]
    del service["build"]
    service["image"] = name

    async def compose(*words):
        command = [program("docker-compose"), "-p", name, "-f", "-", *words]
        env = {
            "PATH": os.environ["PATH"],
            "DOCKER_GID": f"{SOCKET.stat().st_gid}",
            "PORT": f"{port}",
        }
        options = {"env": env, "input": yaml.safe_dump(project), "text": True, "cwd": stable.folder}
        return await asyncio.to_thread(subprocess.check_output, command, **options)

    async def is_up():
        with contextlib.suppress(aiohttp.ClientError):
            async with stable.http.get(f"http://127.0.0.1:{port}/healthz") as reply:
                return reply.ok

    try:
        await compose("up", "-d")  # as a new user has it, with no config
        await eventually(is_up, 90)
        assert "http://127.0.0.1:8470/" in await compose(*STABLEHAND, "open")
        await compose("down")

        as_if_set_up(service, stable, port)
        job = stable.sim.queue(stable.repo, ["build"])
        await compose("up", "-d")
        assert await eventually(lambda: job.conclusion, 90) == "success"
        await eventually(lambda: nothing_runs(dockerd))
        assert re.search(r'"free_disk": \d', await compose(*STABLEHAND, "hosts", "--json"))
    finally:
        print(await compose("logs"))
        await compose("down", "--volumes")


def as_if_set_up(service, stable, port):
    """It joins this machine's network, since the simulated GitHub is on loopback."""
    del service["ports"]
    service["network_mode"] = "host"
    service["environment"]["STABLEHAND_LISTEN"] = f"127.0.0.1:{port}"
    for file in (stable.config_path, stable.folder / "app.pem", stable.folder / "secret"):
        os.chown(file, 10001, 10001)
        target = "config.toml" if file == stable.config_path else file.name
        service["volumes"].append(f"{file}:/var/lib/stablehand/{target}")


async def nothing_runs(dockerd):
    return not await dockerd.containers()


async def test_a_short_soak_leaves_no_job_unserved_and_no_container(on_a_bridge, dockerd):
    soak = Soak(on_a_bridge, jobs=None, seconds=20, seed=1)
    await soak.run()
    assert [words for held, words in soak.checks() if not held] == []
    await eventually(lambda: nothing_runs(dockerd))
