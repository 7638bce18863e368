"""Builds the manifests of a runner's Pod and Secret. The Pod's manifest holds nothing secret."""

import base64
import copy
import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from app.backends.base import BackendContext
from app.backends.container.kubernetes.status import CONTAINER
from app.backends.container.launch import (
    GUARD_DIR,
    HOOK,
    LISTENER,
    RUNNER_ROOT,
    dind_environment,
    environment,
    launch_files,
)
from app.model.instance import LaunchSpec
from app.model.spec import Build
from app.scaler.hosts.backend import BackendError
from app.settings.hosts import KubernetesHost

Json = dict[str, Any]

_DIND = "docker"  # A template's Docker daemon is the container with this name.
_REFUSAL = "/dev/termination-log"  # The kubelet copies this file into the Pod's status.
_GUARD_VOLUME = "stablehand-guard"
_ARCHITECTURES = {"X64": "amd64", "ARM64": "arm64"}
# Without these annotations, a node autoscaler may evict a Pod in the middle of its job.
_LEAVE_IN_PLACE = {
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    "karpenter.sh/do-not-disrupt": "true",
}
_DEFAULT_TEMPLATE: Json = {
    "spec": {
        "securityContext": {
            "runAsNonRoot": True,
            # The official image gives its user by name, and `runAsNonRoot` needs a number.
            "runAsUser": 1001,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [
            {"name": CONTAINER, "resources": {"requests": {"cpu": "1", "memory": "2Gi"}}}
        ],
    }
}


class TemplateError(BackendError):
    """`pod_template_file` cannot be used."""


def pod_and_secret_content(
    context: BackendContext, host: KubernetesHost, spec: LaunchSpec, metadata: Json, official: str
) -> tuple[Json, dict[str, str]]:
    """Return the Pod's manifest, and the content of the Secret of the same name.

    `official` is the image to use if neither the pool nor the template names an image.
    """
    file = host.pod_template_file
    template = _read_template(file) if file else copy.deepcopy(_DEFAULT_TEMPLATE)
    secret, files = metadata["name"], launch_files(context, spec)
    with _as_a_pod(file):
        pod = _pod_spec(template["spec"], host)
        runner = next(each for each in pod["containers"] if each["name"] == CONTAINER)
        image = spec.build.image or runner.get("image") or official
        runner.update(image=image, command=list(LISTENER), args=[], workingDir=RUNNER_ROOT)
        runner["terminationMessagePath"] = _REFUSAL
        runner["terminationMessagePolicy"] = "File"
        _add_limits(runner, spec.build)
        given = {each["name"]: each.get("value", "") for each in runner.get("env") or []}
        variables = environment(context, spec, given.get(HOOK, ""), _REFUSAL, unless=given)
        _add_variables(runner, secret, variables)
        _mount_files(runner)
        for each in (*(pod.get("initContainers") or []), *pod["containers"]):
            each.setdefault("image", image)
            if each["name"] == _DIND:
                own = {variable["name"] for variable in each.get("env") or []}
                shared = dind_environment(context, spec).keys() & variables.keys()
                _add_variables(each, secret, sorted(shared - own))
                _mount_files(each)
        pod["volumes"] = [*(pod.get("volumes") or []), _files_volume(secret, files)]
        metadata = _merged(template.get("metadata") or {}, metadata)
    content = variables | {f"file.{name}": text for name, text in files.items()}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod}, content


@contextmanager
def _as_a_pod(file: Path | None) -> Iterator[None]:
    try:
        yield
    except (AttributeError, KeyError, StopIteration, TypeError):
        raise TemplateError(
            f"{file} is not a Pod with a container named `{CONTAINER}` under `spec.containers`"
        ) from None


def secret_manifest(metadata: Json, content: Mapping[str, str], pod_uid: str) -> Json:
    """Return a Secret that its Pod owns, so that the cluster removes it even if we never can."""
    owner = {"apiVersion": "v1", "kind": "Pod", "name": metadata["name"], "uid": pod_uid}
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {**metadata, "ownerReferences": [owner]},
        "immutable": True,
        "data": {key: base64.b64encode(text.encode()).decode() for key, text in content.items()},
    }


def _read_template(file: Path) -> Json:
    try:
        parsed = [each for each in yaml.safe_load_all(file.read_bytes()) if each is not None]
        # A round trip through JSON turns YAML's anchors into copies and its dates into text.
        documents: list[Json] = json.loads(json.dumps(parsed, default=str))
    except (OSError, yaml.YAMLError, TypeError, ValueError) as error:
        raise TemplateError(f"cannot read {file}: {' '.join(str(error).split())}") from None
    if len(documents) != 1:
        raise TemplateError(f"{file} should hold one Pod, but has {len(documents)} documents")
    return documents[0]


def _pod_spec(given: Json, host: KubernetesHost) -> Json:
    platform = {"kubernetes.io/os": "linux", "kubernetes.io/arch": _ARCHITECTURES[host.arch]}
    return {
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        **given,
        "nodeSelector": {**(given.get("nodeSelector") or {}), **platform},
        "restartPolicy": "Never",
        # The sandbox becomes pid 1, which reaps orphans and lets signals end the listener.
        "shareProcessNamespace": not given.get("hostPID"),
    }


def _add_limits(runner: Json, build: Build) -> None:
    """Set limits and requests to the same amounts, since a request may not exceed its limit."""
    cpu = build.cpus and f"{round(build.cpus * 1000)}m"
    amounts = {"cpu": cpu, "memory": build.memory, "nvidia.com/gpu": build.gpus}
    if ours := {name: str(amount) for name, amount in amounts.items() if amount is not None}:
        resources = runner["resources"] = runner.get("resources") or {}
        for kind in ("requests", "limits"):
            resources[kind] = (resources.get(kind) or {}) | ours


def _add_variables(container: Json, secret: str, names: Collection[str]) -> None:
    kept = [each for each in container.get("env") or [] if each["name"] not in names]
    container["env"] = kept + [
        {"name": name, "valueFrom": {"secretKeyRef": {"name": secret, "key": name}}}
        for name in names
    ]


def _files_volume(secret: str, names: Collection[str]) -> Json:
    items = [{"key": f"file.{name}", "path": name} for name in names]
    source = {"secretName": secret, "items": items, "defaultMode": 0o555}
    return {"name": _GUARD_VOLUME, "secret": source}


def _mount_files(container: Json) -> None:
    mount = {"name": _GUARD_VOLUME, "mountPath": GUARD_DIR, "readOnly": True}
    container["volumeMounts"] = [*(container.get("volumeMounts") or []), mount]


def _merged(given: Json, ours: Json) -> Json:
    return {
        "name": ours["name"],
        "labels": {**(given.get("labels") or {}), **ours["labels"]},
        "annotations": _LEAVE_IN_PLACE | (given.get("annotations") or {}) | ours["annotations"],
    }
