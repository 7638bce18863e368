"""Defines what a hypervisor's driver does. Everything else about a guest is written once."""

import pkgutil
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol, cast

from app.model.host import Platform
from app.scaler.hosts.backend import HostConfig
from app.settings.hosts import VmHost

# The scripts are read once, so a running daemon is unaffected when an upgrade replaces the files.
SCRIPTS = {p.name: p.read_text("utf-8") for p in Path(__file__).with_name("scripts").glob("*.*")}
PRIVATE_NETWORKS = ("10.0.0.0/8", "100.64.0.0/10", "172.16.0.0/12", "192.168.0.0/16")

_DRIVERS = {"qemu": "app.backends.vm.qemu:QemuDriver", "tart": "app.backends.vm.tart:TartDriver"}


class GuestImage(NamedTuple):
    source: str  # The driver clones this file or VM, and never changes it.
    platform: Platform
    disk: int  # A clone's disk has this many bytes, unless it is grown.
    format: str = ""


class Hardware(NamedTuple):
    cpus: int
    memory: int
    disk: int


@dataclass(frozen=True)
class BootPlan:
    """The commands with which the supervisor runs a guest, from within the guest's folder."""

    hypervisor: Sequence[str]  # This runs for as long as the guest does, and prints its console.
    # This runs `sh` in the guest, and is repeated until that works. Without it, the hypervisor
    # connects the guest's shell to the descriptor that `{shell}` stands for.
    shell: Sequence[str] = ()
    # If the hypervisor runs in a network namespace, this connects the namespace of process `{pid}`
    # to the outside. The hypervisor sends the relays' listening sockets over descriptor `{relays}`,
    # whose other end the network's command gets, in order to end when the hypervisor does.
    network: Sequence[str] = ()
    environment: Mapping[str, str] = field(default_factory=dict)
    # The guest finds the packed runner on this device. With None, the runner is sent to its shell.
    package_device: str | None = None


class Driver(Protocol):
    """A driver is made from a function that gives the host's config, and from the host's folder.

    A VM is identified by its guest's folder. Calls raise `BackendError`, with the tool's own words.
    """

    def lacks(self) -> str | None:
        """Say what this machine lacks in order to run any guest, and how to get it."""

    @property
    def disk_folder(self) -> Path:
        """The guests' disks grow on the file system of this folder."""

    async def find(self, name: str) -> GuestImage | None:
        """Return the image, or None if it must be pulled. Raise if it can never be used."""

    async def pull(self, name: str, progress: Callable[[str], None]) -> None:
        """Fetch a remote image, or its newer version. Do nothing for a local image."""

    async def prune(self, images: Collection[str], guests: Callable[[], Collection[Path]]) -> None:
        """Remove what this host pulled or cloned, apart from these images and these guests' VMs."""

    async def pack(self, package: Path, target: Path) -> None:
        """Pack an unpacked runner into one file, in the form that a guest is given."""

    async def clone(self, guest: Path, image: GuestImage, hardware: Hardware) -> None:
        """Make a copy-on-write clone. Raise rather than replace a VM that exists."""

    def boot(self, guest: Path, hardware: Hardware, package: Path | None) -> BootPlan:
        """Return the commands that run the clone."""

    async def delete(self, guest: Path) -> None:
        """Remove the guest's VM, if it has one outside its folder."""

    async def macos_places(self, guests: Callable[[], Collection[Path]]) -> int | None:
        """Return how many macOS guests this installation may have on the machine, if limited."""

    def explain(self, console: str, has_booted: bool = False) -> str | None:
        """Return why a guest ended and what to do, if its console shows a known cause.

        A guest that has booted may have run a job, whose words must not choose the advice.
        """


def driver_for(config: Callable[[], HostConfig], folder: Path) -> Driver:
    kind = _DRIVERS[cast("VmHost", config().host).hypervisor]
    return cast("Driver", pkgutil.resolve_name(kind)(config, folder))
