"""Finds our containers by their labels, tells what became of them, and removes them."""

import asyncio
import contextlib
import functools
import re
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from weakref import WeakValueDictionary

from aiodocker import Docker, DockerError
from aiodocker.containers import DockerContainer

from app.backends.base import BackendContext
from app.backends.container.docker.configs import GPU_LABEL, SIDECAR_LABEL
from app.backends.container.docker.engine import QUICK, SLOW, Engine, unless_missing
from app.backends.container.launch import (
    CUT_SHORT,
    HOST_LABEL,
    INSTALL_LABEL,
    RUNNER_LABEL,
    STOP_GRACE,
)
from app.backends.container.tail import LAST_LINES, Tail, Tails
from app.model.instance import Instance, Phase
from app.scaler.hosts.backend import BackendError

_HALF_REMOVED = re.compile(r'from store "?([0-9a-f]{64})"?: container not known')


@dataclass(frozen=True, slots=True)
class Container:
    id: str
    host: str
    runner: str
    is_sidecar: bool
    gpu: str | None
    state: str

    @property
    def unstarted(self) -> bool:
        return self.state in ("created", "configured", "initialized")

    @property
    def ended(self) -> bool:
        return self.state in ("exited", "stopped", "dead", "removing")


class Containers:
    def __init__(self, context: BackendContext, engine: Engine) -> None:
        self._context = context
        self._engine = engine
        self._tails = Tails(context)
        self._waits: dict[str, asyncio.Task[None]] = {}
        self._removing: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def on_engine(self, runner: str | None = None) -> list[Container]:
        """Those of every host of this installation, since two hosts may share an engine."""
        labels = [f"{INSTALL_LABEL}={self._context.install_id}"]
        labels += [f"{RUNNER_LABEL}={runner}"] if runner else []
        async with self._engine.asking() as docker:
            return [
                Container(
                    id=each.id,
                    host=each["Labels"].get(HOST_LABEL, ""),
                    runner=each["Labels"].get(RUNNER_LABEL, ""),
                    is_sidecar=SIDECAR_LABEL in each["Labels"],
                    gpu=each["Labels"].get(GPU_LABEL),
                    state=each["State"],
                )
                for each in await _list(docker, labels)
            ]

    async def _on_host(self, runner: str | None = None) -> list[Container]:
        return [each for each in await self.on_engine(runner) if each.host == self._context.host]

    async def instances(self, launched: set[str]) -> list[Instance]:
        """`launched` names the runners that this process is starting, or has started."""
        containers = await self._on_host()
        self._keep({each.id for each in containers})
        sidecars = {each.runner: each for each in containers if each.is_sidecar}
        runners = sidecars | {each.runner: each for each in containers if not each.is_sidecar}
        return await asyncio.gather(
            *(
                self._instance(container, sidecars.get(name), name in launched)
                for name, container in runners.items()
            )
        )

    async def remove(self, runner: str) -> None:
        # In turns, because an engine refuses to remove what it is already removing.
        async with self._removing.setdefault(runner, asyncio.Lock()):
            # A sidecar goes first, since it uses the runner's network and volumes.
            for each in sorted(await self._on_host(runner), key=lambda c: not c.is_sidecar):
                async with self._engine.asking(SLOW) as docker:
                    container = docker.containers.container(each.id)
                    with unless_missing():
                        if each.state == "running" and not each.is_sidecar:
                            await container.stop(t=STOP_GRACE)
                        await container.delete(force=True, v=True)

    def close(self) -> None:
        self._keep(set())

    async def _instance(
        self, container: Container, sidecar: Container | None, launched: bool
    ) -> Instance:
        name = container.runner
        if container.unstarted and launched:
            return Instance(name, Phase.STARTING)
        if container.unstarted or container.is_sidecar:
            return Instance(name, Phase.EXITED, output=CUT_SHORT)
        if container.ended:
            return await self._ended(container)
        if container.id not in self._waits:
            wait = self._context.spawn(self._tell_of_exit(container), f"wait for {name}")
            self._waits[container.id] = wait
        instance = await self._tail(container).running(name)
        if sidecar and instance.phase is Phase.STARTING:  # it waits for its Docker daemon
            if sidecar.ended:
                return await self._ended(sidecar, "The runner's own Docker daemon exited.")
            if sidecar.unstarted and not launched:
                return Instance(name, Phase.EXITED, output=CUT_SHORT)
        return instance

    async def _ended(self, container: Container, epitaph: str = "") -> Instance:
        exit_code = None
        with contextlib.suppress(BackendError):  # it may be half removed
            async with self._engine.asking() as docker:
                state = (await docker.containers.get(container.id))["State"]
                exit_code = None if container.is_sidecar else int(state["ExitCode"])
                epitaph = "It ran out of memory." if state.get("OOMKilled") else epitaph
        return await self._tail(container).ended(container.runner, exit_code, epitaph)

    def _tail(self, container: Container) -> Tail:
        return self._tails.of(container.id, functools.partial(self._read_log, container.id))

    async def _read_log(self, container_id: str, follow: bool) -> AsyncGenerator[str]:
        async with self._engine.asking(None if follow else QUICK) as docker:
            container = docker.containers.container(container_id)
            if follow:
                async for piece in container.log(stdout=True, stderr=True, follow=True):
                    yield piece
            else:
                yield "".join(await container.log(stdout=True, stderr=True, tail=LAST_LINES))

    async def _tell_of_exit(self, container: Container) -> None:
        with contextlib.suppress(BackendError):  # then the next listing shows it
            async with self._engine.asking(None) as docker:
                await docker.containers.container(container.id).wait()
            self._context.changed()

    def _keep(self, ids: set[str]) -> None:
        self._tails.keep(ids)
        for gone in self._waits.keys() - ids:
            self._waits.pop(gone).cancel()


async def _list(docker: Docker, labels: list[str]) -> list[DockerContainer]:
    """One container that Podman died in removing fails every listing that its labels match."""
    while True:
        try:
            return await docker.containers.list(all=True, filters={"label": labels})
        except DockerError as error:
            remnant = _HALF_REMOVED.search(error.message)
            if remnant is None:
                raise
            with unless_missing():
                await docker.containers.container(remnant[1]).delete(force=True, v=True)
