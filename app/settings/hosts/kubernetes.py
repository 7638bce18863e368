"""Defines the settings of a host whose runners are Pods."""

from pathlib import Path
from typing import ClassVar, Literal, Self

from pydantic import model_validator

from app.model.host import Platform
from app.model.problem import CheckResult
from app.model.spec import Build
from app.settings.fields import FilePath
from app.settings.hosts.base import BaseHost


class KubernetesHost(BaseHost):
    works_over_ssh: ClassVar[bool] = False

    backend: Literal["kubernetes"]
    """Each runner is a Pod."""
    kubeconfig: FilePath | None = None
    """The kubeconfig file. By default the daemon's service account, or else the usual
    kubeconfig."""
    context: str | None = None
    """The kubeconfig context."""
    namespace: str = "stablehand-runners"
    """The namespace in which Pods are created."""
    image: str | None = None
    """The runners' image. By default the official image at GitHub's current runner version."""
    arch: Literal["X64", "ARM64"] = "X64"
    """The architecture of the nodes that Pods are placed on."""
    pod_template_file: FilePath | None = None
    """A Pod in YAML to start from, with a container named `runner`."""

    @property
    def address(self) -> object:
        return self.kubeconfig, self.context, self.namespace

    @property
    def build(self) -> Build:
        return Build(image=self.image)

    def likely_platform(self, daemon: Platform) -> Platform:
        return Platform(arch=self.arch)

    def missing_isolation(self) -> str | None:
        return None

    def describe_isolation(self, name: str) -> list[CheckResult]:
        return []

    @property
    def paths_open_to_jobs(self) -> list[tuple[str, Path]]:
        return []

    @property
    def secret_paths(self) -> list[Path]:
        return [self.kubeconfig] if self.kubeconfig else []

    @property
    def belongings(self) -> str:
        return f"its Pods and Secrets in {self.namespace}"

    def advice_when_down(self, name: str) -> str:
        return f"Check the cluster's credentials, hosts.{name}.namespace, and the Role there."

    @model_validator(mode="after")
    def _has_no_ssh(self) -> Self:
        if self.ssh:
            raise ValueError("a cluster is reached through its `kubeconfig`, and not by `ssh`")
        return self
