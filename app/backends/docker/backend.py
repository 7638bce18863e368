"""Starts, lists and removes runners' containers. All that it must remember is in their labels."""

import asyncio
import contextlib
import os
from dataclasses import replace
from typing import Self, cast

from aiodocker import Docker

from app.backends.base import BackendError, Context, Instance, LaunchSpec, Release
from app.backends.container import (
    HOST_LABEL,
    INSTALL_LABEL,
    OFFICIAL_IMAGE,
    RUNNER_LABEL,
    STOP_GRACE,
    environment,
    guard_scripts,
    object_name,
)
from app.backends.docker import configs
from app.backends.docker.containers import Containers
from app.backends.docker.engine import SLOW, Engine, unless_missing
from app.backends.docker.images import Image
from app.backends.process.foreign import ForeignJobs
from app.host import Meter
from app.model.host import HostReport
from app.settings.hosts import DockerHost


class DockerBackend:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._engine = Engine(self._host.url, self._host.tls_dir)
        self._containers = Containers(context, self._engine)
        self._runner_image = Image(self._engine, self._mark("runner"))
        self._dind_image = Image(self._engine, self._mark("dind"))
        self._meter = Meter()
        self._foreign_jobs = ForeignJobs(context)
        self._launched: set[str] = set()
        self._choosing_gpu = asyncio.Lock()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._containers.close()
        await self._runner_image.close()
        await self._dind_image.close()
        await self._engine.close()

    async def report(self) -> HostReport:
        facts = await self._engine.facts()
        free_gpus = await self._free_gpus()  # which also shows that the engine still answers
        report = HostReport(facts.platform)
        if self._host.gpus and not free_gpus:
            report = replace(report, blocked=self._no_gpu)
        elif image := await self._missing_image():
            failure = None if image.progress else image.failure
            report = replace(report, preparing=image.progress, blocked=failure)
        if not self._host.is_local:
            return report
        # Where the engine runs in a virtual machine, as on macOS, its disk cannot be seen.
        disk = facts.data_dir if os.access(facts.data_dir, os.F_OK) else None
        reading = await self._meter.read(disk)
        return replace(report, reading=reading, foreign_jobs=await self._foreign_jobs.count())

    async def prepare(self, release: Release) -> None:
        host = self._host
        await self._runner_image.prepare(host.image or f"{OFFICIAL_IMAGE}:{release.version}")
        if host.dind:
            await self._dind_image.prepare(host.dind_image)

    async def start(self, spec: LaunchSpec) -> None:
        host, env = self._host, environment(spec)
        wanted = host.image or self._runner_image.wanted
        image = await self._runner_image.usable(wanted) if wanted else None
        if image is None:
            raise BackendError(f"{wanted or 'the runner image'} has not been pulled yet")
        config = configs.runner_config(host, image, env, self._labels(spec.name))
        self._launched.add(spec.name)
        try:
            await self._launch(host, spec.name, config)
        except BackendError:
            with contextlib.suppress(BackendError):
                await self.stop(spec.name)
            raise
        self._context.changed()

    async def instances(self) -> list[Instance]:
        return await self._containers.instances(self._launched)

    async def stop(self, name: str) -> None:
        self._launched.discard(name)
        # A sidecar goes first, since it uses the runner's network and volumes.
        for each in sorted(await self._containers.on_host(name), key=lambda c: not c.is_sidecar):
            async with self._engine.asking(SLOW) as docker:
                with unless_missing():
                    container = docker.containers.container(each.id)
                    if each.state == "running" and not each.is_sidecar:
                        await container.stop(t=STOP_GRACE)
                    await container.delete(force=True, v=True)
        self._context.changed()

    @property
    def _host(self) -> DockerHost:
        return cast("DockerHost", self._context.settings().hosts[self._context.host])

    def _mark(self, role: str) -> str:
        return f"localhost/stablehand/{object_name(self._context, role)}"

    def _labels(self, name: str) -> dict[str, str]:
        context = self._context
        return {INSTALL_LABEL: context.install_id, HOST_LABEL: context.host, RUNNER_LABEL: name}

    async def _missing_image(self) -> Image | None:
        needed = [self._runner_image, self._dind_image] if self._host.dind else [self._runner_image]
        for image in needed:
            if image.wanted and not await image.check():
                return image
        return None

    async def _launch(self, host: DockerHost, name: str, config: configs.Config) -> None:
        called = object_name(self._context, name)
        async with self._engine.asking(SLOW) as docker:
            async with self._choosing_gpu if host.gpus else contextlib.nullcontext():
                await self._give_gpu(config)
                runner = await docker.containers.create(config, name=called)
            containers = [runner]
            if host.dind:
                dind = configs.dind_config(host, runner.id, self._labels(name))
                containers.append(await docker.containers.create(dind, name=f"{called}-dind"))
            await _unpack(docker, runner.id, configs.guard_archive(guard_scripts(self._context)))
            for container in containers:
                await container.start()

    async def _give_gpu(self, config: configs.Config) -> None:
        if self._host.gpus:
            free = await self._free_gpus()
            if not free:
                raise BackendError(self._no_gpu)
            configs.give_gpu(config, free[0], (await self._engine.facts()).is_podman)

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
