"""A runner's Pod and Secret. The Pod's own manifest holds nothing secret."""

import base64
import copy
import json
from collections.abc import Collection, Mapping
from pathlib import Path

import yaml

from app.backends.container.kubernetes.cluster import Json
from app.backends.container.kubernetes.status import CONTAINER
from app.backends.container.launch import GUARD_DIR, LISTENER, RUNNER_ROOT
from app.scaler.hosts.backend import BackendError
from app.settings.hosts import KubernetesHost

_GUARD_VOLUME = "stablehand-guard"
_ARCHITECTURES = {"X64": "amd64", "ARM64": "arm64"}
# Otherwise a node autoscaler may evict a Pod in the middle of its job.
_LEAVE_IN_PLACE = {
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    "karpenter.sh/do-not-disrupt": "true",
}
_DEFAULT_TEMPLATE: Json = {
    "spec": {
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": 1001,  # the official image gives its user by name, which does not count
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [
            {"name": CONTAINER, "resources": {"requests": {"cpu": "1", "memory": "2Gi"}}}
        ],
    }
}


class TemplateError(BackendError):
    """`pod_template_file` cannot be used."""


def pod_manifest(
    host: KubernetesHost,
    metadata: Json,
    default_image: str,
    variables: Collection[str],
    scripts: Collection[str],
) -> Json:
    """`variables` and `scripts` are keys of the Secret that has the Pod's name."""
    file = host.pod_template_file
    template = _read_template(file) if file else copy.deepcopy(_DEFAULT_TEMPLATE)
    try:
        spec = _pod_spec(template["spec"], host)
        runner = next(each for each in spec["containers"] if each["name"] == CONTAINER)
        runner["image"] = host.image or runner.get("image") or default_image
        runner.update(command=list(LISTENER), args=[], workingDir=RUNNER_ROOT)
        _add_variables(runner, metadata["name"], variables)
        _add_guard(spec, runner, metadata["name"], scripts)
        metadata = _merged(template.get("metadata") or {}, metadata)
    except (AttributeError, KeyError, StopIteration, TypeError):
        raise TemplateError(
            f"{file} is not a Pod with a container named `{CONTAINER}` under `spec.containers`"
        ) from None
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def secret_manifest(metadata: Json, content: Mapping[str, str], pod_uid: str) -> Json:
    """Owned by its Pod, so the cluster removes it even if we never can."""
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
        # Through JSON, so that YAML's anchors become copies and its dates become text.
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


def _add_variables(runner: Json, secret: str, names: Collection[str]) -> None:
    kept = [each for each in runner.get("env") or [] if each["name"] not in names]
    runner["env"] = kept + [
        {"name": name, "valueFrom": {"secretKeyRef": {"name": secret, "key": name}}}
        for name in names
    ]


def _add_guard(spec: Json, runner: Json, secret: str, scripts: Collection[str]) -> None:
    items = [{"key": name, "path": name} for name in scripts]
    source = {"secretName": secret, "items": items, "defaultMode": 0o555}
    mount = {"name": _GUARD_VOLUME, "mountPath": GUARD_DIR, "readOnly": True}
    spec["volumes"] = [*(spec.get("volumes") or []), {"name": _GUARD_VOLUME, "secret": source}]
    runner["volumeMounts"] = [*(runner.get("volumeMounts") or []), mount]


def _merged(given: Json, ours: Json) -> Json:
    return {
        "name": ours["name"],
        "labels": {**(given.get("labels") or {}), **ours["labels"]},
        "annotations": _LEAVE_IN_PLACE | (given.get("annotations") or {}) | ours["annotations"],
    }
