"""Makes and starts one runner's containers, with the GPUs and caches that are free."""

import asyncio
import contextlib
from dataclasses import replace

from aiodocker.containers import DockerContainer

from app.backends.base import BackendContext
from app.backends.caches import RECEIPT_VARIABLE
from app.backends.container.docker import configs
from app.backends.container.docker.archives import launch_archive, unpack
from app.backends.container.docker.caches import CacheVolumes
from app.backends.container.docker.containers import Container, Containers
from app.backends.container.docker.downloads import CacheAccess
from app.backends.container.docker.engine import SLOW, Engine
from app.backends.container.launch import (
    HOOK,
    HOST_LABEL,
    INSTALL_LABEL,
    RUNNER_LABEL,
    ca_files,
    dind_environment,
    environment,
    launch_files,
    object_name,
)
from app.backends.downloads import ARCHIVES_VARIABLE, TICKET_VARIABLE
from app.model.instance import LaunchSpec
from app.scaler.hosts.backend import BackendError
from app.settings.hosts.docker import DIND_DATA, DockerHost


class ContainerLauncher:
    def __init__(self, context: BackendContext, engine: Engine, containers: Containers) -> None:
        self._context = context
        self._engine = engine
        self._containers = containers
        # A GPU is taken from the moment that a container bears its label.
        self._claiming = asyncio.Lock()
        self.caches = CacheVolumes(context, engine, containers)

    async def launch(
        self, host: DockerHost, spec: LaunchSpec, image: str, downloads: CacheAccess | None = None
    ) -> None:
        spec = await self._within_the_engine(spec)
        files = launch_files(self._context, spec)
        image_env = await self._environment_of(image)
        env = environment(self._context, spec, image_env.get(HOOK, ""), configs.REFUSAL)
        if downloads:
            env[TICKET_VARIABLE] = ticket_path = configs.ticket_path(host)
            files[ticket_path] = downloads.ticket
            if ARCHIVES_VARIABLE not in image_env | env:
                env[ARCHIVES_VARIABLE] = f"{configs.DOWNLOADS_DIR}/actions"
        labels, key = self._labels(spec.name), spec.cache_key or ""
        receipt = self.caches.store.new_receipt()
        paths = host.caches if key and host.cache_budget else ()
        if paths:
            labels[configs.CACHE_LABEL], env[RECEIPT_VARIABLE] = key, configs.RECEIPT
        config = configs.runner_config(host, spec.build, image, env)
        configs.give_size(config, host, spec.size, facts := await self._engine.facts())
        if downloads:
            configs.give_downloads(config, downloads.volume, downloads.public)
        created: list[DockerContainer] = []
        try:
            async with (
                self.caches.new_volumes(spec.name, key, paths, receipt) as volumes,
                self._claiming if host.gpus else contextlib.nullcontext(),
            ):
                await self._claim_gpus(host, spec, config)
                own = {path: name for path, name in volumes.items() if path != DIND_DATA}
                created.append(await self._create(config, spec.name, labels, own))
                if host.dind:
                    dind_env = dind_environment(self._context, spec)
                    dind = configs.dind_config(host, spec.build, created[0].id, dind_env)
                    configs.give_size(dind, host, spec.size, facts)
                    images = {path: name for path, name in volumes.items() if path == DIND_DATA}
                    created.append(await self._create(dind, spec.name, labels, images))
            await self._fill_caches(host, spec, image, volumes)
            await unpack(self._engine, created[0].id, launch_archive(files, own, receipt))
            if host.dind and (ca := ca_files(self._context)):
                await unpack(self._engine, created[1].id, launch_archive(ca))
            async with self._engine.asking(SLOW) as docker:
                for container in created:
                    await docker.containers.container(container.id).start()
        except BackendError:
            if created:  # If we created nothing, the name may belong to another runner.
                with contextlib.suppress(BackendError):
                    await self._containers.remove(spec.name)
                    await self.caches.sweep(spec.name)
            raise

    async def _within_the_engine(self, spec: LaunchSpec) -> LaunchSpec:
        """Lower the CPU limit to the engine's cores, since Docker refuses a higher limit."""
        cpus, cores = spec.build.cpus, (await self._engine.facts()).cores
        return replace(spec, build=replace(spec.build, cpus=cpus and min(cpus, cores)))

    async def _claim_gpus(self, host: DockerHost, spec: LaunchSpec, config: configs.Config) -> None:
        count = min(1, len(host.gpus)) if spec.build.gpus is None else spec.build.gpus
        if count:
            free = free_gpus(host, await self._containers.on_engine())
            if len(free) < count:
                raise BackendError(too_few_gpus(host, count, len(free)))
            configs.give_gpus(config, free[:count], (await self._engine.facts()).is_podman)

    async def _fill_caches(
        self, host: DockerHost, spec: LaunchSpec, image: str, volumes: dict[str, str]
    ) -> None:
        """Copy the kept caches into a runner's volumes.

        If that fails, drop them for the next launch.
        """
        async with contextlib.AsyncExitStack() as stack:
            copies = {}
            for path, target in volumes.items():
                reading = self.caches.store.reading(spec.cache_key or "", path, "")
                if cache := await stack.enter_async_context(reading):
                    copies[cache.name] = target
            if not copies:
                return
            config = configs.copier_config(host, image, copies)
            copier = await self._create(config, spec.name, self._labels(spec.name), {})
            async with self._engine.asking(host.start_timeout):
                await copier.start()
                code = (await copier.wait())["StatusCode"]
                await copier.delete(force=True, v=True)
            if code:
                await self.caches.store.drop(copies)
                raise BackendError(f"the caches could not be copied (`cp` exited with {code})")

    async def _create(
        self, config: configs.Config, name: str, labels: dict[str, str], volumes: dict[str, str]
    ) -> DockerContainer:
        sidecar = config["Labels"].get(configs.SIDECAR_LABEL)
        suffix = f"-{sidecar}" if sidecar else ""
        config["Labels"] |= labels
        config["HostConfig"]["Binds"] += [f"{volume}:{path}" for path, volume in volumes.items()]
        async with self._engine.asking(SLOW) as docker:
            called = object_name(self._context, name) + suffix
            return await docker.containers.create(config, name=called)

    async def _environment_of(self, image: str) -> dict[str, str]:
        async with self._engine.asking() as docker:
            assignments = (await docker.images.inspect(image))["Config"].get("Env") or []
            return dict(each.partition("=")[::2] for each in assignments)

    def _labels(self, name: str) -> dict[str, str]:
        context = self._context
        return {INSTALL_LABEL: context.install_id, HOST_LABEL: context.host, RUNNER_LABEL: name}


def free_gpus(host: DockerHost, containers: list[Container]) -> list[str]:
    taken = {gpu for each in containers if not each.ended for gpu in each.gpus}
    return [gpu for gpu in host.gpus if gpu not in taken]


def too_few_gpus(host: DockerHost, wanted: int, free: int) -> str:
    if host.gpus and not free:
        return f"every GPU is taken ({', '.join(host.gpus)})"
    return f"the runner needs {wanted} of this host's {len(host.gpus)} `gpus`, and {free} are free"
