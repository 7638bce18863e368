"""The doctor's checks of a host of virtual machines. Only a guest that boots proves anything."""

import asyncio
import fcntl
import os
import re
import shutil
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import cast

from app.backends.base import contained
from app.backends.checks import INSTALL_ID, HostChecks
from app.backends.machine import Meter, this_platform
from app.backends.machine.disks import DiskUse
from app.backends.output import plain, tail
from app.backends.vm.backend import folder_of, install_scripts
from app.backends.vm.driver import Driver, GuestImage, Hardware, driver_for
from app.backends.vm.guest import Guest
from app.backends.vm.launch import empty_plan, hardware_for
from app.backends.vm.qemu import KVM_FAILURES
from app.model.host import HostReport, HostState
from app.model.problem import CheckResult, Passed, Problem, as_sentence, error, note
from app.model.spec import Build
from app.model.units import duration_text
from app.scaler.hosts.backend import BackendError, HostConfig
from app.settings.hosts import VmHost
from app.tasks import uninterrupted

# Where KVM works, a cloud image's kernel prints its first line within a few seconds.
SILENCE_DEADLINE = 30.0
FOLDER_PREFIX = "stablehand-trial-"
_POLL = 0.1
_KVM_FAILED = re.compile("|".join(map(re.escape, KVM_FAILURES)))
_KVM_REMEDIES = (
    "Turn on virtualization in the firmware, or nested virtualization if this machine is itself "
    "virtual. `emulate = true` needs no KVM, but makes jobs many times slower."
)


class VmChecks(HostChecks):
    async def state(self, config: HostConfig) -> HostState:
        """Ask the driver directly, because the doctor's own backend has none of the images."""
        host, driver = _host(config), _daemons_driver(config)
        if lack := driver.lacks():
            return HostState(problem=lack)
        image = None
        with suppress(BackendError), contained("the image cannot be read"):  # `trial` reports this.
            image = await driver.find(config.images[0] or host.image)
        platform = image.platform if image else host.likely_platform(this_platform())
        reading = await Meter().read([(driver.disk_folder, DiskUse.RUNNERS)])
        return HostState(HostReport(platform, reading))

    async def trial(self, config: HostConfig) -> list[CheckResult]:
        builds = {build.image: build for build in config.builds or [config.host.build]}
        return [await _Trial(config, build).result() for build in builds.values()]


class _Trial:
    """Boots one guest of an image, in a temporary folder and under the doctor's id.

    The daemon therefore neither adopts the guest nor removes it as a stray.
    """

    def __init__(self, config: HostConfig, build: Build) -> None:
        self._config, self._host, self._build = config, _host(config), build
        self._name = build.image or self._host.image
        self._subject = f"host {config.name}"

    async def result(self) -> CheckResult:
        try:
            with contained("the image cannot be read"):
                image = await _daemons_driver(self._config).find(self._name)
        except BackendError as failure:
            headline = as_sentence(f"The image {self._name} cannot be used: {failure}")
            return error(self._subject, "image", headline, "Correct `image` in the config file.")
        if image is None:
            headline = f"The image {self._name} has not been pulled, so no guest was booted."
            step = "The daemon pulls it while autoscale is live. Then run `stablehand doctor`."
            return note(self._subject, "not-pulled", headline, step)
        try:
            with contained("the trial failed"):
                return await self._boot(image)
        except BackendError as failure:
            headline = as_sentence(f"A guest of {self._name} could not be made: {failure}")
            step = self._host.advice_when_down(self._config.name)
            return error(self._subject, "no-guest", headline, step)

    async def _boot(self, image: GuestImage) -> CheckResult:
        await _remove_abandoned(self._config)
        async with _temporary_guest(self._config) as (guest, driver):
            if full := await self._no_place(driver, image):
                return full
            began = time.monotonic()
            await self._launch(guest, driver, image, hardware_for(self._build, self._host))
            while guest.is_running and not self._has_failed(guest, driver, began):
                await asyncio.sleep(_POLL)
            took = duration_text(round(time.monotonic() - began))
            if guest.status().exit_code == 0:
                return Passed(self._subject, f"A guest of {self._name} booted in {took}.")
            # Another guest may have taken the last place meanwhile.
            full = None if guest.is_running else await self._no_place(driver, image)
            return full or self._fault(guest, driver, took)

    async def _launch(
        self, guest: Guest, driver: Driver, image: GuestImage, hardware: Hardware
    ) -> None:
        await driver.clone(guest.folder, image, hardware)
        plan = empty_plan(driver.boot(guest.folder, hardware, None), hardware)
        # If this process is killed, the supervisor ends the guest by itself.
        plan["lifetime"] = self._host.start_timeout + SILENCE_DEADLINE
        await guest.launch(install_scripts(guest.folder.parents[1]), plan)

    async def _no_place(self, driver: Driver, image: GuestImage) -> Problem | None:
        if image.platform.os != "macOS" or await driver.macos_places(tuple) != 0:
            return None
        headline = "The Mac already runs two macOS guests, so no third was booted."
        step = "Run `stablehand doctor` again when one of them has ended."
        return note(self._subject, "no-place", headline, step)

    def _has_failed(self, guest: Guest, driver: Driver, began: float) -> bool:
        """A hypervisor keeps running after some failures, which only the console then shows."""
        seconds, console = time.monotonic() - began, _console(guest)
        is_silent = seconds >= SILENCE_DEADLINE and self._kvm_is_silent(guest)
        has_cause = bool(_KVM_FAILED.search(console) or driver.explain(console))
        return is_silent or has_cause or seconds >= self._host.start_timeout

    def _kvm_is_silent(self, guest: Guest) -> bool:
        if not (self._uses_kvm and guest.is_running) or guest.status().booted:
            return False
        # A KVM that cannot run a kernel may still run the BIOS, which ends with these words.
        return not _console(guest).rpartition("Booting from Hard Disk...")[2]

    @property
    def _uses_kvm(self) -> bool:
        return self._host.hypervisor == "qemu" and not self._host.emulate

    def _fault(self, guest: Guest, driver: Driver, took: str) -> Problem:
        console, topic = _console(guest), "no-boot"
        headline = f"A guest of {self._name} did not boot."
        if (failed := _KVM_FAILED.search(console)) or self._kvm_is_silent(guest):
            sign = f'QEMU says "{failed[0]}"' if failed else f"a guest printed nothing in {took}"
            headline = f"/dev/kvm exists, but does not work: {sign}."
            return error(self._subject, "kvm", headline, _KVM_REMEDIES)
        if cause := driver.explain(console):
            step = cause
        elif not guest.is_running:
            headline = f"A guest of {self._name} stopped before it had booted."
            step = "Correct the cause that its console shows, or try another image."
        else:
            topic, headline = "no-answer", f"A guest of {self._name} did not answer in {took}."
            helper = "Tart's guest agent" if self._host.hypervisor == "tart" else "cloud-init"
            step = f"Use an image that has {helper}. If this one has, raise `start_timeout`."
            if self._uses_kvm:
                step += f" If Linux itself never started, KVM does not work. {_KVM_REMEDIES}"
        output = tail(f"{console}\n{guest.status().last_refusal}")
        return error(self._subject, topic, headline, step, output=output)


def _host(config: HostConfig) -> VmHost:
    return cast("VmHost", config.host)


def _console(guest: Guest) -> str:
    return plain((guest.folder / "console").read_text("utf-8", errors="replace")).strip()


def _daemons_driver(config: HostConfig) -> Driver:
    """Return a driver that sees the images which the daemon has pulled. It is only asked."""
    return driver_for(lambda: config, folder_of(config))


def _trial_driver(config: HostConfig, folder: Path) -> Driver:
    """The host's name is left out, so that any later trial can remove this driver's VM."""
    own = replace(config, name="trial", install_id=INSTALL_ID)
    return driver_for(lambda: own, folder)


@asynccontextmanager
async def _temporary_guest(config: HostConfig) -> AsyncIterator[tuple[Guest, Driver]]:
    folder = Path(tempfile.mkdtemp(prefix=FOLDER_PREFIX))
    guest = Guest(folder / "guests" / folder.name.removeprefix(FOLDER_PREFIX))
    with _locked(folder):
        try:
            guest.folder.mkdir(parents=True)
            yield guest, _trial_driver(config, folder)
        finally:
            await uninterrupted(_remove(config, guest))


async def _remove_abandoned(config: HostConfig) -> None:
    """Remove what is left of trials whose process was killed."""
    for folder in Path(tempfile.gettempdir()).glob(f"{FOLDER_PREFIX}*"):
        with suppress(OSError, BackendError):
            # A trial makes its guest's folder only once it holds the lock.
            if folder.lstat().st_uid == os.geteuid() and (guests := [*folder.glob("guests/*")]):
                with _locked(folder):
                    for guest in guests:
                        await _remove(config, Guest(guest))


async def _remove(config: HostConfig, guest: Guest) -> None:
    folder = guest.folder.parents[1]
    await guest.power_off()
    await _trial_driver(config, folder).delete(guest.folder)
    await asyncio.to_thread(shutil.rmtree, folder)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
