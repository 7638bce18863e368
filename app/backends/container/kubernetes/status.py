"""What a Pod's status says about its runner. No I/O."""

from dataclasses import dataclass

from app.backends.container.kubernetes.cluster import Json
from app.backends.container.launch import RUNNER_LABEL
from app.backends.output import refusal
from app.model.instance import Ending

CONTAINER = "runner"

_ON_ITS_WAY = ("ContainerCreating", "PodInitializing")
_BY_ITSELF = (None, "Completed", "Error")


@dataclass(frozen=True, slots=True)
class Pod:
    name: str
    uid: str
    runner: str
    image: str = ""  # of the runner's container
    running: bool = False
    ended: bool = False
    exit_code: int | None = None
    epitaph: str = ""  # why it ended, if that was not the listener's doing
    ending: Ending | None = None
    refusal: str | None = None
    problem: str | None = None  # why it does not start, which would hold for the next Pod too


def read_pod(manifest: Json) -> Pod:
    """The runner's container counts before the Pod's phase, which a sidecar keeps at Running."""
    metadata, status = manifest["metadata"], manifest.get("status", {})
    states = {each["name"]: each.get("state", {}) for each in status.get("containerStatuses", [])}
    state = states.get(CONTAINER, {})
    containers = manifest.get("spec", {}).get("containers", [])
    ended = "terminated" in state or status.get("phase") in ("Succeeded", "Failed")
    running = "running" in state if state else status.get("phase") == "Running"
    termination = state.get("terminated", {})
    by_itself = termination.get("reason") in _BY_ITSELF
    return Pod(
        name=metadata["name"],
        uid=metadata["uid"],
        runner=metadata.get("annotations", {}).get(RUNNER_LABEL, metadata["name"]),
        image=next((each.get("image", "") for each in containers if each["name"] == CONTAINER), ""),
        running=running and not ended,
        ended=ended,
        exit_code=termination.get("exitCode"),
        epitaph=_epitaph(status, termination) if ended else "",
        ending=_ending(status, termination) if ended else None,
        refusal=refusal(termination.get("message", "")) if by_itself else None,
        problem=None if running or ended else _problem(status),
    )


def _ending(status: Json, termination: Json) -> Ending | None:
    """The kubelet tells what an eviction was for in words alone."""
    reason, message = status.get("reason"), status.get("message", "").lower()
    if termination.get("reason") == "OOMKilled" or (reason == "Evicted" and "memory" in message):
        return Ending.OUT_OF_MEMORY
    if reason == "Evicted" and any(word in message for word in ("ephemeral", "disk", "emptydir")):
        return Ending.DISK_FULL
    return Ending.REBOOT if reason == "NodeShutdown" or "node shutdown" in message else None


def _epitaph(status: Json, termination: Json) -> str:
    if status.get("reason"):
        return _words(status)
    if termination.get("reason") not in _BY_ITSELF:
        return _words(termination)
    failed = (
        f"init container {each['name']} exited with status {code}"
        for each in status.get("initContainerStatuses", [])
        if (code := each.get("state", {}).get("terminated", {}).get("exitCode"))
    )
    return "" if termination else next(failed, "")


def _problem(status: Json) -> str | None:
    for condition in status.get("conditions", []):
        if condition["type"] == "PodScheduled" and condition.get("reason") == "Unschedulable":
            return _words(condition)
    for each in status.get("initContainerStatuses", []) + status.get("containerStatuses", []):
        waiting = each.get("state", {}).get("waiting", {})
        if waiting.get("reason") not in (None, *_ON_ITS_WAY):
            return _words(waiting)
    return None


def _words(state: Json) -> str:
    return ": ".join(filter(None, (state.get("reason"), state.get("message"))))
