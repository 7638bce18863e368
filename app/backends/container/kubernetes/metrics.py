"""Measures all of a host's Pods with one request to the metrics API, if the cluster has it."""

import asyncio
import math
import re
import time
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

from kubernetes_asyncio.client import CustomObjectsApi

from app.backends.base import BackendContext
from app.backends.container.kubernetes.cluster import Cluster, CoreApi
from app.backends.container.kubernetes.manifests import Json
from app.backends.container.launch import LISTENER_CPU, WORKER_CPU
from app.model.instance import Activity
from app.scaler.hosts.backend import BackendError

INTERVAL = 10.0  # By default, metrics-server has new figures every 15 seconds.
RETRY_AFTER = 300.0  # This interval applies if the API is missing or forbidden.

_SUFFIXES = {
    **{suffix: 1000.0**power for power, suffix in enumerate(("n", "u", "m", "", *"kMGTP"), -3)},
    **{f"{letter}i": 1024.0**power for power, letter in enumerate("KMGTP", 1)},
}


@dataclass(frozen=True, slots=True)
class PodUsage:
    """The API gives a rate, so CPU time is added up from one sample to the next."""

    at: float
    cpu_s: float
    memory_bytes: int
    peak_memory_bytes: int

    @property
    def activity(self) -> Activity:
        cpu_s = max(0.0, self.cpu_s - LISTENER_CPU - WORKER_CPU)
        return Activity(cpu_s, self.memory_bytes, self.peak_memory_bytes, measured_at=self.at)


def add_sample(before: PodUsage | None, sample: Json) -> PodUsage:
    at = datetime.fromisoformat(sample["timestamp"]).timestamp()
    cores = sum(_quantity(each["usage"]["cpu"]) for each in sample["containers"])
    memory = int(sum(_quantity(each["usage"]["memory"]) for each in sample["containers"]))
    before = before or PodUsage(at - _seconds(sample["window"]), 0.0, 0, 0)
    cpu_s = before.cpu_s + cores * max(0.0, at - before.at)
    return PodUsage(at, cpu_s, memory, max(memory, before.peak_memory_bytes))


def _quantity(text: str) -> float:
    number = text.rstrip("numkKMGTPi")
    return float(number) * _SUFFIXES[text.removeprefix(number)]


def _seconds(duration: str) -> float:
    parts = re.findall(r"([\d.]+)(ms|[hms])", duration)
    return sum(float(n) * {"h": 3600, "m": 60, "s": 1, "ms": 0.001}[unit] for n, unit in parts)


class PodMetrics:
    def __init__(self, context: BackendContext, cluster: Cluster, selector: str) -> None:
        self._context = context
        self._cluster = cluster
        self._selector = selector
        self._usage: dict[str, PodUsage] = {}  # The keys are Pod names.
        self._due_at = -math.inf
        self._reading: asyncio.Task[None] | None = None

    def activity_of(self, pod: str) -> Activity | None:
        return self._usage[pod].activity if pod in self._usage else None

    def poll(self, pods: Collection[str], working: Collection[str]) -> None:
        """Measure the `working` Pods in the background.

        The other `pods` keep their last figures.
        """
        self._usage = {name: usage for name, usage in self._usage.items() if name in pods}
        is_free = self._reading is None or self._reading.done()
        if working and is_free and time.monotonic() >= self._due_at:
            self._reading = self._context.spawn(self._read(working), "measure Pods")

    def close(self) -> None:
        if self._reading:
            self._reading.cancel()

    async def _list_samples(self, api: CoreApi) -> Json:
        listing: Json = await CustomObjectsApi(api.api_client).list_namespaced_custom_object(
            "metrics.k8s.io",
            "v1beta1",
            self._cluster.namespace,
            "pods",
            label_selector=self._selector,
        )
        return listing

    async def _read(self, working: Collection[str]) -> None:
        try:
            listing = await self._cluster.call(self._list_samples)
            with self._cluster.understood():
                for sample in listing["items"]:
                    if (name := sample["metadata"]["name"]) in working:
                        self._usage[name] = add_sample(self._usage.get(name), sample)
        except BackendError:
            self._due_at = time.monotonic() + RETRY_AFTER
        else:
            self._due_at = time.monotonic() + INTERVAL
