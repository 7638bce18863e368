"""Rigs that put the Docker and Kubernetes backends on real engines, each started once in a run.

Tests that use one carry its mark, which keeps them in one xdist worker.
"""

import itertools
from pathlib import Path

import pytest

from app.backends.container.launch import LISTENER
from app.backends.registry import open_backend
from app.model.host import Platform
from app.model.instance import LaunchSpec, Phase, Release
from app.scaler.hosts.backend import HostConfig
from app.settings import Settings
from tests.backends.wire import wired
from tests.engines.apiserver import ApiServer
from tests.engines.dockerd import Dockerd
from tests.engines.kubelet import Kubelet
from tests.engines.podman import Podman
from tests.engines.registry import BORROWED, layer
from tests.engines.watching import reaches

ON_DOCKER = pytest.mark.xdist_group("docker")
ON_PODMAN = pytest.mark.xdist_group("podman")
ON_KUBERNETES = pytest.mark.xdist_group("kubernetes")

HOOKS = Path(__file__).parents[2] / "hooks"
LISTENING = "2026-01-02 03:04:05Z: Listening for Jobs"
RUNNING = "2026-01-02 03:04:06Z: Running job: build"

# A listener that runs the numbered scripts which the test leaves for it.
PUPPET = """#!/bin/sh
[ "$1" != --version ] || exit 0
next=1
while :; do
    if [ -e "/orders/$PUPPET.$next" ]; then
        . "/orders/$PUPPET.$next"
        next=$((next + 1))
    else
        sleep 0.05
    fi
done
"""

_RUNNING_ENGINES = pytest.StashKey[dict]()


def _once(request, engine_class):
    """Not a session fixture, which would run again for each module that imports it."""
    running = request.config.stash.setdefault(_RUNNING_ENGINES, {})
    if engine_class not in running:
        running[engine_class] = engine_class()
        request.session.addfinalizer(running[engine_class].close)
    return running[engine_class]


class Rig:
    release = Release("2.336.0", Platform(), "unused", None)

    prefix = ""

    def __init__(self, folder, **host):
        self.pools = {}
        self.sections = {"downloads": {"enabled": False}}  # which saves a container in each test
        self.folder = folder
        self.configure(**host)

    def configure(self, **changes):
        self.host = getattr(self, "host", {}) | changes
        tree = {"state_dir": self.folder / "state", "hosts": {"engine": self.host}}
        self.settings = Settings.model_validate(tree | {"pools": self.pools} | self.sections)

    def backend(self, install_id="one", changed=lambda: None):
        return wired("engine", lambda: self.settings, self.prefix + install_id, changed)

    def backend_behind(self, network):
        return open_backend(HostConfig.of("engine", self.settings, f"{self.prefix}one", network))

    def spec(self, name, **env):
        build = self.settings.hosts["engine"].build
        return LaunchSpec(name, {"PUPPET": name, **env}, f"jit-of-{name}", build=build)

    async def listen(self, name):
        await self.say(name, LISTENING)

    async def take_job(self, name):
        await self.say(name, RUNNING)


class DockerRig(Rig):
    def __init__(self, folder, engine):
        self.engine, self.prefix = engine, engine.prefix
        self._orders = folder / "orders"
        self._orders.mkdir()
        self._probes = itertools.count()
        self.orders_volume = f"{self._orders}:/orders:ro"
        super().__init__(
            folder,
            backend="docker",
            url=engine.url,
            image=engine.registry.push("puppet:1", layer({LISTENER[0]: PUPPET})),
            network=engine.network,
            volumes=[*BORROWED, self.orders_volume],
        )

    def order(self, name, script):
        paths = (self._orders / f"{name}.{number}" for number in itertools.count(1))
        draft = self._orders / "draft"
        draft.write_text(script)
        draft.rename(next(path for path in paths if not path.exists()))

    async def say(self, name, line):
        self.order(name, f"cat <<'END'\n{line}\nEND")

    async def exit(self, name, code, last_words=""):
        await self.say(name, last_words)
        self.order(name, f"exit {code}")

    async def ending_of(self, backend, script, spec=None):
        """Of a runner that runs this script, and is then removed."""
        spec = spec or self.spec(f"probe-{next(self._probes)}")
        self.order(spec.name, f"{script}\nexit")
        await backend.start(spec)
        ended = await reaches(backend, spec.name, Phase.EXITED, 90)
        await backend.stop(spec.name)
        return ended

    async def output_of(self, backend, script, spec=None):
        return (await self.ending_of(backend, script, spec)).output

    async def traces(self, name):
        return await self.engine.containers(name)


class KubernetesRig(Rig):
    def __init__(self, folder, server, kubelet):
        self.server = server
        self.kubelet = kubelet
        file = server.write_kubeconfig(folder / "kubeconfig")
        super().__init__(folder, backend="kubernetes", kubeconfig=file, ceiling=10)

    async def say(self, name, line):
        (await self.kubelet.container(name)).say(line)

    async def exit(self, name, code, last_words=""):
        await self.say(name, last_words)
        await self.kubelet.exit(await self.kubelet.container(name), code)

    async def traces(self, name):
        """A Pod that has been told to go is the kubelet's to finish."""
        return [
            each
            for each in self.server.items("pods") + self.server.items("secrets")
            if each["metadata"]["annotations"]["stablehand.runner"] == name
            and "deletionTimestamp" not in each["metadata"]
        ]


@pytest.fixture
async def podman(request, monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))  # so that no real login is read
    engine = _once(request, Podman)
    yield engine
    await engine.clear()


@pytest.fixture
async def dockerd(request, monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    engine = _once(request, Dockerd)
    yield engine
    await engine.clear([path.read_text().strip() for path in tmp_path.glob("*/install-id")])


@pytest.fixture
def api_server(request):
    server = _once(request, ApiServer)
    yield server
    server.clear()


@pytest.fixture
async def kubelet(api_server):
    async with Kubelet(api_server) as node:
        yield node


@pytest.fixture
def on_podman(tmp_path, podman):
    return DockerRig(tmp_path, podman)


@pytest.fixture
def on_docker(tmp_path, dockerd):
    return DockerRig(tmp_path, dockerd)


@pytest.fixture
def kubernetes(tmp_path, api_server, kubelet):
    return KubernetesRig(tmp_path, api_server, kubelet)
