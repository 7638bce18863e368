"""Finds our containers by their labels, tells what became of them, and removes them."""

import asyncio
import contextlib
import functools
import re
from collections.abc import AsyncGenerator
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any
from weakref import WeakValueDictionary

from aiodocker import Docker, DockerError
from aiodocker.containers import DockerContainer

from app.backends.base import BackendContext
from app.backends.caches import finished_a_job
from app.backends.container.docker.archives import read_files
from app.backends.container.docker.configs import CACHE_LABEL, GPU_LABEL, REFUSAL, SIDECAR_LABEL
from app.backends.container.docker.engine import QUICK, SLOW, Engine, unless_missing
from app.backends.container.docker.jobs import ContainerJobs
from app.backends.container.docker.machine import EngineMachine
from app.backends.container.docker.stats import ContainerStats
from app.backends.container.launch import (
    CUT_SHORT,
    HOST_LABEL,
    INSTALL_LABEL,
    RUNNER_LABEL,
    RUNNER_ROOT,
    STOP_GRACE,
)
from app.backends.container.tail import LAST_LINES, Tail, Tails
from app.backends.machine.oom import memory_size
from app.backends.output import diagnostics, refusal
from app.model.instance import Activity, Ending, Instance, Phase, RunnerLogs
from app.scaler.hosts.backend import BackendError

_LOST = 255  # Docker gives this exit code to a container that was gone when Docker restarted.
_HALF_REMOVED = re.compile(r'from store "?([0-9a-f]{64})"?: container not known')


@dataclass(frozen=True, slots=True)
class Container:
    id: str
    host: str
    runner: str
    is_sidecar: bool
    gpus: tuple[str, ...]
    cache_key: str | None
    state: str

    @property
    def unstarted(self) -> bool:
        return self.state in ("created", "configured", "initialized")

    @property
    def ended(self) -> bool:
        return self.state in ("exited", "stopped", "dead", "removing")


class Containers:
    def __init__(self, context: BackendContext, engine: Engine, machine: EngineMachine) -> None:
        self._context = context
        self._engine = engine
        self._machine = machine
        self._tails = Tails(context)
        self._stats: dict[str, ContainerStats] = {}
        self.jobs = ContainerJobs(context, engine)
        self._exits: dict[str, Instance] = {}
        self._waits: dict[str, asyncio.Task[None]] = {}
        self._removing: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def on_engine(self, runner: str | None = None) -> list[Container]:
        """List this installation's containers on all its hosts, which may share an engine."""
        labels = [f"{INSTALL_LABEL}={self._context.install_id}"]
        labels += [f"{RUNNER_LABEL}={runner}"] if runner else []
        async with self._engine.asking() as docker:
            return [
                Container(
                    id=each.id,
                    host=each["Labels"].get(HOST_LABEL, ""),
                    runner=each["Labels"].get(RUNNER_LABEL, ""),
                    is_sidecar=SIDECAR_LABEL in each["Labels"],
                    gpus=tuple(each["Labels"].get(GPU_LABEL, "").split()),
                    cache_key=each["Labels"].get(CACHE_LABEL),
                    state=each["State"],
                )
                for each in await _list(docker, labels)
            ]

    async def on_host(self, runner: str | None = None) -> list[Container]:
        return [each for each in await self.on_engine(runner) if each.host == self._context.host]

    async def instances(self, launched: set[str]) -> list[Instance]:
        """List the host's runners. `launched` names those that this process has begun to start."""
        containers = await self.on_host()
        self._keep({each.id for each in containers})
        sidecars = {each.runner: each for each in containers if each.is_sidecar}
        runners = sidecars | {each.runner: each for each in containers if not each.is_sidecar}
        return await asyncio.gather(
            *(
                self._instance(container, sidecars.get(name), name in launched)
                for name, container in runners.items()
            )
        )

    async def logs(self, runner: str) -> RunnerLogs:
        containers = {each.is_sidecar: each for each in await self.on_host(runner)}
        if False not in containers:
            return RunnerLogs()
        container = containers[False]
        instance = await self._instance(container, containers.get(True), launched=True)
        output = instance.output or await self._tail(container).output()
        files = await read_files(self._engine, container.id, f"{RUNNER_ROOT}/_diag", "_diag/*.log")
        return RunnerLogs(instance.exit_code, output, diagnostics(files))

    async def remove(self, runner: str) -> None:
        # Removals take turns, because an engine refuses to remove what it is already removing.
        async with self._removing.setdefault(runner, asyncio.Lock()):
            # A sidecar goes first, since it uses the runner's network and volumes.
            for each in sorted(await self.on_host(runner), key=lambda c: not c.is_sidecar):
                if not each.is_sidecar:
                    await self.wind_down(each)
                async with self._engine.asking(SLOW) as docker:
                    with unless_missing():
                        await docker.containers.container(each.id).delete(force=True, v=True)

    async def finished_a_job(self, container: Container) -> bool:
        return container.ended and finished_a_job(await self._ended(container, None))

    async def wind_down(self, container: Container) -> None:
        if container.state == "running":
            async with self._engine.asking(SLOW) as docker:
                with unless_missing():
                    await docker.containers.container(container.id).stop(t=STOP_GRACE)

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
            return await self._ended(container, sidecar)
        if container.id not in self._waits:
            wait = self._context.spawn(self._tell_of_exit(container), f"wait for {name}")
            self._waits[container.id] = wait
        instance = await self._tail(container).running(name)
        # The runner is waiting for its Docker daemon.
        if sidecar and instance.phase is Phase.STARTING:
            if sidecar.ended:
                epitaph = "The runner's own Docker daemon exited."
                return await self._tail(sidecar).ended(name, None, epitaph)
            if sidecar.unstarted and not launched:
                return Instance(name, Phase.EXITED, output=CUT_SHORT)
        if container.id not in self._stats:
            self._stats[container.id] = ContainerStats(self._context, self._engine)
        measured = [each.id for each in (container, sidecar) if each]
        stats = self._stats[container.id]
        activity = stats.poll(measured, instance.phase)
        if instance.phase is Phase.WORKING:
            await self.jobs.follow(name, measured, stats)
        job = self.jobs.by_container.get(container.id)
        return replace(instance, activity=job.added_to(activity) if job and activity else activity)

    async def _ended(self, container: Container, sidecar: Container | None) -> Instance:
        self.jobs.stop_watching(container.id)
        if container.id not in self._exits:
            try:
                self._exits[container.id] = await self._examine(container, sidecar)
            except BackendError:  # The container may be half removed.
                return await self._tail(container).ended(container.runner, None)
        return self._exits[container.id]

    async def _examine(self, container: Container, sidecar: Container | None) -> Instance:
        async with self._engine.asking() as docker:
            state = (await docker.containers.get(container.id))["State"]
            dind_state = (await docker.containers.get(sidecar.id))["State"] if sidecar else {}
            code, epitaph = int(state["ExitCode"]), state.get("Error") or ""
            ending = _ending(state, await self._machine.booted_at())
        instance = await self._tail(container).ended(container.runner, code, epitaph)
        if instance.took_job:
            stats = self._stats.get(container.id)
            recorded = await read_files(self._engine, container.id, REFUSAL)
            was_killed = any(each.get("OOMKilled") for each in (state, dind_state))
            activity = replace(
                (stats and stats.activity) or Activity(),
                out_of_memory=was_killed,
                refusal=refusal("".join(recorded.values())),
            )
            if job := self.jobs.by_container.get(container.id):
                if was_killed:
                    job.lost_a_process(memory_size(self._context, container.runner))
                activity = job.added_to(activity)
            instance = replace(instance, activity=activity)
        return replace(instance, ending=ending or instance.ending)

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
        # If the wait fails, the next listing shows the exit.
        with contextlib.suppress(BackendError):
            async with self._engine.asking(None) as docker:
                await docker.containers.container(container.id).wait()
            self._context.changed()

    def _keep(self, ids: set[str]) -> None:
        self._tails.keep(ids)
        self.jobs.keep(ids)
        for gone in self._waits.keys() - ids:
            self._waits.pop(gone).cancel()
        self._stats = {each: stats for each, stats in self._stats.items() if each in ids}
        self._exits = {each: instance for each, instance in self._exits.items() if each in ids}


def _ending(state: dict[str, Any], booted_at: float | None) -> Ending | None:
    if state["ExitCode"] == 0:
        return None
    if state.get("OOMKilled"):
        return Ending.OUT_OF_MEMORY
    started_at = datetime.fromisoformat(state["StartedAt"]).timestamp()
    rebooted = booted_at is not None and started_at < booted_at
    return Ending.REBOOT if rebooted or state["ExitCode"] == _LOST else None


async def _list(docker: Docker, labels: list[str]) -> list[DockerContainer]:
    """List the containers that have these labels.

    If Podman died while removing a container, every listing that matches the container fails. Such
    a container is deleted first.
    """
    while True:
        try:
            return await docker.containers.list(all=True, filters={"label": labels})
        except DockerError as error:
            remnant = _HALF_REMOVED.search(error.message)
            if remnant is None:
                raise
            with unless_missing():
                await docker.containers.container(remnant[1]).delete(force=True, v=True)
