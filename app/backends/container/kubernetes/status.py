"""Reads a runner's state from its Pod's status. This module does no I/O."""

from dataclasses import dataclass

from kubernetes_asyncio.client import (
    V1ContainerState,
    V1ContainerStateTerminated,
    V1Pod,
    V1PodStatus,
)

from app.backends.container.launch import RUNNER_LABEL
from app.backends.output import refusal
from app.model.instance import Ending

CONTAINER = "runner"

_NORMAL_WAITS = (None, "ContainerCreating", "PodInitializing")
_NORMAL_EXITS = (None, "Completed", "Error")  # The listener ended by itself.


@dataclass(frozen=True, slots=True)
class Pod:
    name: str
    uid: str
    runner: str
    image: str = ""  # This is the image of the runner's container.
    running: bool = False
    ended: bool = False
    exit_code: int | None = None
    epitaph: str = ""  # This says why the Pod ended, unless the listener ended by itself.
    ending: Ending | None = None
    refusal: str | None = None
    problem: str | None = None  # This says why the Pod cannot start, and the next Pod could not.


def read_pod(pod: V1Pod) -> Pod:
    """Trust the runner's container over the Pod's phase, which a sidecar keeps at Running."""
    metadata, status = pod.metadata, pod.status or V1PodStatus()
    states = {each.name: each.state for each in status.container_statuses or []}
    state = states.get(CONTAINER)
    termination = state.terminated if state else None
    ended = termination is not None or status.phase in ("Succeeded", "Failed")
    running = state.running is not None if state else status.phase == "Running"
    by_itself = termination and termination.reason in _NORMAL_EXITS
    return Pod(
        name=metadata.name,
        uid=metadata.uid,
        runner=(metadata.annotations or {}).get(RUNNER_LABEL, metadata.name),
        image=next(
            (each.image or "" for each in pod.spec.containers if each.name == CONTAINER), ""
        ),
        running=running and not ended,
        ended=ended,
        exit_code=termination.exit_code if termination else None,
        epitaph=_epitaph(status, termination) if ended else "",
        ending=_ending(status, termination) if ended else None,
        refusal=refusal(termination.message or "") if termination and by_itself else None,
        problem=None if running or ended else _problem(status),
    )


def _ending(status: V1PodStatus, termination: V1ContainerStateTerminated | None) -> Ending | None:
    """Classify a Pod's end. The kubelet names the cause of an eviction only in its message."""
    message, is_evicted = (status.message or "").lower(), status.reason == "Evicted"
    if (termination and termination.reason == "OOMKilled") or (is_evicted and "memory" in message):
        return Ending.OUT_OF_MEMORY
    if is_evicted and any(word in message for word in ("ephemeral", "disk", "emptydir")):
        return Ending.DISK_FULL
    return Ending.REBOOT if status.reason == "NodeShutdown" or "node shutdown" in message else None


def _epitaph(status: V1PodStatus, termination: V1ContainerStateTerminated | None) -> str:
    if status.reason:
        return _words(status.reason, status.message)
    if termination:
        is_normal = termination.reason in _NORMAL_EXITS
        return "" if is_normal else _words(termination.reason, termination.message)
    for each in status.init_container_statuses or []:
        if (ended := (each.state or V1ContainerState()).terminated) and ended.exit_code:
            return f"init container {each.name} exited with status {ended.exit_code}"
    return ""


def _problem(status: V1PodStatus) -> str | None:
    for condition in status.conditions or []:
        if condition.type == "PodScheduled" and condition.reason == "Unschedulable":
            return _words(condition.reason, condition.message)
    for each in (*(status.init_container_statuses or []), *(status.container_statuses or [])):
        waiting = (each.state or V1ContainerState()).waiting
        if waiting and waiting.reason not in _NORMAL_WAITS:
            return _words(waiting.reason, waiting.message)
    return None


def _words(reason: str | None, message: str | None) -> str:
    return ": ".join(filter(None, (reason, message)))
