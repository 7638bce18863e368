"""Keeps a container's `caches` as volumes. `app.backends.caches` has the rule for what is kept.

Each runner gets new volumes, which are filled from the kept volumes before it starts. After a job
of the default branch, the runner's volumes replace the kept volumes. After any other job they are
deleted.
"""

import asyncio
import contextlib
import json
import logging
import math
import time
from collections.abc import AsyncIterator, Iterable
from dataclasses import replace

from app.backends.base import BackendContext
from app.backends.caches import CacheStore
from app.backends.container.docker.archives import read_files
from app.backends.container.docker.configs import CACHE_LABEL, RECEIPT
from app.backends.container.docker.containers import Containers
from app.backends.container.docker.engine import SLOW, Engine
from app.backends.container.launch import HOST_LABEL, INSTALL_LABEL, RUNNER_LABEL, object_name
from app.model.cache import KeptCache
from app.scaler.hosts.backend import BackendError

log = logging.getLogger(__name__)

# Measurements are at least this many seconds apart, because the engine walks every volume.
PAUSE = 60.0
LONGEST_PAUSE = 86400.0
MEASURE_TIMEOUT = 900.0

_PATH_LABEL = "stablehand.path"
_RECEIPT_LABEL = "stablehand.receipt"


class CacheVolumes:
    def __init__(self, context: BackendContext, engine: Engine, containers: Containers) -> None:
        index = context.config.state_dir / "caches" / f"{context.host}-{context.install_id}.json"
        self.store = CacheStore(index, self._delete)
        self._index = index
        self._context = context
        self._engine = engine
        self._containers = containers
        self._labels = {INSTALL_LABEL: context.install_id, HOST_LABEL: context.host}
        self._unclaimed: set[str] = set()  # No container has these volumes yet.
        self._sizes_are_known = True
        self._trimmed_for: int | None = None  # The caches are known to be within this budget.
        self._trimmed_at = -math.inf
        self._trimming: asyncio.Task[None] | None = None

    @contextlib.asynccontextmanager
    async def new_volumes(
        self, runner: str, key: str, paths: Iterable[str], receipt: str
    ) -> AsyncIterator[dict[str, str]]:
        """Create a runner's volumes, and yield their names by path.

        A container must use the volumes by the end of the block, or a sweep may delete them.
        """
        volumes = {path: object_name(self._context, f"cache {runner} {path}") for path in paths}
        labels = {**self._labels, RUNNER_LABEL: runner, CACHE_LABEL: key, _RECEIPT_LABEL: receipt}
        self._unclaimed.update(volumes.values())
        try:
            for path, name in volumes.items():
                volume = {"Name": name, "Labels": {**labels, _PATH_LABEL: path}}
                async with self._engine.request("POST", "volumes/create", SLOW, json=volume):
                    pass
            yield volumes
        finally:
            self._unclaimed.difference_update(volumes.values())

    async def keep_those_of(self, runner: str) -> None:
        """Keep a runner's volumes as caches, if it finished its job and its receipt is intact."""
        containers = await self._containers.on_host(runner)
        main = next((each for each in containers if each.cache_key and not each.is_sidecar), None)
        if not main or not await self._containers.finished_a_job(main):
            return
        receipt = "".join((await read_files(self._engine, main.id, RECEIPT)).values())
        for name, labels in (await self._listed(runner)).items():
            if labels[_RECEIPT_LABEL] == receipt:
                for sidecar in containers:  # A Docker daemon must finish writing first.
                    await self._containers.wind_down(sidecar)
                key, path = labels[CACHE_LABEL], labels[_PATH_LABEL]
                await self.store.keep(KeptCache(name, key, path, "", 0, time.time()), receipt)
                self._sizes_are_known, self._trimmed_for = False, None

    async def sweep(self, runner: str | None = None) -> None:
        """Delete the volumes that are not kept. The engine refuses to delete a volume in use."""
        for name in await self._listed(runner):
            if not self.store.needs(name) and name not in self._unclaimed:
                await self._delete(name)

    async def purge(self) -> None:
        await self.store.clear([cache.name for cache in self.store.caches])
        await self.sweep()
        if left := await self._listed(None):
            raise BackendError(f"the engine will not delete the volume {next(iter(left))}")
        self._index.unlink(missing_ok=True)

    async def hosts_on_engine(self) -> set[str]:
        """Return the hosts of this installation that have volumes."""
        volumes = await self._labelled({INSTALL_LABEL: self._context.install_id})
        return {labels.get(HOST_LABEL, "") for labels in volumes.values()}

    async def measured(self) -> list[KeptCache]:
        if not self._sizes_are_known:
            await self._measure()
        return self.store.caches

    def keep_within(self, budget: int, disk_shortfall: int) -> None:
        due = disk_shortfall or self._trimmed_for != budget
        pause = PAUSE if due else LONGEST_PAUSE
        is_free = self._trimming is None or self._trimming.done()
        if is_free and time.monotonic() >= self._trimmed_at + pause:
            self._trimmed_for = budget
            self._trimming = self._context.spawn(self._trim(budget, disk_shortfall), "trim caches")

    async def _trim(self, budget: int, disk_shortfall: int) -> None:
        try:
            await self.sweep()
            await self._measure()
            await self.store.evict(budget, disk_shortfall)
        except BackendError as error:
            log.info("Cannot trim the caches of host %s: %s", self._context.host, error)
            self._trimmed_for = None
        self._trimmed_at = time.monotonic()

    async def _measure(self) -> None:
        if not (names := {cache.name for cache in self.store.caches}):
            return
        query = {"type": "volume"}
        async with self._engine.request("GET", "system/df", MEASURE_TIMEOUT, params=query) as reply:
            volumes = (await reply.json()).get("Volumes") or []  # Docker 29 omits an empty list.
            sizes = {each["Name"]: max(0, each["UsageData"]["Size"]) for each in volumes}
        await self.store.drop(names - sizes.keys())  # Somebody has pruned these volumes.
        for cache in self.store.caches:
            self.store.update(replace(cache, size=sizes.get(cache.name, cache.size)))
        self._sizes_are_known = all(cache.name in sizes for cache in self.store.caches)

    async def _listed(self, runner: str | None) -> dict[str, dict[str, str]]:
        """Return the labels of this host's volumes, or of one runner's, by the volume's name."""
        volumes = await self._labelled(self._labels | ({RUNNER_LABEL: runner} if runner else {}))
        return {name: labels for name, labels in volumes.items() if CACHE_LABEL in labels}

    async def _labelled(self, wanted: dict[str, str]) -> dict[str, dict[str, str]]:
        query = {"filters": json.dumps({"label": [f"{k}={v}" for k, v in wanted.items()]})}
        async with self._engine.request("GET", "volumes", params=query) as reply:
            listed = (await reply.json())["Volumes"] or []
            # Podman lists the volumes that have any one of the labels.
            return {v["Name"]: v["Labels"] for v in listed if wanted.items() <= v["Labels"].items()}

    async def _delete(self, name: str) -> None:
        with contextlib.suppress(BackendError):  # The next sweep tries again.
            async with self._engine.request("DELETE", f"volumes/{name}", SLOW):
                pass
