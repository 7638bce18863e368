"""Starts, lists and removes runners' Pods. A Secret is made after its Pod and removed before it."""

import asyncio
import contextlib
import functools
import math
import random
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import replace
from typing import TypeVar, cast

from aiohttp import ClientResponse
from kubernetes_asyncio.client import ApiException, V1Pod, V1Secret, VersionApi

from app.backends.base import BackendContext, BaseBackend, contained
from app.backends.container.kubernetes.cluster import QUICK, ApiError, Cluster, CoreApi
from app.backends.container.kubernetes.manifests import (
    Json,
    TemplateError,
    pod_and_secret_content,
    secret_manifest,
)
from app.backends.container.kubernetes.metrics import PodMetrics
from app.backends.container.kubernetes.rollout import Rollout
from app.backends.container.kubernetes.status import CONTAINER, Pod
from app.backends.container.kubernetes.watch import PodWatch
from app.backends.container.launch import (
    CUT_SHORT,
    HOST_LABEL,
    INSTALL_LABEL,
    RUNNER_LABEL,
    object_name,
)
from app.backends.container.tail import LAST_LINES, Tail, Tails
from app.backoff import backoff_delay
from app.model.host import HostReport, Platform, Site
from app.model.instance import Activity, Ending, Instance, LaunchSpec, Phase, Release, RunnerLogs
from app.model.spec import digest
from app.scaler.hosts.backend import BackendError
from app.settings.hosts import KubernetesHost

T = TypeVar("T")

AT_ONCE = 8  # Launches and removals take turns, so that each Secret soon follows its Pod.
MAX_CONFLICTS = 16
TRY_AGAIN_AFTER = 3.0  # While the cluster refuses Pods, a dry run is made this often, in seconds.
LOG_TIMEOUT = 5.0  # This is short, because one unreachable node holds up the listing for this long.

_TRIAL = LaunchSpec("stablehand-dry-run", {}, jit_config="none")


class KubernetesBackend(BaseBackend):
    def __init__(self, context: BackendContext) -> None:
        super().__init__(context)
        # Not every host name is valid as a label's value.
        host = object_name(context, context.host)
        self._labels = {INSTALL_LABEL: context.install_id, HOST_LABEL: host}
        selector = ",".join(f"{name}={value}" for name, value in self._labels.items())
        self._cluster = Cluster(self._host)
        self._watch = PodWatch(self._cluster, selector, context.changed)
        self._tails = Tails(context)
        self._metrics = PodMetrics(context, self._cluster, selector)
        self._writing = asyncio.Semaphore(AT_ONCE)
        file = context.config.state_dir / "images" / f"{host}.json"
        self._rollout = Rollout(file, self._host.runner_version)
        self._refusal: str | None = None
        # A dry run is due at first, and later only while Pods are refused.
        self._dry_run_at = -math.inf
        # The Pods with these names have a Secret, or are being launched.
        self._has_secret: set[str] = set()
        # The Pods with these uids have been deleted, and are winding down.
        self._deleted: set[str] = set()
        self._watching = context.spawn(self._watch.run(), "watch Pods")

    async def aclose(self) -> None:
        self._tails.keep(())
        self._metrics.close()
        self._watching.cancel()
        await asyncio.wait([self._watching])
        await self._cluster.close()

    async def site(self) -> Site:
        return Site(digest(await self._cluster.server(), self._host.namespace))

    async def purge(self, successor: str | None) -> None:
        """Delete the host's local record. In the cluster a host has only Pods and their Secrets."""
        with contained("the record of the runner's version cannot be removed"):
            self._rollout.purge()

    async def report(self) -> HostReport:
        await self._cluster.call(lambda api: VersionApi(api.api_client).get_code(), QUICK)
        if time.monotonic() >= self._dry_run_at:
            await self._dry_run()
        pods = (pod for pod in await self._pods() if not self._rollout.cannot_pull(pod))
        blocked = self._refusal or next((pod.problem for pod in pods if pod.problem), None)
        platform = Platform(arch=self._host.arch)
        return HostReport(platform, blocked=blocked, rejected=self._rollout.rejected)

    async def prepare(self, release: Release) -> None:
        self._rollout.want(release.version)  # Each node pulls the image for itself.

    async def start(self, spec: LaunchSpec) -> None:
        name = object_name(self._context, spec.name)
        self._has_secret.add(name)
        try:
            async with self._writing:
                await self._create(spec)
            await self._watch.seen(name)
        except BackendError as error:
            name_in_use = isinstance(error, ApiError) and error.reason == "AlreadyExists"
            if not name_in_use:
                self._note_refusal(error)
                with contextlib.suppress(BackendError):
                    await self.stop(spec.name)
            raise

    async def instances(self) -> list[Instance]:
        pods = await self._pods()
        self._tails.keep({pod.uid for pod in pods})
        instances = await asyncio.gather(*map(self._instance, pods))
        for pod, instance in zip(pods, instances, strict=True):
            self._rollout.observe(pod, instance)
        phases = {pod.name: each.phase for pod, each in zip(pods, instances, strict=True)}
        self._metrics.poll(phases, {name for name in phases if phases[name] is Phase.WORKING})
        return instances

    async def logs(self, name: str) -> RunnerLogs:
        """Return the runner's output. `_diag` cannot be read from a container that has ended."""
        pod = next((each for each in await self._pods() if each.runner == name), None)
        if pod is None:
            return RunnerLogs()
        if pod.running:
            return RunnerLogs(output=await self._tail(pod).output())
        instance = await self._instance(pod)
        return RunnerLogs(instance.exit_code, instance.output)

    async def stop(self, name: str) -> None:
        self._rollout.stopped(name)
        name = object_name(self._context, name)
        where = name, self._cluster.namespace
        async with self._writing:
            await self._cluster.call_if_there(lambda api: api.delete_namespaced_secret(*where))
            pod = await self._cluster.call_if_there(lambda api: api.delete_namespaced_pod(*where))
        if pod is not None:
            self._deleted.add(self._uid(pod))
        self._has_secret.discard(name)
        self._context.changed()

    @property
    def _host(self) -> KubernetesHost:
        return cast("KubernetesHost", self._context.config.host)

    def _uid(self, pod: V1Pod) -> str:
        with self._cluster.understood():
            return str(pod.metadata.uid)

    async def _pods(self) -> list[Pod]:
        pods = (await self._watch.pods()).values()
        self._deleted &= {pod.uid for pod in pods}
        return [pod for pod in pods if pod.uid not in self._deleted]

    async def _create(self, spec: LaunchSpec, dry_run: str | None = None) -> None:
        metadata: Json = {
            "name": object_name(self._context, spec.name),
            "labels": self._labels,
            "annotations": {RUNNER_LABEL: spec.name},
        }
        image = self._rollout.image_for(None if dry_run or spec.build.image else spec.name)
        manifest, content = pod_and_secret_content(self._context, self._host, spec, metadata, image)
        containers = manifest["spec"]
        for each in (*(containers.get("initContainers") or []), *containers["containers"]):
            if self._rollout.must_pull(each["image"]):
                each.setdefault("imagePullPolicy", "Always")
        namespace = self._cluster.namespace
        # Strict validation refuses a misspelt limit in a template, which would otherwise be
        # dropped.
        options: Json = {"dry_run": dry_run, "field_validation": "Strict"}
        pod = await self._call_despite_conflicts(
            lambda api: api.create_namespaced_pod(namespace, cast("V1Pod", manifest), **options)
        )
        secret = cast("V1Secret", secret_manifest(metadata, content, self._uid(pod)))
        await self._call_despite_conflicts(
            lambda api: api.create_namespaced_secret(namespace, secret, **options)
        )

    async def _call_despite_conflicts(self, create: Callable[[CoreApi], Awaitable[T]]) -> T:
        """Repeat a create whose update of the namespace's quota lost to another writer's."""
        for failures in range(1, MAX_CONFLICTS + 1):
            try:
                return await self._cluster.call(create)
            except ApiError as error:
                if error.reason != "Conflict":
                    raise
            await asyncio.sleep(random.uniform(0, backoff_delay(failures, first=0.1, longest=1.0)))
        return await self._cluster.call(create)

    async def _dry_run(self) -> None:
        """Ask whether the cluster would admit a Pod, which costs no registration.

        The host is blocked only if the Pods of every pool are refused.
        """
        refusals = []
        for build in self._context.config.builds or (self._host.build,):
            try:
                await self._create(replace(_TRIAL, build=build), dry_run="All")
            except (ApiError, TemplateError) as error:
                refusals.append(error)
            else:
                self._refusal, self._dry_run_at = None, math.inf
                return
        self._note_refusal(refusals[0])

    def _note_refusal(self, error: BackendError) -> None:
        if isinstance(error, ApiError | TemplateError):
            self._refusal, self._dry_run_at = str(error), time.monotonic() + TRY_AGAIN_AFTER
            self._context.changed()

    async def _instance(self, pod: Pod) -> Instance:
        activity = self._metrics.activity_of(pod.name)
        if pod.ended:
            ended = await self._tail(pod).ended(pod.runner, pod.exit_code, pod.epitaph)
            if (oom := pod.ending is Ending.OUT_OF_MEMORY) or pod.refusal:
                activity = replace(activity or Activity(), out_of_memory=oom, refusal=pod.refusal)
            return replace(ended, ending=pod.ending or ended.ending, activity=activity)
        if pod.running:
            return replace(await self._tail(pod).running(pod.runner), activity=activity)
        if self._rollout.cannot_pull(pod):  # The Pod's replacement gets the version that works.
            return Instance(pod.runner, Phase.EXITED, output=pod.problem or "")
        if await self._lacks_secret(pod):
            return Instance(pod.runner, Phase.EXITED, output=CUT_SHORT)
        return Instance(pod.runner, Phase.STARTING, problem=pod.problem)

    def _tail(self, pod: Pod) -> Tail:
        return self._tails.of(pod.uid, functools.partial(self._read_log, pod.name))

    async def _lacks_secret(self, pod: Pod) -> bool:
        """Tell whether a crash left a Pod without its Secret, for which it would wait for ever."""
        if pod.name not in self._has_secret:
            where = pod.name, self._cluster.namespace
            if not await self._cluster.call_if_there(
                lambda api: api.read_namespaced_secret(*where)
            ):
                return True
            self._has_secret.add(pod.name)
        return False

    async def _read_log(self, name: str, follow: bool) -> AsyncGenerator[str]:
        extent: Json = {"follow": True} if follow else {"tail_lines": LAST_LINES}
        async with self._cluster.api(None if follow else LOG_TIMEOUT) as api:
            request = api.read_namespaced_pod_log(
                name, self._cluster.namespace, container=CONTAINER, _preload_content=False, **extent
            )
            log = cast("ClientResponse", await request)
            if not log.ok:  # The library does not check the status of a streamed reply.
                raise ApiException(log.status, await log.text())
            if log.status == 204:
                raise BackendError("the Pod has not been assigned to a node")
            async for line in log.content:
                yield line.decode(errors="replace")
