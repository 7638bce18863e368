"""A host whose runners are Pods."""

from typing import ClassVar, Literal, Self

from pydantic import model_validator

from app.model.host import Platform
from app.model.spec import Build
from app.settings.fields import FilePath
from app.settings.hosts.base import BaseHost


class KubernetesHost(BaseHost):
    works_over_ssh: ClassVar[bool] = False

    backend: Literal["kubernetes"]
    """Each runner is a Pod."""
    kubeconfig: FilePath | None = None
    """By default the Pod's own service account, or else the usual kubeconfig."""
    context: str | None = None
    """The kubeconfig context."""
    namespace: str = "stablehand-runners"
    """Where Pods are created."""
    image: str | None = None
    """By default the official image at GitHub's current runner version."""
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

    @model_validator(mode="after")
    def _has_no_ssh(self) -> Self:
        if self.ssh:
            raise ValueError("a cluster is reached through its `kubeconfig`, and not by `ssh`")
        return self
