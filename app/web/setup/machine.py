"""Looks on this machine for places to run jobs, and for hand-registered runners."""

import glob
import os
import re
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import aiohttp

from app.backends.machine import this_platform
from app.backends.process.provision import SHARED_ROOT
from app.backends.vm.qemu import KVM
from app.backends.vm.tart import has_tart
from app.web.setup.answers import Choice


@dataclass(frozen=True)
class Survey:
    engine_url: str | None
    has_hypervisor: bool  # Saving the answers finds out whether it works, and what else it needs.
    in_cluster: bool
    is_mac: bool
    missing_extras: list[str]
    runner_dirs: list[str]
    own_root: str  # This `root` is for jobs that run as the daemon's user.
    shared_root: str  # This `root` is for other users, who can seldom enter the daemon's home.

    @property
    def best_choice(self) -> Choice:
        if self.in_cluster and "kubernetes" not in self.missing_extras:
            return "kubernetes"
        return "docker" if self.engine_url and "docker" not in self.missing_extras else "user"


async def survey() -> Survey:
    shared_root = str(SHARED_ROOT)
    own_root = str(Path.home() / "stablehand-runners")
    libraries = {"docker": "aiodocker", "kubernetes": "kubernetes_asyncio"}
    is_mac = this_platform().os == "macOS"
    return Survey(
        engine_url=await _engine_url(),
        has_hypervisor=has_tart() if is_mac else os.access(KVM, os.R_OK | os.W_OK),
        is_mac=is_mac,
        in_cluster="KUBERNETES_SERVICE_HOST" in os.environ,
        missing_extras=[extra for extra, module in libraries.items() if not find_spec(module)],
        runner_dirs=_runner_dirs(),
        own_root=shared_root if re.search(r"\s", own_root) else own_root,
        shared_root=shared_root,
    )


async def _engine_url() -> str | None:
    for url in _engine_candidates():
        if url.startswith("unix://") and await _answers(url.removeprefix("unix://")):
            return url
    return None


def _engine_candidates() -> list[str]:
    if chosen := os.environ.get("DOCKER_HOST"):
        return [chosen]
    runtime = os.environ.get("XDG_RUNTIME_DIR", f"/run/user/{os.getuid()}")
    sockets = (
        "/var/run/docker.sock",
        f"{runtime}/docker.sock",
        Path.home() / ".docker/run/docker.sock",
        Path.home() / ".colima/default/docker.sock",
        f"{runtime}/podman/podman.sock",
        "/run/podman/podman.sock",
    )
    return [f"unix://{socket}" for socket in sockets]


async def _answers(socket: str) -> bool:
    connector, timeout = aiohttp.UnixConnector(socket), aiohttp.ClientTimeout(total=3)
    try:
        async with (
            aiohttp.ClientSession(connector=connector, timeout=timeout) as session,
            session.get("http://engine/_ping") as response,
        ):
            return response.ok
    except (aiohttp.ClientError, OSError):
        return False


def _runner_dirs() -> list[str]:
    """Find runners in folders named after runners only, as macOS guards others like Documents."""
    bases = (Path.home(), Path("/opt"), Path("/srv"))
    patterns = ("*runner*/.runner", "*runner*/*/.runner")
    found = (marker.parent for base in bases for p in patterns for marker in base.glob(p))
    return sorted(glob.escape(str(folder)) for folder in found)
