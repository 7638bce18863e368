"""Starts, lists and removes runners' containers. All that it must remember is in their labels."""

import asyncio
import contextlib
import os
from collections.abc import Iterator
from dataclasses import replace
from typing import cast

from aiodocker import Docker
from aiodocker.containers import DockerContainer

from app.backends.base import BackendContext, BaseBackend
from app.backends.container.docker import configs
from app.backends.container.docker.containers import Containers
from app.backends.container.docker.engine import SLOW, Engine
from app.backends.container.docker.images import Image, OfficialImage
from app.backends.container.launch import (
    HOST_LABEL,
    INSTALL_LABEL,
    OFFICIAL_IMAGE,
    RUNNER_LABEL,
    environment,
    guard_scripts,
    object_name,
)
from app.backends.machine import Meter
from app.backends.process.foreign import ForeignJobs
from app.model.host import HostReport
from app.model.instance import Instance, LaunchSpec, Release
from app.scaler.hosts.backend import BackendError
from app.settings.hosts import DockerHost


class DockerBackend(BaseBackend):
    def __init__(self, context: BackendContext) -> None:
        super().__init__(context)
        self._engine = Engine(self._host.url, self._host.tls_dir)
        self._containers = Containers(context, self._engine)
        self._official_image = OfficialImage(context, self._engine, self._mark("runner"))
        self._custom_image = Image(context, self._engine, self._mark("runner"))
        self._dind_image = Image(context, self._engine, self._mark("dind"))
        self._official = OFFICIAL_IMAGE  # and its version, once GitHub has told it
        self._meter = Meter()
        self._foreign_jobs = ForeignJobs(context)
        self._launched: set[str] = set()
        self._choosing_gpu = asyncio.Lock()

    async def aclose(self) -> None:
        self._containers.close()
        for image in (self._official_image, self._custom_image, self._dind_image):
            await image.close()
        await self._engine.close()

    async def report(self) -> HostReport:
        facts = await self._engine.facts()
        free_gpus = await self._free_gpus()  # which also shows that the engine still answers
        report = await self._with_images(HostReport(facts.platform))
        if self._host.gpus and not free_gpus:
            report = replace(report, blocked=self._no_gpu)
        if not self._host.is_local:
            return report
        # Where the engine runs in a virtual machine, as on macOS, its disk cannot be seen.
        disk = facts.data_dir if os.access(facts.data_dir, os.F_OK) else None
        reading = await self._meter.read(disk)
        return replace(report, reading=reading, foreign_jobs=await self._foreign_jobs.count())

    async def prepare(self, release: Release) -> None:
        self._official = f"{OFFICIAL_IMAGE}:{release.version}"
        for image, wanted in self._needed_images():
            await image.prepare(wanted)

    async def start(self, spec: LaunchSpec) -> None:
        host, env = self._host, environment(spec)
        image, wanted = self._runner_image
        usable = await image.check(wanted)
        if usable is None:
            raise BackendError(f"{wanted} has not been pulled yet")
        config = configs.runner_config(host, usable, env, self._labels(spec.name))
        self._launched.add(spec.name)
        runner = await self._create(spec.name, config)
        try:
            await self._launch(host, spec.name, runner)
        except BackendError:
            with contextlib.suppress(BackendError):
                await self.stop(spec.name)
            raise
        self._context.changed()

    async def instances(self) -> list[Instance]:
        return await self._containers.instances(self._launched)

    async def stop(self, name: str) -> None:
        self._launched.discard(name)
        await self._containers.remove(name)
        self._context.changed()

    @property
    def _host(self) -> DockerHost:
        return cast("DockerHost", self._context.config.host)

    def _mark(self, role: str) -> str:
        return f"localhost/stablehand/{object_name(self._context, role)}"

    def _labels(self, name: str) -> dict[str, str]:
        context = self._context
        return {INSTALL_LABEL: context.install_id, HOST_LABEL: context.host, RUNNER_LABEL: name}

    @property
    def _runner_image(self) -> tuple[Image, str]:
        custom = self._host.image
        return (self._custom_image, custom) if custom else (self._official_image, self._official)

    def _needed_images(self) -> Iterator[tuple[Image, str]]:
        yield self._runner_image
        if self._host.dind:
            yield self._dind_image, self._host.dind_image

    async def _with_images(self, report: HostReport) -> HostReport:
        for image, wanted in self._needed_images():
            if await image.check(wanted):
                continue
            if image.failure and not image.progress:
                return replace(report, blocked=image.failure)
            return replace(report, preparing=image.progress or f"{wanted} is still to be pulled")
        return report

    async def _create(self, name: str, config: configs.Config) -> DockerContainer:
        """A GPU is taken from the moment that a container bears its label."""
        async with self._choosing_gpu if self._host.gpus else contextlib.nullcontext():
            if self._host.gpus:
                free = await self._free_gpus()
                if not free:
                    raise BackendError(self._no_gpu)
                configs.give_gpu(config, free[0], (await self._engine.facts()).is_podman)
            async with self._engine.asking(SLOW) as docker:
                return await docker.containers.create(config, name=object_name(self._context, name))

    async def _launch(self, host: DockerHost, name: str, runner: DockerContainer) -> None:
        containers = [runner]
        async with self._engine.asking(SLOW) as docker:
            if host.dind:
                dind = configs.dind_config(host, runner.id, self._labels(name))
                called = f"{object_name(self._context, name)}-dind"
                containers.append(await docker.containers.create(dind, name=called))
            await _unpack(docker, runner.id, configs.guard_archive(guard_scripts(self._context)))
            for container in containers:
                await container.start()

    async def _free_gpus(self) -> list[str]:
        taken = {each.gpu for each in await self._containers.on_engine() if not each.ended}
        return [gpu for gpu in self._host.gpus if gpu not in taken]

    @property
    def _no_gpu(self) -> str:
        return f"every GPU is taken ({', '.join(self._host.gpus)})"


async def _unpack(docker: Docker, container_id: str, archive: bytes) -> None:
    # `put_archive` cannot pass `copyUIDGID`, without which Podman makes the job the files' owner.
    async with docker._query(
        f"containers/{container_id}/archive",
        "PUT",
        params={"path": "/", "copyUIDGID": "false"},
        headers={"Content-Type": "application/x-tar"},
        data=archive,
    ) as response:
        await response.read()
