"""Defines the settings of a host whose runners are virtual machines."""

import sys
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from app.model.host import Platform
from app.model.problem import CheckResult, Passed, note
from app.model.spec import Build
from app.settings.fields import Amount, Choice, Live, Size
from app.settings.hosts.base import BaseHost

_Bytes = Annotated[Size, Field(gt=0)]


class VmHost(BaseHost):
    images_hold_the_runner: ClassVar[bool] = False

    backend: Literal["vm"]
    """Each runner is a virtual machine, which is deleted after its job."""
    driver: Choice[Literal["tart", "qemu"]] | None = None
    """The hypervisor. By default `tart` if the host is on a Mac, and `qemu` on Linux."""
    image: str = Field(min_length=1)
    """What guests are cloned from. For Tart, a local VM or an OCI name. For QEMU, a cloud image's
    whole path on the host's machine, or its URL."""
    cpus: Live[Amount] = 2
    """The CPUs of each guest."""
    memory: Live[_Bytes] = 4 * 2**30
    """The memory of each guest."""
    disk: Live[_Bytes] = 50 * 10**9
    """The size of each guest's disk, unless its image is larger. Only its data takes room."""
    private_networks: bool = True
    """Let guests reach private addresses, such as those of this machine's own network."""
    softnet: bool = True
    """With Tart, isolate each guest's network with Softnet."""
    emulate: bool = False
    """With QEMU, emulate the processor in place of using KVM. Jobs are then many times slower."""
    cache_budget: Live[Size] = 50 * 10**9
    """The most disk space that the host's download cache may take."""

    @property
    def hypervisor(self) -> str:
        """This is the driver. The default is only right on the host's own machine."""
        return self.driver or ("tart" if sys.platform == "darwin" else "qemu")

    @property
    def is_local(self) -> bool:
        return not self.ssh

    @property
    def address(self) -> object:
        return type(self), self.ssh, self.driver

    @property
    def build(self) -> Build:
        return Build(image=self.image, cpus=self.cpus, memory=self.memory, disk=self.disk)

    def likely_platform(self, daemon: Platform) -> Platform:
        is_tart = self.driver == "tart" or (not self.driver and daemon.os == "macOS")
        return Platform("macOS", "ARM64") if is_tart else Platform("Linux", daemon.arch)

    def missing_isolation(self) -> str | None:
        return None

    def describe_isolation(self, name: str) -> list[CheckResult]:
        subject = f"host {name}"
        found: list[CheckResult] = [Passed(subject, "Each job has a virtual machine of its own.")]
        if self.emulate:
            headline = "The processor is emulated, so jobs are many times slower."
            found.append(note(subject, "emulated", headline, "Remove `emulate` once KVM works."))
        if not self.softnet:
            headline = "Without Softnet, a Tart guest can pose as another on the Mac's network."
            step = "Install Softnet, and remove `softnet = false`."
            found.append(note(subject, "no-softnet", headline, step))
        return found

    @property
    def paths_open_to_jobs(self) -> list[tuple[str, Path]]:
        return []

    @property
    def belongings(self) -> str:
        return "its virtual machines, its runner packages, its cache and its own copies of images"

    @model_validator(mode="after")
    def _private_networks_can_be_closed(self) -> Self:
        if not (self.private_networks or self.softnet):
            raise ValueError("Tart needs `softnet` in order to keep guests from private networks")
        return self
