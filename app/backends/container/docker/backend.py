"""Starts, lists and removes runners' containers. All that it must remember is in their labels."""

from collections.abc import Iterator
from dataclasses import replace
from typing import cast

from yarl import URL

from app.backends.base import BackendContext, BaseBackend
from app.backends.container.docker.containers import Containers
from app.backends.container.docker.downloads import ContainerDownloads
from app.backends.container.docker.engine import Engine
from app.backends.container.docker.images import Image, Images
from app.backends.container.docker.launcher import ContainerLauncher, free_gpus, too_few_gpus
from app.backends.container.docker.machine import EngineMachine, LocalMachine
from app.backends.eviction import disk_shortfall, lacks_inodes
from app.model.cache import KeptCache
from app.model.host import HostReport, Site
from app.model.instance import Instance, LaunchSpec, Release, RunnerLogs
from app.model.problem import CheckResult, Problem, as_sentence, warning
from app.model.size import JobSize
from app.scaler.hosts.backend import BackendError
from app.settings.hosts import DockerHost


class DockerBackend(BaseBackend):
    def __init__(self, context: BackendContext) -> None:
        super().__init__(context)
        self._engine = Engine(self._host.url, self._host.tls_dir)
        self._machine = LocalMachine(context) if self._host.is_local else EngineMachine()
        self._containers = Containers(context, self._engine, self._machine)
        self._images = Images(context, self._engine)
        self._launcher = ContainerLauncher(context, self._engine, self._containers)
        self._downloads = ContainerDownloads(context, self._engine, self._containers, self._images)
        self._launched: set[str] = set()

    async def aclose(self) -> None:
        self._containers.close()
        await self._downloads.close()
        await self._images.close()
        await self._engine.close()

    async def site(self) -> Site:
        hosts = {each.host for each in await self._containers.on_engine()}
        hosts |= await self._launcher.caches.hosts_on_engine()
        return Site((await self._engine.facts()).id, tuple(sorted(hosts)))

    async def purge(self, successor: str | None) -> None:
        await self._downloads.purge()
        await self._launcher.caches.purge()
        await self._images.purge(successor)

    async def report(self) -> HostReport:
        host, facts = self._host, await self._engine.facts()
        # This call also shows that the engine still answers.
        containers = await self._containers.on_engine()
        report = await self._machine.report(facts)
        # Caches are volumes, so they free nothing on any disk but that of the data folder.
        data = next((d for d in report.reading.disks if d.folder == str(facts.data_dir)), None)
        # Their inodes are not counted, so for those one cache goes at a time.
        one_cache = int(lacks_inodes(data, host.min_free_disk))
        shortfall = disk_shortfall(data, host.min_free_disk) or one_cache
        self._launcher.caches.keep_within(host.cache_budget, shortfall)
        kept = sum(cache.size for cache in self._launcher.caches.store.caches)
        self._downloads.cache.keep_within(host.cache_budget - kept)
        if self._images.pulling:  # The doctor's backend must not take the daemon's socket.
            self._downloads.refresh()
        if host.gpus and not free_gpus(host, containers):
            report = replace(report, blocked=too_few_gpus(host, 1, 0))
        caches, problems = self._launcher.caches.store.keys, tuple(self._proxy_problems())
        report = self._downloads.added_to(replace(report, caches=caches, problems=problems))
        return await self._with_images(report)

    async def pull_images(self) -> None:
        self._images.pulling = True
        for image in await self._needed_images():
            await image.check()

    async def prepare(self, release: Release) -> None:
        self._images.version = release.version
        await self.pull_images()
        missing = [image for image in await self._needed_images() if not await image.prepare()]
        if failure := self._fatal_failure(missing):
            raise BackendError(failure)

    async def start(self, spec: LaunchSpec) -> None:
        image = self._images.image(spec.build.image)
        usable = await image.check()
        if usable is None:
            raise BackendError(image.failure or f"{image.name} has not been pulled yet")
        self._launched.add(spec.name)
        try:
            await self._launch(spec, usable)
        except BackendError:
            self._launched.discard(spec.name)
            raise
        self._context.changed()

    async def resize(self, sizes: dict[str, JobSize]) -> None:
        await super().resize(sizes)
        self._containers.jobs.share_cpus()

    async def instances(self) -> list[Instance]:
        instances = await self._containers.instances(self._launched)
        return self._downloads.cache.with_downloads(instances)

    async def logs(self, name: str) -> RunnerLogs:
        return await self._containers.logs(name)

    async def stop(self, name: str) -> None:
        self._launched.discard(name)
        if self._host.caches:
            await self._launcher.caches.keep_those_of(name)
        await self._downloads.learn_actions_of(name)
        await self._containers.remove(name)
        self._downloads.cache.forget(name)
        if self._host.caches:
            await self._launcher.caches.sweep(name)
        self._context.changed()

    async def caches(self) -> list[KeptCache]:
        return [*await self._launcher.caches.measured(), *self._downloads.cache.caches()]

    async def clear_caches(self, names: list[str]) -> None:
        await self._downloads.cache.clear(names, self._launcher.caches.store)

    async def try_downloads(self) -> CheckResult | None:
        return await self._downloads.trial()

    @property
    def _host(self) -> DockerHost:
        return cast("DockerHost", self._context.config.host)

    @property
    def _dind_image(self) -> str | None:
        return self._host.dind_image if self._host.dind else None

    async def _launch(self, spec: LaunchSpec, image: str) -> None:
        access = await self._downloads.access(spec.name, image)
        try:
            await self._launcher.launch(self._host, spec, image, access)
        except BackendError as error:
            if access is None:
                raise
            # If the launch works without the cache, then the cache was at fault.
            await self._launcher.launch(self._host, spec, image)
            self._downloads.volumes.reject(access.volume, f"a runner of {image} failed: {error}")

    async def _needed_images(self) -> list[Image]:
        return await self._images.needed(self._context.config.images, self._dind_image)

    async def _with_images(self, report: HostReport) -> HostReport:
        """One pool's image that cannot be had does not stop the other pools."""
        missing = [image for image in await self._needed_images() if not await image.check()]
        report = replace(report, rejected=self._images.rejected)
        if failure := self._fatal_failure(missing):
            return replace(report, blocked=failure)
        if awaited := next((image for image in missing if not image.failure), None):
            progress = awaited.progress or f"{awaited.name} is still to be pulled"
            return replace(report, preparing=progress)
        if not missing:
            return report
        problem = warning(
            "host",
            "image",
            "A pool's image cannot be pulled.",
            "Correct that pool's `image`, or run `docker login` as the daemon's user.",
            detail=" ".join(as_sentence(str(image.failure)) for image in missing),
        )
        return replace(report, problems=(*report.problems, problem))

    def _fatal_failure(self, missing: list[Image]) -> str | None:
        failed = {image.name: image.failure for image in missing if image.failure}
        if self._dind_image in failed:
            return failed[self._dind_image]
        no_runner = len(failed) >= len(self._context.config.images)
        return next(iter(failed.values()), None) if no_runner else None

    def _proxy_problems(self) -> Iterator[Problem]:
        proxy = URL(self._context.config.network.proxy or "")
        if proxy.host in ("localhost", "127.0.0.1", "::1") and self._host.network != "host":
            headline = f"The proxy is at {proxy.host}, which in a container is that container."
            advice = "In `network.proxy_file`, give an address that containers can reach."
            yield warning("host", "proxy-on-loopback", headline, advice)
