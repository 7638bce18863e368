"""Publishes, deprecates and serves the releases of the stand-in runner."""

import asyncio
import hashlib
import subprocess
from collections.abc import Sequence
from pathlib import Path

from aiohttp import web

from app.simulator import package
from app.simulator.auth import Auth
from app.simulator.broker import Broker
from app.simulator.faults import Faults
from app.simulator.model import Json, SimRunner, Target
from app.simulator.runners import Runners
from app.simulator.world import World

PLATFORMS = [
    ("linux", "x64"),
    ("linux", "arm"),
    ("linux", "arm64"),
    ("osx", "x64"),
    ("osx", "arm64"),
]
DOWNLOADS = "/actions/runner/releases/download"


class Releases:
    def __init__(
        self, world: World, auth: Auth, faults: Faults, runners: Runners, broker: Broker
    ) -> None:
        self.deprecated = runners.deprecated_versions
        # This is the Python in the programs' shebang. None picks one that any user can run.
        self.interpreter: str | None = None
        # This file stands for libicu, so the listener crashes while it is missing.
        self.icu: Path | None = None
        # If this is set, the package holds the machine's Node itself, as a container needs it to.
        self.packs_node = False
        self.broken: set[str] = set()  # The listeners of these versions crash on every machine.
        self.corrupt = False  # If this is set, downloads do not match the listed checksum.
        self.downloads = 0
        self.cut_offs: dict[str, float] = {}
        self._world = world
        self._auth = auth
        self._faults = faults
        self._runners = runners
        self._broker = broker
        self._padding = 0, 0

    @property
    def latest(self) -> str:
        return self._runners.latest_version

    def publish(self, version: str) -> None:
        self._runners.latest_version = version

    def announce_cut_off(self, version: str, at: float) -> None:
        self.cut_offs[version] = at

    def deprecate(self, version: str) -> None:
        """Deprecate a version, so that its listeners get no more jobs and exit."""
        self.deprecated[version] = self._world.now()
        self._runners.dispatch()

    def pad(self, files: int, size: int) -> None:
        """Add that many files, `size` bytes in all, to make the package as heavy as a real one."""
        self._padding = files, size

    def archive(self, version: str | None = None) -> bytes:
        interpreter = self.interpreter or package.shared_interpreter()
        version = version or self.latest
        icu = Path("/nonexistent/libicu") if version in self.broken else self.icu
        return package.build(version, interpreter, icu, self.packs_node, *self._padding)

    def notes(self, version: str) -> str:
        checksum = hashlib.sha256(self.archive(version)).hexdigest()
        names = (f"{system}-{architecture}" for system, architecture in PLATFORMS)
        return "\n".join(f"- <!-- BEGIN SHA {n} -->{checksum}<!-- END SHA {n} -->" for n in names)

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
            *("--url", self._broker.url_of(target)),
            *("--token", self._auth.issue_runner_token("register", target)),
            stdout=subprocess.DEVNULL,
        )
        if await process.wait():
            raise RuntimeError(f"could not register a runner in {folder}")
        return self._runners.named(name)

    def listing(self) -> list[Json]:
        checksum = hashlib.sha256(self.archive()).hexdigest()
        return [
            {
                "os": system,
                "architecture": architecture,
                "filename": (
                    file := f"actions-runner-{system}-{architecture}-{self.latest}.tar.gz"
                ),
                "download_url": f"{self._world.web_url}{DOWNLOADS}/v{self.latest}/{file}",
                "sha256_checksum": checksum,
            }
            for system, architecture in PLATFORMS
        ]

    def routes(self) -> list[web.RouteDef]:
        return [web.get(DOWNLOADS + "/v{version}/{file}", self._download)]

    async def _download(self, request: web.Request) -> web.Response:
        if await self._faults.meet("GET", request.path, None, None):
            raise web.HTTPServiceUnavailable
        self.downloads += 1
        archive = self.archive(request.match_info["version"])
        return web.Response(body=archive + b"\0" * self.corrupt)
