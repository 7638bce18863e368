"""Drives QEMU on Linux. A guest's disk is a qcow2 file in its folder, backed by a cloud image."""

import json
import os
import platform
import shutil
import sys
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import cast

from app.backends.machine import this_platform
from app.backends.process.layout import install
from app.backends.process.user import run
from app.backends.vm.cloud_images import download_image, is_url
from app.backends.vm.driver import PRIVATE_NETWORKS, BootPlan, Driver, GuestImage, Hardware
from app.model.spec import digest
from app.scaler.hosts.backend import BackendError, HostConfig
from app.settings.hosts import VmHost

KVM = Path("/dev/kvm")
LINK_LOCAL = "169.254.0.0/16"  # A cloud keeps the machine's credentials at an address in here.
SPARE_BYTES = 500 * 10**6  # The runner writes its logs to the disk that holds its package.

_PATH = f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin"
_EMULATOR = f"qemu-system-{platform.machine()}"
# Each program comes from this package on Debian and Ubuntu.
_PROGRAMS = {
    _EMULATOR: "qemu-system",
    "qemu-img": "qemu-utils",
    "slirp4netns": "slirp4netns",
    "mke2fs": "e2fsprogs",
    "ip": "iproute2",
    "unshare": "util-linux",
}
# Without graphics, the BIOS prints to the console too. An image's GRUB may still need a video card.
_PC = ("-machine", "q35,graphics=off", "-vga", "std")
_ARM_FIRMWARE = ("/usr/share/qemu-efi-aarch64/QEMU_EFI.fd", "/usr/share/edk2/aarch64/QEMU_EFI.fd")
# cloud-init finds these files on a disk labelled `cidata`. They are the same for every guest, and
# only connect a shell to the supervisor.
_SEED = {
    "meta-data": b"instance-id: stablehand\nlocal-hostname: runner\n",
    "user-data": b'#!/bin/sh\nfor port in /dev/vport*; do setsid -f sh <>"$port" >&0 2>&0; done\n',
}
KVM_FAILURES = ("failed to initialize kvm", "KVM internal error", "KVM: entry failed")
_CAUSES = {
    "unshare:": (
        "This user may not make the namespace that keeps a guest from the machine's loopback. On "
        "Ubuntu, run `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`."
    ),
    'open("/dev/net/tun")': "This user cannot open /dev/net/tun, which should have mode 0666.",
    **dict.fromkeys(
        KVM_FAILURES,
        "KVM does not work here. Turn on virtualization in the firmware, or nested virtualization "
        "if this machine is itself virtual.",
    ),
    "No bootable device": "The image has no boot loader for a BIOS. Use an ordinary cloud image.",
}
_CRASHES = {"Kernel panic": "The guest's kernel crashed."}


class QemuDriver(Driver):
    def __init__(self, config: Callable[[], HostConfig], folder: Path) -> None:
        self._config, self._folder = config, folder

    def lacks(self) -> str | None:
        if sys.platform != "linux":
            return 'the qemu driver needs Linux. On a Mac, set `driver = "tart"`'
        packages = [p for name, p in _PROGRAMS.items() if not shutil.which(name, path=_PATH)]
        packages += ["qemu-efi-aarch64"] if _is_arm() and not _arm_firmware() else []
        if packages:
            return f"programs are missing. Run `sudo apt install {' '.join(packages)}`, or the like"
        if not (self._host.emulate or os.access(KVM, os.R_OK | os.W_OK)):
            remedy = "Add this user to the group kvm" if KVM.exists() else "Turn on virtualization"
            return f"{KVM} cannot be opened. {remedy}, or set `emulate = true`, which is very slow"
        return None

    @property
    def disk_folder(self) -> Path:
        return self._folder

    async def find(self, name: str) -> GuestImage | None:
        if not (path := self._path_of(name)).is_file():
            if is_url(name):
                return None
            raise BackendError(f"there is no file {path}")
        return await _image_in(path, is_downloaded=is_url(name))

    async def pull(self, name: str, progress: Callable[[str], None]) -> None:
        if is_url(name):
            check = partial(_image_in, is_downloaded=True)
            await download_image(name, self._path_of(name), self._config().network, progress, check)

    async def prune(self, images: Collection[str], guests: Callable[[], Collection[Path]]) -> None:
        kept = {digest(name) for name in images}
        for path in self._folder.glob("images/*"):
            if path.stem not in kept:
                path.unlink()

    async def pack(self, package: Path, target: Path) -> None:
        files = [path.lstat().st_size + 4096 for path in package.rglob("*")]
        kibibytes = (sum(files) + SPARE_BYTES) // 1024
        options = ("-t", "ext4", "-O", "^has_journal", "-N", str(len(files) + 4096), "-m", "0")
        await _run("mke2fs", "-q", *options, "-d", str(package), str(target), f"{kibibytes}k")

    async def clone(self, guest: Path, image: GuestImage, hardware: Hardware) -> None:
        size = str(max(hardware.disk, image.disk) // 512 * 512)
        backing = ("-b", image.source, "-F", image.format)
        await _run("qemu-img", "create", "-q", "-f", "qcow2", *backing, f"{guest}/disk.qcow2", size)

    def boot(self, guest: Path, hardware: Hardware, package: Path | None) -> BootPlan:
        install(_SEED, guest / "seed")
        if package:  # QEMU's options give commas a meaning, so only plain names are put in them.
            (guest / "package").symlink_to(package)
        # A guest is thrown away, so nothing that it writes needs to reach the disk.
        disks = [
            "format=qcow2,file=disk.qcow2,cache=unsafe,discard=unmap,werror=report",
            "driver=vvfat,dir=seed,label=cidata,readonly=on",
            *(["format=raw,file=package,snapshot=on,werror=report"] if package else []),
        ]
        unreachable = [LINK_LOCAL, *(() if self._host.private_networks else PRIVATE_NETWORKS)]
        enter = (sys.executable, "-IS", str(self._folder / "scripts" / "enter_namespace.py"))
        return BootPlan(
            hypervisor=[
                *("unshare", "--map-root-user", "--net", "--mount"),
                *(*enter, "{relays}", ",".join(unreachable)),
                *self._machine(hardware),
                *(word for disk in disks for word in ("-drive", f"if=virtio,{disk}")),
                *(
                    "-netdev",
                    "user,id=net,ipv6=off",
                    "-device",
                    "virtio-net-pci,netdev=net,romfile=",
                ),
                *("-chardev", "socket,id=shell,fd={shell}", "-device", "virtio-serial-pci"),
                *("-device", "virtserialport,chardev=shell,name=stablehand"),
            ],
            network=[
                *("slirp4netns", "--configure", "--mtu=65520", "--cidr=10.0.3.0/24"),
                *("--disable-host-loopback", "--exit-fd={relays}", "{pid}", "tap0"),
            ],
            environment={"PATH": _PATH, "TMPDIR": str(guest)},
            package_device="/dev/vdc",
        )

    async def delete(self, guest: Path) -> None:
        """Do nothing, since the whole VM is in the guest's folder."""

    async def macos_places(self, guests: Callable[[], Collection[Path]]) -> int | None:
        return None

    def explain(self, console: str, has_booted: bool = False) -> str | None:
        causes = _CRASHES if has_booted else _CAUSES | _CRASHES
        return next((cause for sign, cause in causes.items() if sign in console), None)

    @property
    def _host(self) -> VmHost:
        return cast("VmHost", self._config().host)

    def _path_of(self, name: str) -> Path:
        if is_url(name):
            return self._folder / "images" / f"{digest(name)}.img"
        if not (path := Path(name).expanduser()).is_absolute():
            raise BackendError("write a whole path, or an https:// address")
        return path

    def _machine(self, hardware: Hardware) -> list[str]:
        board = ("-machine", "virt", "-bios", _arm_firmware()) if _is_arm() else _PC
        accelerator = ("tcg", "-cpu", "max") if self._host.emulate else ("kvm", "-cpu", "host")
        return [
            *(_EMULATOR, *board, "-accel", *accelerator),
            *("-smp", str(hardware.cpus), "-m", f"{hardware.memory // 2**20}M"),
            *("-nodefaults", "-display", "none", "-serial", "stdio", "-device", "virtio-rng-pci"),
            # A guest that reboots or crashes has lost its runner, so QEMU ends.
            *("-no-reboot", "-device", "pvpanic-pci" if _is_arm() else "pvpanic"),
            *("-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny"),
        ]


async def _image_in(path: Path, is_downloaded: bool) -> GuestImage:
    info = json.loads(await _run("qemu-img", "info", "--output=json", str(path)))
    own_data = not info.get("format-specific", {}).get("data", {}).get("data-file")
    # A downloaded image could otherwise name a file of this machine as its contents.
    is_whole = own_data and not (is_downloaded and "backing-filename" in info)
    if info["format"] not in ("qcow2", "raw") or not is_whole:
        raise BackendError("it is not a qcow2 or raw image that holds its own data")
    # To qemu-img, any file of an unknown format is a raw disk.
    if is_downloaded and info["format"] == "raw" and not _has_partitions(path):
        raise BackendError("it is not a disk image. It may be compressed, or an archive")
    return GuestImage(str(path), this_platform(), info["virtual-size"], info["format"])


def _has_partitions(path: Path) -> bool:
    with path.open("rb") as disk:
        return disk.read(512)[510:] == b"\x55\xaa"


async def _run(*command: str) -> str:
    return await run(list(command), env={"PATH": _PATH})


def _is_arm() -> bool:
    return this_platform().arch == "ARM64"


def _arm_firmware() -> str:
    return next(filter(os.path.exists, _ARM_FIRMWARE), "")
