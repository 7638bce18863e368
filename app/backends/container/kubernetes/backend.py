"""Starts, lists and removes runners' Pods. A Secret is made after its Pod, and removed before."""

import asyncio
import contextlib
import functools
import math
import time
from collections.abc import AsyncGenerator
from http import HTTPStatus
from typing import cast

from app.backends.base import BackendContext, BaseBackend
from app.backends.container.kubernetes.cluster import QUICK, ApiError, Cluster, Json
from app.backends.container.kubernetes.manifests import TemplateError, pod_manifest, secret_manifest
from app.backends.container.kubernetes.status import CONTAINER, Pod
from app.backends.container.kubernetes.watch import PodWatch
from app.backends.container.launch import (
    CUT_SHORT,
    HOST_LABEL,
    INSTALL_LABEL,
    OFFICIAL_IMAGE,
    RUNNER_LABEL,
    environment,
    guard_scripts,
    object_name,
)
from app.backends.container.tail import LAST_LINES, Tails
from app.model.host import HostReport, Platform
from app.model.instance import Instance, LaunchSpec, Phase, Release
from app.scaler.hosts.backend import BackendError
from app.settings.hosts import KubernetesHost

AT_ONCE = 8  # launches and removals; a burst then reuses connections, and no Secret is long late
TRY_AGAIN_AFTER = 3.0  # seconds between dry runs, while the cluster refuses Pods
LOG_TIMEOUT = 5.0  # short, since one unreachable node holds up the listing for this long

_TRIAL = LaunchSpec("stablehand-dry-run", {}, jit_config="none")


class KubernetesBackend(BaseBackend):
    def __init__(self, context: BackendContext) -> None:
        super().__init__(context)
        host = object_name(context, context.host)  # not every host name is a label's value
        self._labels = {INSTALL_LABEL: context.install_id, HOST_LABEL: host}
        selector = ",".join(f"{name}={value}" for name, value in self._labels.items())
        self._cluster = Cluster(self._host)
        self._watch = PodWatch(self._cluster, selector, context.changed)
        self._tails = Tails(context)
        self._writing = asyncio.Semaphore(AT_ONCE)
        self._version = "latest"
        self._refusal: str | None = None
        self._dry_run_at = -math.inf  # at first, and then only while Pods are refused
        self._has_secret: set[str] = set()  # Pod names; those being launched count
        self._deleted: set[str] = set()  # uids of Pods that are left to wind down
        self._watching = context.spawn(self._watch.run(), "watch Pods")

    async def aclose(self) -> None:
        self._tails.keep(())
        self._watching.cancel()
        await asyncio.wait([self._watching])
        await self._cluster.close()

    async def report(self) -> HostReport:
        async with self._cluster.open("GET", "/version", QUICK) as response:
            await response.read()
        if time.monotonic() >= self._dry_run_at:
            await self._dry_run()
        stuck = next((pod.problem for pod in await self._pods() if pod.problem), None)
        return HostReport(Platform(arch=self._host.arch), blocked=self._refusal or stuck)

    async def prepare(self, release: Release) -> None:
        self._version = release.version  # nodes pull for themselves

    async def start(self, spec: LaunchSpec) -> None:
        name = object_name(self._context, spec.name)
        self._has_secret.add(name)
        try:
            async with self._writing:
                await self._create(spec)
            await self._watch.seen(name)
        except BackendError as error:
            name_in_use = isinstance(error, ApiError) and error.status == HTTPStatus.CONFLICT
            if not name_in_use:
                self._note_refusal(error)
                with contextlib.suppress(BackendError):
                    await self.stop(spec.name)
            raise

    async def instances(self) -> list[Instance]:
        pods = await self._pods()
        self._tails.keep({pod.uid for pod in pods})
        return await asyncio.gather(*map(self._instance, pods))

    async def stop(self, name: str) -> None:
        name = object_name(self._context, name)
        async with self._writing:
            await self._cluster.call_if_there("DELETE", f"secrets/{name}")
            pod = await self._cluster.call_if_there("DELETE", f"pods/{name}")
        if pod is not None:
            self._deleted.add(self._uid(pod))
        self._has_secret.discard(name)
        self._context.changed()

    @property
    def _host(self) -> KubernetesHost:
        return cast("KubernetesHost", self._context.config.host)

    def _uid(self, pod: Json) -> str:
        with self._cluster.understood():
            return str(pod["metadata"]["uid"])

    async def _pods(self) -> list[Pod]:
        pods = (await self._watch.pods()).values()
        self._deleted &= {pod.uid for pod in pods}
        return [pod for pod in pods if pod.uid not in self._deleted]

    async def _create(self, spec: LaunchSpec, **query: str) -> None:
        variables, scripts = environment(spec), guard_scripts(self._context)
        metadata: Json = {
            "name": object_name(self._context, spec.name),
            "labels": self._labels,
            "annotations": {RUNNER_LABEL: spec.name},
        }
        image = f"{OFFICIAL_IMAGE}:{self._version}"
        manifest = pod_manifest(self._host, metadata, image, variables, scripts)
        # Strictly, so that a misspelt limit in a template is refused and not dropped.
        pod = await self._cluster.call("POST", "pods", manifest, fieldValidation="Strict", **query)
        secret = secret_manifest(metadata, variables | scripts, self._uid(pod))
        await self._cluster.call("POST", "secrets", secret, **query)

    async def _dry_run(self) -> None:
        """Quotas and policies apply to it too, and it costs no registration."""
        try:
            await self._create(_TRIAL, dryRun="All")
        except (ApiError, TemplateError) as error:
            self._note_refusal(error)
        else:
            self._refusal, self._dry_run_at = None, math.inf

    def _note_refusal(self, error: BackendError) -> None:
        if isinstance(error, ApiError | TemplateError):
            self._refusal, self._dry_run_at = str(error), time.monotonic() + TRY_AGAIN_AFTER
            self._context.changed()

    async def _instance(self, pod: Pod) -> Instance:
        tail = self._tails.of(pod.uid, functools.partial(self._read_log, pod.name))
        if pod.ended:
            return await tail.ended(pod.runner, pod.exit_code, pod.epitaph)
        if pod.running:
            return await tail.running(pod.runner)
        if await self._lacks_secret(pod):
            return Instance(pod.runner, Phase.EXITED, output=CUT_SHORT)
        return Instance(pod.runner, Phase.STARTING, problem=pod.problem)

    async def _lacks_secret(self, pod: Pod) -> bool:
        """A Pod left without one by a crash would otherwise wait for it, saying nothing."""
        if pod.name not in self._has_secret:
            if await self._cluster.call_if_there("GET", f"secrets/{pod.name}") is None:
                return True
            self._has_secret.add(pod.name)
        return False

    async def _read_log(self, name: str, follow: bool) -> AsyncGenerator[str]:
        extent: Json = {"follow": "true"} if follow else {"tailLines": LAST_LINES}
        path, seconds = f"pods/{name}/log", None if follow else LOG_TIMEOUT
        async with self._cluster.open("GET", path, seconds, container=CONTAINER, **extent) as log:
            if log.status == 204:
                raise BackendError("the Pod is on no node")
            async for line in log.content:
                yield line.decode(errors="replace")
