"""Mirrors this host's Pods, and recovers from disconnects and expired resource versions."""

import asyncio
from collections.abc import Callable

from kubernetes_asyncio.watch import Watch

from app.backends.container.kubernetes.cluster import QUICK, SLOW, Cluster
from app.backends.container.kubernetes.status import Pod, read_pod
from app.scaler.hosts.backend import BackendError

# A watch lasts this many seconds, so a connection that dies silently is noticed within that time.
WATCH_FOR = 60
RETRY_AFTER = 3.0
PAUSE = 0.5  # The pause between watches prevents a busy loop if a proxy ends each watch at once.


class PodWatch:
    def __init__(self, cluster: Cluster, selector: str, changed: Callable[[], None]) -> None:
        self._cluster = cluster
        self._selector = selector
        self._changed = changed
        self._pods: dict[str, Pod] = {}
        self._synced = False
        self._problem: str | None = None
        self._news = asyncio.Event()

    async def run(self) -> None:
        while True:
            try:
                with self._cluster.understood():
                    version = await self._list()
                while True:
                    version = await self._watch(version)
            except BackendError as error:
                # Only a second failure in a row counts, since connections are often cut
                # and resource versions expire.
                self._problem = None if self._synced else str(error)
            self._synced = False
            self._tell()
            await asyncio.sleep(RETRY_AFTER if self._problem else PAUSE)

    async def pods(self) -> dict[str, Pod]:
        """Return the Pods by name. Raise if the mirror may be stale."""
        await self._until(lambda: self._synced or self._problem is not None, QUICK)
        if not self._synced:
            raise BackendError(self._problem)
        return self._pods

    async def seen(self, name: str) -> None:
        await self._until(lambda: name in self._pods, SLOW)

    async def _until(self, reached: Callable[[], bool], seconds: float) -> None:
        try:
            async with asyncio.timeout(seconds):
                while not reached():
                    await self._news.wait()
        except TimeoutError:
            raise BackendError("the cluster did not list its Pods in time") from None

    async def _list(self) -> str:
        namespace = self._cluster.namespace
        listing = await self._cluster.call(
            lambda api: api.list_namespaced_pod(namespace, label_selector=self._selector)
        )
        self._pods = {pod.name: pod for pod in map(read_pod, listing.items)}
        self._synced, self._problem = True, None
        self._tell()
        return str(listing.metadata.resource_version)

    async def _watch(self, version: str) -> str:
        """Apply the changes since a resource version, and return the version to go on from."""
        async with self._cluster.api(WATCH_FOR + QUICK) as api, Watch() as watch:
            async for event in watch.stream(
                api.list_namespaced_pod,
                self._cluster.namespace,
                label_selector=self._selector,
                resource_version=version,
                allow_watch_bookmarks=True,
                timeout_seconds=WATCH_FOR,
            ):
                if event["type"] != "BOOKMARK":
                    self._apply(event["type"], read_pod(event["object"]))
        await asyncio.sleep(PAUSE)
        return str(watch.resource_version)

    def _apply(self, kind: str, pod: Pod) -> None:
        if kind == "DELETED":
            self._pods.pop(pod.name, None)
        elif self._pods.get(pod.name) == pod:
            return
        else:
            self._pods[pod.name] = pod
        self._tell()

    def _tell(self) -> None:
        self._news.set()
        self._news.clear()
        self._changed()
