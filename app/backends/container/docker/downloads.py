"""Gives runners the host's download cache, wherever a container has been seen to reach it."""

import asyncio
import contextlib
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

from app.backends.base import BackendContext
from app.backends.container.docker import configs
from app.backends.container.docker.archives import launch_archive, read_files
from app.backends.container.docker.containers import Containers
from app.backends.container.docker.engine import Engine
from app.backends.container.docker.externals import ExternalsVolumes
from app.backends.container.docker.images import Images
from app.backends.container.docker.one_off import OneOff
from app.backends.container.launch import RUNNER_ROOT, object_name
from app.backends.downloads import TICKET, DownloadCache
from app.model.host import HostReport
from app.model.problem import CheckResult, Problem, as_sentence, note
from app.scaler.hosts.backend import BackendError
from app.settings.hosts import DockerHost

PATIENCE = 10.0  # Launches wait for a new image's volume until it has taken this many seconds.
TRIAL_TIMEOUT = 20.0
_SOCKET = Path(configs.DOWNLOADS_DIR, "socket")
_LOG_START = 2 * 2**20  # A worker names its actions within this many bytes of its log.
_REMOTE = "the engine is remote, and the cache must be on its machine"


@dataclass(frozen=True, slots=True)
class CacheAccess:
    """This is what one runner needs in order to use the cache."""

    volume: str
    public: Path
    ticket: str


class ContainerDownloads:
    def __init__(
        self, context: BackendContext, engine: Engine, containers: Containers, images: Images
    ) -> None:
        folder = context.config.state_dir / "downloads" / f"{context.host}-{context.install_id}"
        self.cache = DownloadCache(context, folder)
        self.volumes = ExternalsVolumes(context, engine, self.cache.public)
        self._context = context
        self._engine = engine
        self._containers = containers
        self._images = images
        self._refreshing: asyncio.Task[None] | None = None
        self._patient_until = 0.0
        self._trial = OneOff(engine, object_name(context, "download trial"))

    def refresh(self) -> asyncio.Task[None]:
        """Open the cache and bring the volumes up to date, in the background."""
        if self._refreshing is None or self._refreshing.done():
            self._refreshing = self._context.spawn(self._refresh(), "prepare the download cache")
            self._patient_until = time.monotonic() + PATIENCE
        return self._refreshing

    async def access(self, runner: str, image: str) -> CacheAccess | None:
        if not (self._context.config.downloads.enabled and self._context.config.host.is_local):
            return None
        refreshing = self.refresh()
        await asyncio.wait([refreshing], timeout=self._patient_until - time.monotonic())
        volume = self.volumes.name_for(await self._id_of(image))
        if volume not in self.volumes.ready:
            return None
        return CacheAccess(volume, self.cache.public, self.cache.ticket(runner, _SOCKET))

    def added_to(self, report: HostReport) -> HostReport:
        problems = (*report.problems, *self.cache.problems(), *self._notes())
        served = self.cache.report() if self.volumes.ready else None
        return replace(report, downloads=served, problems=problems)

    async def trial(self) -> CheckResult | None:
        """Download through the cache in a runner's image, or say why runners have no cache."""
        if (notes := self._notes()) or not self.volumes.ready:
            return next(iter(notes), None)
        volume, image_id = next(iter(self.volumes.ready.items()))

        async def run_node(script: str, ticket: str) -> str:
            config = configs.node_config(
                cast(DockerHost, self._context.config.host), image_id, script
            )
            configs.give_downloads(config, volume, self.cache.public)
            result = await self._trial.run(config, TRIAL_TIMEOUT, launch_archive({TICKET: ticket}))
            return result[1].strip() if result else ""

        return await self.cache.trial(run_node, _SOCKET)

    async def learn_actions_of(self, runner: str) -> None:
        if not self.volumes.ready:
            return
        for container in await self._containers.on_host(runner):
            if not container.is_sidecar:
                diag, pattern = f"{RUNNER_ROOT}/_diag", "_diag/Worker_*.log"
                logs = await read_files(self._engine, container.id, diag, pattern, _LOG_START)
                for text in logs.values():
                    self.cache.learn_actions(text)

    async def purge(self) -> None:
        await self._stop_refreshing()
        await self._trial.remove()
        await self.volumes.purge()
        await self.cache.purge()

    async def close(self) -> None:
        await self._stop_refreshing()
        await self.cache.aclose()

    def _notes(self) -> list[Problem]:
        config = self._context.config
        is_remote = config.downloads.enabled and not config.host.is_local
        reasons = [_REMOTE] if is_remote else self.volumes.failures
        headline = "Runners start without the download cache."
        advice = 'See "The download cache" in docs/reference/docker.md.'
        detail = " ".join(as_sentence(each[0].upper() + each[1:]) for each in reasons)
        return [note("host", "no-downloads", headline, advice, detail=detail)] if reasons else []

    async def _refresh(self) -> None:
        config, images = self._context.config, {}
        with contextlib.suppress(BackendError):  # The host's report shows an engine that is down.
            if config.host.is_local and await self.cache.open():
                for name in config.images:
                    if usable := await self._images.image(name).usable():
                        images[await self._id_of(usable)] = usable
            await self.volumes.keep_for(images)

    async def _stop_refreshing(self) -> None:
        if self._refreshing:
            self._refreshing.cancel()
            await asyncio.wait([self._refreshing])

    async def _id_of(self, image: str) -> str:
        async with self._engine.asking() as docker:
            return str((await docker.images.inspect(image))["Id"])
