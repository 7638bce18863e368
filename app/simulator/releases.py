"""Releases of the stand-in runner: which is offered, which are refused, and their downloads."""

from __future__ import annotations

import asyncio
import hashlib
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from aiohttp import web

from app.simulator import package
from app.simulator.model import Json, SimRunner, Target

if TYPE_CHECKING:
    from app.simulator.server import Simulator

PLATFORMS = [
    ("linux", "x64"),
    ("linux", "arm"),
    ("linux", "arm64"),
    ("osx", "x64"),
    ("osx", "arm64"),
]
DOWNLOADS = "/actions/runner/releases/download"


class Releases:
    def __init__(self, sim: Simulator) -> None:
        self.latest = "2.336.0"
        self.deprecated: dict[str, float] = {}  # version -> since when
        self.interpreter: str | None = None  # for the shebang; by default, one any user can run
        self.corrupt = False  # serve bytes that do not match the listed checksum
        self.downloads = 0
        self._sim = sim
        self._padding = 0, 0

    def publish(self, version: str) -> None:
        self.latest = version

    def deprecate(self, version: str) -> None:
        """Listeners of this version get no more jobs, and exit."""
        self.deprecated[version] = self._sim.now()
        self._sim.runners.dispatch()

    def pad(self, files: int, size: int) -> None:
        """Add that many files, `size` bytes in all, to make the package as heavy as a real one."""
        self._padding = files, size

    def archive(self, version: str | None = None) -> bytes:
        interpreter = self.interpreter or package.shared_interpreter()
        return package.build(version or self.latest, interpreter, *self._padding)

    def unpack(self, folder: Path) -> Path:
        folder.mkdir(parents=True, exist_ok=True)
        command = ["tar", "-xzf", "-", "--no-same-owner", "-C", str(folder)]
        subprocess.run(command, input=self.archive(), check=True)
        return folder

    async def hand_register(
        self, folder: Path, target: Target, labels: Sequence[str] = (), name: str | None = None
    ) -> SimRunner:
        """Set up a persistent runner in `folder` as a person would. It is not started."""
        name = name or folder.name
        process = await asyncio.create_subprocess_exec(
            self.unpack(folder) / "bin/Runner.Listener",
            *("configure", "--unattended", "--name", name, "--labels", ",".join(labels)),
            *("--url", self._sim.broker.url_of(target)),
            *("--token", self._sim.auth.issue_runner_token("register", target)),
            stdout=subprocess.DEVNULL,
        )
        if await process.wait():
            raise RuntimeError(f"could not register a runner in {folder}")
        return self._sim.runners.named(name)

    def listing(self) -> list[Json]:
        checksum = hashlib.sha256(self.archive()).hexdigest()
        return [
            {
                "os": system,
                "architecture": architecture,
                "filename": (
                    file := f"actions-runner-{system}-{architecture}-{self.latest}.tar.gz"
                ),
                "download_url": f"{self._sim.web_url}{DOWNLOADS}/v{self.latest}/{file}",
                "sha256_checksum": checksum,
            }
            for system, architecture in PLATFORMS
        ]

    def routes(self) -> list[web.RouteDef]:
        return [web.get(DOWNLOADS + "/v{version}/{file}", self._download)]

    async def _download(self, request: web.Request) -> web.Response:
        if await self._sim.faults.meet("GET", request.path, None, None):
            raise web.HTTPServiceUnavailable
        self.downloads += 1
        archive = self.archive(request.match_info["version"])
        return web.Response(body=archive + b"\0" * self.corrupt)
