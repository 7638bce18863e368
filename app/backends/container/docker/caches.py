"""The volumes that are kept between jobs, one for each cache key and path, within a budget."""

import asyncio
import json
import logging
import math
import time
from collections.abc import Iterable

from app.backends.base import BackendContext
from app.backends.container.docker.configs import CACHE_LABEL
from app.backends.container.docker.engine import SLOW, Engine
from app.backends.container.launch import HOST_LABEL, INSTALL_LABEL, object_name
from app.backends.eviction import KeptCache, evictions
from app.scaler.hosts.backend import BackendError

log = logging.getLogger(__name__)

PAUSE = 60.0  # seconds between measurements, for which the engine walks every volume
LONGEST_PAUSE = 86400.0
MEASURE_TIMEOUT = 900.0


class CacheVolumes:
    def __init__(self, context: BackendContext, engine: Engine, claiming: asyncio.Lock) -> None:
        """`claiming` is held from `volumes_for` until a container has the volumes."""
        self._context = context
        self._engine = engine
        self._claiming = claiming
        self._labels = {INSTALL_LABEL: context.install_id, HOST_LABEL: context.host}
        self._keys: dict[str, str] = {}  # by volume
        # An engine does not record use, so what we find counts as used when we started.
        self._used_at: dict[str, float] = {}
        self._started_at = time.time()
        self._measured_for: int | None = None  # the budget; None once a job may have written
        self._measured_at = -math.inf
        self._trimming: asyncio.Task[None] | None = None

    @property
    def keys(self) -> frozenset[str]:
        return frozenset(self._keys.values())

    async def volumes_for(self, key: str, paths: Iterable[str]) -> dict[str, str]:
        """Their names, by path."""
        volumes = {path: object_name(self._context, f"cache {key} {path}") for path in paths}
        labels = {**self._labels, CACHE_LABEL: key}
        for name in volumes.values():
            volume = {"Name": name, "Labels": labels}
            async with self._engine.request("POST", "volumes/create", SLOW, json=volume):
                self._keys[name], self._used_at[name] = key, time.time()
        return volumes

    def note_use(self) -> None:
        self._measured_for = None

    def keep_within(self, budget: int, disk_shortfall: int) -> None:
        due = disk_shortfall or self._measured_for != budget
        pause = PAUSE if due else LONGEST_PAUSE
        is_free = self._trimming is None or self._trimming.done()
        if is_free and time.monotonic() >= self._measured_at + pause:
            self._measured_for = budget
            self._trimming = self._context.spawn(self._trim(budget, disk_shortfall), "trim caches")

    async def _trim(self, budget: int, disk_shortfall: int) -> None:
        try:
            for name in evictions(await self._measure(), budget, disk_shortfall, time.time()):
                # The engine refuses if a job has taken it since.
                async with self._claiming, self._engine.request("DELETE", f"volumes/{name}", SLOW):
                    self._keys.pop(name, None)
                    self._used_at.pop(name, None)
        except BackendError as error:
            log.info("Cannot trim the caches of host %s: %s", self._context.host, error)
            self._measured_for = None
        self._measured_at = time.monotonic()

    async def _measure(self) -> list[KeptCache]:
        labels = [f"{name}={value}" for name, value in self._labels.items()]
        query = {"filters": json.dumps({"label": labels})}
        async with self._engine.request("GET", "volumes", params=query) as reply:
            listed = (await reply.json())["Volumes"] or []
            # Podman lists those that have any of the labels.
            ours = [each for each in listed if self._labels.items() <= each["Labels"].items()]
            ours.sort(key=lambda volume: volume["CreatedAt"])
            self._keys = {each["Name"]: each["Labels"][CACHE_LABEL] for each in ours}
        if not ours:
            return []
        query = {"type": "volume"}
        async with self._engine.request("GET", "system/df", MEASURE_TIMEOUT, params=query) as reply:
            usage = {each["Name"]: each["UsageData"] for each in (await reply.json())["Volumes"]}
            return [
                KeptCache(
                    name,
                    max(0, usage[name]["Size"]),
                    self._used_at.get(name, self._started_at),
                    in_use=usage[name]["RefCount"] > 0,
                )
                for name in self._keys
                if name in usage
            ]
