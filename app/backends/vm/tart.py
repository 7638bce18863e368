"""Drives Tart on a Mac. Tart keeps VMs in a folder of its own, beside those of the user.

A VM has no labels, so its name says whose it is: `stablehand+INSTALLATION+HOST+RUNNER`. No VM with
another name is ever changed, stopped or removed.
"""

import asyncio
import json
import math
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from app.backends.output import plain
from app.backends.process.user import run
from app.backends.vm.driver import PRIVATE_NETWORKS, BootPlan, Driver, GuestImage, Hardware
from app.model.host import MACOS_PLACES, Platform
from app.model.spec import digest
from app.scaler.hosts.backend import BackendError, HostConfig
from app.settings.hosts import VmHost
from app.settings.quantities import exact_size

COMMAND_DEADLINE = 60.0
STOP_DEADLINE = 10.0
RACE_PAUSE = 0.2
COUNT_LIFETIME = 3.0
UNSEEN_LIFETIME = 60.0

_GB = 10**9
_HOMEBREW = "/opt/homebrew/bin"  # The PATH that launchd or sshd gives a program lacks this folder.
_CLAIM = "vm"  # This file is in a guest's folder if the VM with the guest's name was made for it.
_MISSING, _RUNNING = "does not exist", "is running"
_LIMIT = "The number of VMs exceeds the system limit"
_KEYCHAIN = (
    "The Mac's login keychain is locked or missing, and macOS starts no guest without it. Turn on "
    "automatic login for this user, or run `security unlock-keychain login.keychain`."
)
_CAUSES = {
    "SecKeyCreateRandomKey": _KEYCHAIN,
    "Failed to generate keypair": _KEYCHAIN,
    "Interaction is not allowed with the Security Server": _KEYCHAIN,
    "root privileges are required": (
        "Softnet, which isolates a guest's network, needs root. Run `sudo chown root $(which "
        "softnet) && sudo chmod u+s $(which softnet)`, and again after each upgrade of Softnet."
    ),
    _LIMIT: (
        "A Mac runs two macOS guests at most, and macOS says that both places are taken. Stop "
        "another program's or another user's virtual machine. If none is running, restart the Mac."
    ),
}
_CRASH = re.compile(r"guest has stopped the virtual machine due to error: (.{1,300})")


class TartDriver(Driver):
    def __init__(self, config: Callable[[], HostConfig], folder: Path) -> None:
        self._config, self._folder = config, folder
        self._others, self._counted_at = 0, -math.inf
        # These macOS guests are not in Tart's list, and are only known from a refusal to start.
        self._unseen, self._refused_at = 0, -math.inf

    def lacks(self) -> str | None:
        if not has_tart():
            if sys.platform != "darwin":
                return 'the tart driver needs a Mac. On Linux, set `driver = "qemu"`'
            return "Tart is not installed. Run `brew install cirruslabs/cli/tart`"
        if self._host.softnet and not shutil.which("softnet", path=_path()):
            return (
                "Softnet is not installed. Run `brew install cirruslabs/cli/softnet`, or set "
                "`softnet = false`, which lets guests reach each other"
            )
        return None

    @property
    def disk_folder(self) -> Path:
        return Path(os.environ.get("TART_HOME") or Path.home() / ".tart").absolute()

    async def find(self, name: str) -> GuestImage | None:
        states = await _states()
        source = self._base_of(name) if _is_remote(name) else name
        if source not in states:
            if _is_remote(name):
                return None
            known = ", ".join(vm for vm in states if not vm.startswith("stablehand+")) or "none"
            raise BackendError(f"Tart has no VM of that name. In {self.disk_folder} it has {known}")
        if states[source] != "stopped":
            raise BackendError(f"it is {states[source]}, so its disk is not whole. Shut it down")
        facts = await _facts(source)
        platform = Platform("macOS" if facts["OS"] == "darwin" else "Linux", "ARM64")
        return GuestImage(source, platform, facts["Disk"] * _GB)

    async def pull(self, name: str, progress: Callable[[str], None]) -> None:
        if not _is_remote(name):
            return
        try:
            await _pull(name, progress)
        except BackendError:
            with suppress(BackendError):  # An image that a person has pulled by hand still serves.
                await self._renew_base(name)
            raise
        await self._renew_base(name)

    async def prune(self, images: Collection[str], guests: Callable[[], Collection[Path]]) -> None:
        """Leave Tart's cache of pulled images alone, since the user's own pulls share it."""
        for record in set(self._folder.glob("images/*")) - set(map(self._record_of, images)):
            record.unlink()
        for vm, state in (await _states()).items():
            kept = {*images, *map(self._base_of, images), *map(self._vm_of, guests())}
            if vm.startswith(self._prefix()) and state != "running" and vm not in kept:
                await _tart("delete", vm, unless=(_MISSING, _RUNNING))

    async def pack(self, package: Path, target: Path) -> None:
        # With this variable, macOS's tar adds no `._` files.
        command = ["tar", "--no-xattrs", "-cf", str(target), "-C", str(package), "."]
        await run(command, env=os.environ | {"COPYFILE_DISABLE": "1"})

    async def clone(self, guest: Path, image: GuestImage, hardware: Hardware) -> None:
        # `tart clone` would silently replace the VM, and a Mac's file names ignore letter case.
        if (vm := self._vm_of(guest)).lower() in map(str.lower, await _states()):
            raise BackendError(f"Tart has a VM named {vm} already")
        (guest / _CLAIM).touch()
        await _tart_again("clone", image.source, vm)
        size = ("--cpu", str(hardware.cpus), "--memory", str(hardware.memory // 2**20))
        try:
            await _tart("set", vm, *size)
        except BackendError as error:
            raise BackendError(_too_small(str(error)) or str(error)) from None
        if (gigabytes := hardware.disk // _GB) > image.disk // _GB:
            # Tart understates the size of a sparse disk, which may be large enough already.
            await _tart("set", vm, "--disk-size", str(gigabytes), unless=("should be larger",))

    def boot(self, guest: Path, hardware: Hardware, package: Path | None) -> BootPlan:
        network = ["--net-softnet"] if self._host.softnet else []
        if network and self._host.private_networks:
            network += ["--net-softnet-allow", ",".join(PRIVATE_NETWORKS)]
        # Even without graphics, Tart gives a guest the Mac's clipboard and its microphone.
        unshared = ("--no-clipboard", "--no-audio")
        return BootPlan(
            hypervisor=["tart", "run", "--no-graphics", *unshared, *network, self._vm_of(guest)],
            shell=["tart", "exec", "-i", self._vm_of(guest), "sh"],
            environment={"PATH": _path(), "TART_HOME": str(self.disk_folder)},
        )

    async def delete(self, guest: Path) -> None:
        if not (guest / _CLAIM).exists():
            return
        vm, deadline = self._vm_of(guest), time.monotonic() + STOP_DEADLINE
        # Tart's list can call a running VM stopped, so only a refusal to delete is believed.
        while _RUNNING in await _tart("delete", vm, unless=(_MISSING, _RUNNING)):
            if time.monotonic() > deadline:
                raise BackendError(f"the VM {vm} does not stop, even when killed. Restart the Mac")
            await _tart("stop", "--timeout", "2", vm, unless=(_MISSING, "is not running"))
            await asyncio.sleep(0.2)  # `tart stop` does not wait for a VM that it has killed.
        with suppress(OSError, BackendError):
            if _LIMIT in (guest / "console").read_text("utf-8", errors="replace"):
                self._unseen = MACOS_PLACES - await _count_macos(await _running())
                self._refused_at, self._counted_at = time.monotonic(), -math.inf

    async def macos_places(self, guests: Callable[[], Collection[Path]]) -> int | None:
        if time.monotonic() >= self._counted_at + COUNT_LIFETIME:
            # A guest can come or go while Tart makes its list.
            before, running = set(guests()), await _running()
            ours = set(map(self._vm_of, {*before, *guests()}))
            # The planner counts the guests of these hosts itself.
            hosts = self._config().neighbours.keys() - {self._config().name}
            planned = tuple(map(self._prefix, hosts))
            others = [vm for vm in running if vm not in ours and not vm.startswith(planned)]
            self._others, self._counted_at = await _count_macos(others), time.monotonic()
        is_recent = time.monotonic() < self._refused_at + UNSEEN_LIFETIME
        return max(0, MACOS_PLACES - self._others - (max(0, self._unseen) if is_recent else 0))

    def explain(self, console: str, has_booted: bool = False) -> str | None:
        known = next((cause for sign, cause in _CAUSES.items() if sign in console), None)
        crash = _CRASH.search(plain(console))
        return known or (f"The guest crashed. Tart says: {crash[1]}" if crash else None)

    @property
    def _host(self) -> VmHost:
        return cast("VmHost", self._config().host)

    def _prefix(self, host: str | None = None) -> str:
        """No part of a name can hold a `+`, so one host's prefix never begins another's."""
        config = self._config()
        return f"stablehand+{config.install_id}+{(host or config.name).lower()}+"

    def _vm_of(self, guest: Path) -> str:
        return self._prefix() + guest.name

    def _record_of(self, image: str) -> Path:
        return self._folder / "images" / digest(image)

    def _base_of(self, image: str) -> str:
        """Return the name of our own copy of a remote image, or an empty string."""
        try:
            return self._record_of(image).read_text("utf-8")
        except FileNotFoundError:
            return ""

    async def _renew_base(self, image: str) -> None:
        """Clone a pulled image, since `tart get` opens only local VMs, and Tart evicts its cache.

        Each version has a name of its own, so a launch that is cloning the last one is undisturbed.
        """
        base = f"{self._prefix()}image+{digest(await _tart('fqn', image))}"
        if base not in await _states():
            await _tart("clone", image, base)
        self._record_of(image).parent.mkdir(parents=True, exist_ok=True)
        self._record_of(image).write_text(base, "utf-8")


def _is_remote(image: str) -> bool:
    return "/" in image


def _too_small(error: str) -> str | None:
    if not (minimum := re.search(r"should have (\d+) (CPU|bytes)", error)):
        return None
    setting, least = (
        ("cpus", minimum[1]) if minimum[2] == "CPU" else ("memory", exact_size(int(minimum[1])))
    )
    return f"the image needs a larger guest. Set the pool's or the host's `{setting}` to {least}"


def has_tart() -> bool:
    return bool(shutil.which("tart", path=_path()))


def _path() -> str:
    return f"{os.environ.get('PATH', os.defpath)}:{_HOMEBREW}"


def _environment() -> dict[str, str]:
    """Without the last variable, Tart would delete the user's cached images to make room."""
    return os.environ | {"PATH": _path(), "TART_NO_AUTO_PRUNE": "1"}


async def _tart(*arguments: str, unless: Collection[str] = ()) -> str:
    """Return what Tart prints, or its error if that holds a text in `unless`. Raise any other."""
    try:
        return await run(["tart", *arguments], env=_environment(), timeout=COMMAND_DEADLINE)
    except subprocess.TimeoutExpired:
        raise BackendError(f"`tart {arguments[0]}` did not end in time") from None
    except OSError as error:
        raise BackendError(f"Tart cannot be run: {error.strerror}") from None
    except BackendError as error:
        if any(text in str(error) for text in unless):
            return str(error)
        raise


async def _tart_again(*arguments: str) -> str:
    """Run a command that reads every VM, and so can fail while another VM is changed or deleted."""
    with suppress(BackendError):
        return await _tart(*arguments)
    await asyncio.sleep(RACE_PAUSE)
    return await _tart(*arguments)


async def _states() -> dict[str, str]:
    listed = json.loads(await _tart_again("list", "--source", "local", "--format", "json"))
    return {vm["Name"]: vm["State"] for vm in listed}


async def _running() -> list[str]:
    return [vm for vm, state in (await _states()).items() if state == "running"]


async def _facts(vm: str) -> dict[str, Any]:
    return dict(json.loads(await _tart("get", "--format", "json", "--", vm)))


async def _count_macos(vms: Collection[str]) -> int:
    count = 0
    for vm in vms:
        with suppress(BackendError):  # Its owner may have deleted the VM since it was listed.
            count += (await _facts(vm))["OS"] == "darwin"
    return count


async def _pull(image: str, progress: Callable[[str], None]) -> None:
    process = await asyncio.create_subprocess_exec(
        *("tart", "pull", "--", image),
        env=_environment(),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    assert process.stdout
    last = ""
    try:
        async for printed in process.stdout:
            line = plain(printed.decode(errors="replace")).strip()
            if re.fullmatch(r"\d+%", line):
                progress(line)
            elif line and not last.startswith("Error: "):  # Only hints follow an error.
                last = line
        if code := await process.wait():
            raise BackendError(last.removeprefix("Error: ")[:500] or f"tart ended with {code}")
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
