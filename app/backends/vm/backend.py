"""Starts, lists and removes a host's guests. All that it must remember is in their folders."""

import asyncio
import re
import shutil
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from pathlib import Path
from typing import cast

from app.backends.base import BackendContext, BaseBackend, contained
from app.backends.downloads import DownloadCache
from app.backends.machine import Meter, this_platform
from app.backends.machine.disks import DiskUse
from app.backends.process.foreign import ForeignJobs
from app.backends.process.layout import install
from app.backends.process.roots import site_id
from app.backends.vm.driver import SCRIPTS, driver_for
from app.backends.vm.guest import Guest
from app.backends.vm.images import GuestImages, ImageState
from app.backends.vm.launch import hardware_for, runner_plan
from app.backends.vm.packages import GuestPackages
from app.model.cache import KeptCache
from app.model.host import HostReport, Platform, Site
from app.model.instance import Instance, LaunchSpec, Release, RunnerLogs
from app.model.problem import Problem, as_sentence, warning
from app.scaler.hosts.backend import BackendError, HostConfig
from app.settings.hosts import VmHost
from app.tasks import uninterrupted

WATCH_INTERVAL = 0.1
PRUNE_INTERVAL = 600.0


def folder_of(config: HostConfig) -> Path:
    return config.state_dir / "vms" / config.install_id / config.name


def install_scripts(folder: Path) -> Path:
    """Put the supervisor and its helper into a host's folder, and return the supervisor."""
    install({name: text.encode() for name, text in SCRIPTS.items()}, folder / "scripts")
    return folder / "scripts" / "supervisor.py"


class VmBackend(BaseBackend):
    def __init__(self, context: BackendContext) -> None:
        super().__init__(context)
        self._folder = folder_of(context.config)
        self._driver = driver_for(lambda: context.config, self._folder)
        self._images = GuestImages(context, self._driver)
        self._cache = DownloadCache(context, self._folder / "downloads")
        self._meter, self._foreign = Meter(), ForeignJobs(context)
        self._packages: dict[Platform, GuestPackages] = {}
        self._guests = {path.name: Guest(path) for path in self._folder.glob("guests/*/")}
        self._turns: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._pruned_at = time.monotonic() - PRUNE_INTERVAL
        self._site_id = ""
        self._has_guests = asyncio.Event()
        context.spawn(self._watch(), "watch the guests")

    async def aclose(self) -> None:
        await self._images.aclose()
        await self._cache.aclose()

    async def site(self) -> Site:
        with self._call():
            config = self._context.config
            self._site_id = self._site_id or f"vms-{site_id(config.state_dir, config.install_id)}"
            hosts = sorted(folder.name for folder in self._folder.parent.glob("*/"))
            return Site(self._site_id, tuple(hosts))

    async def purge(self, successor: str | None) -> None:
        with self._call():
            if self._guests:
                raise BackendError("it still has guests")
            # On a Mac, a name that differs only in its letter case names the same folder.
            heir = self._folder.with_name(successor or self._context.host)
            if successor and heir.exists() and heir.samefile(self._folder):
                return
            # An agent removes the folder that holds the site's id, which must not be made again.
            await self.site()
            await self.aclose()
            if not self._driver.lacks():
                await self._driver.prune((), tuple)
            with suppress(FileNotFoundError):
                await asyncio.to_thread(shutil.rmtree, self._folder)
            with suppress(OSError):
                self._folder.parent.rmdir()

    async def report(self) -> HostReport:
        with self._call():
            if lack := self._driver.lacks():
                raise BackendError(lack)
            if self._images.may_pull:  # The doctor's backend must not open a cache of its own.
                await self._keep_house()
            images = await self._images.needed()
            platform = self._platform(images)
            packages = self._packages_for(platform)
            report = HostReport(
                platform,
                await self._meter.read([(self._driver.disk_folder, DiskUse.RUNNERS)]),
                await self._foreign.count(),
                preparing=packages.awaited,
                problems=tuple(self._cache.problems()),
                rejected=packages.rejected,
                downloads=self._cache.report(),
            )
            if platform.os == "macOS":
                report = replace(
                    report, macos_places=await self._driver.macos_places(self._folders)
                )
            return _with_images(report, images)

    async def pull_images(self) -> None:
        with self._call():
            self._images.may_pull = True
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            await self._images.needed()

    async def prepare(self, release: Release) -> None:
        await self.pull_images()
        with self._call():
            config = self._context.config
            packages = self._packages_for(release.platform)
            await packages.prepare(release, config.network, config.downloads.enabled)

    async def start(self, spec: LaunchSpec) -> None:
        if spec.jit_config is None:
            raise BackendError("persistent runners need a process host")
        if not re.fullmatch(r"\w[\w.-]*", spec.name, re.ASCII):
            raise BackendError(f"{spec.name!r} cannot name a guest")
        with self._call():
            async with self._turns[spec.name]:
                if spec.name in self._guests:
                    raise BackendError(f"a guest named {spec.name} exists already")
                guest = self._guests[spec.name] = Guest(self._folder / "guests" / spec.name)
                guest.is_launching = True
                try:
                    await self._launch(guest, spec)
                except BaseException:
                    await uninterrupted(self._remove(guest))
                    raise
                finally:
                    guest.is_launching = False
        self._has_guests.set()
        self._context.changed()

    async def instances(self) -> list[Instance]:
        with self._call():
            for packages in self._packages.values():
                packages.follow_trial()
            found = [guest.instance(self._driver.explain) for guest in self._guests.values()]
            return self._cache.with_downloads(found)

    async def logs(self, name: str) -> RunnerLogs:
        with self._call():
            return guest.logs() if (guest := self._guests.get(name)) else RunnerLogs()

    async def stop(self, name: str) -> None:
        with self._call():
            async with self._turns[name]:
                if guest := self._guests.get(name):
                    await self._remove(guest)
            self._turns.pop(name, None)
        self._context.changed()

    async def caches(self) -> list[KeptCache]:
        return self._cache.caches()

    async def clear_caches(self, names: list[str]) -> None:
        await self._cache.clear(names)

    @property
    def _host(self) -> VmHost:
        return cast("VmHost", self._context.config.host)

    def _call(self) -> AbstractContextManager[None]:
        return contained(f"the virtual machines in {self._folder} cannot be managed")

    def _folders(self) -> list[Path]:
        return [guest.folder for guest in self._guests.values()]

    def _platform(self, images: Sequence[ImageState]) -> Platform:
        found = (image.found.platform for image in images if image.found)
        return next(found, self._host.likely_platform(this_platform()))

    def _packages_for(self, platform: Platform) -> GuestPackages:
        if platform not in self._packages:
            folder = self._folder / "packages" / f"{platform.os}-{platform.arch}"
            self._packages[platform] = GuestPackages(folder, self._driver, self._context.changed)
        return self._packages[platform]

    async def _launch(self, guest: Guest, spec: LaunchSpec) -> None:
        name = spec.build.image or self._host.image or ""
        state = await self._images.state_of(name)
        if not (image := state.found):
            raise BackendError(state.failure or f"the image {name} has not been pulled yet")
        if image.platform != (platform := self._platform(await self._images.needed())):
            raise BackendError(_other_platform(state, platform))
        packages = self._packages_for(platform)
        if not (package := packages.for_guest(guest)):
            raise BackendError(packages.awaited)
        hardware = hardware_for(spec.build, self._host)
        guest.folder.mkdir(mode=0o700, parents=True)
        try:
            await self._driver.clone(guest.folder, image, hardware)
        except BackendError:
            self._images.doubt(name)
            raise
        cache = self._cache if await self._cache.open() else None
        boot = self._driver.boot(guest.folder, hardware, package.path)
        plan = runner_plan(self._context, spec, boot, package, cache, guest.folder)
        await guest.launch(install_scripts(self._folder), plan)

    async def _remove(self, guest: Guest) -> None:
        await guest.power_off()
        for packages in self._packages.values():
            packages.follow_trial()
        if guest.folder.exists():
            await self._driver.delete(guest.folder)
            await asyncio.to_thread(shutil.rmtree, guest.folder)
        self._cache.forget(guest.name)
        del self._guests[guest.name]

    async def _keep_house(self) -> None:
        await self._cache.open()
        self._cache.keep_within(self._host.cache_budget)
        if time.monotonic() >= self._pruned_at + PRUNE_INTERVAL and not self._images.is_pulling:
            self._pruned_at = time.monotonic()
            with suppress(BackendError):  # What cannot be removed now is tried again later.
                await self._driver.prune(self._images.names, self._folders)

    async def _watch(self) -> None:
        """Announce what the supervisors record, since they cannot call the daemon."""
        seen: object = None
        while True:
            with suppress(OSError):
                if (news := [guest.news() for guest in self._guests.values()]) != seen:
                    seen = news
                    self._context.changed()
            self._has_guests.clear()
            await (asyncio.sleep(WATCH_INTERVAL) if self._guests else self._has_guests.wait())


def _with_images(report: HostReport, images: Sequence[ImageState]) -> HostReport:
    """One pool's image that cannot be had does not stop the other pools."""
    failures = list(_failures(images, report.platform))
    if images and len(failures) == len(images):
        return replace(report, blocked=failures[0], preparing=None)
    if awaited := next((each for each in images if not (each.found or each.failure)), None):
        progress = f"pulling {awaited.name}: {awaited.progress or 'connecting'}"
        pulling = progress if awaited.pulling else f"{awaited.name} is still to be pulled"
        return replace(report, preparing=pulling)
    return replace(report, problems=(*report.problems, *_image_problems(failures, images)))


def _failures(images: Sequence[ImageState], platform: Platform) -> Iterator[str]:
    for image in images:
        if image.found and image.found.platform != platform:
            yield _other_platform(image, platform)
        elif image.failure and not image.found:
            yield image.failure


def _other_platform(image: ImageState, platform: Platform) -> str:
    return (
        f"the image {image.name} is not for {platform.os}, as the host's first image is. A host "
        "has one kind of guest, so add a second host for this one"
    )


def _image_problems(failures: Sequence[str], images: Sequence[ImageState]) -> Iterator[Problem]:
    if failures:
        headline, step = "A pool's image cannot be used.", "Correct that pool's `image`."
        yield warning("host", "image", headline, step, detail=_sentences(failures))
    if outdated := [image.failure for image in images if image.found and image.failure]:
        headline = "An image cannot be renewed, so guests use the version that is here."
        step = "Correct `image`, or the login to its registry. The pull is repeated every minute."
        yield warning("host", "image-not-renewed", headline, step, detail=_sentences(outdated))


def _sentences(failures: Sequence[str]) -> str:
    return " ".join(as_sentence(each[0].upper() + each[1:]) for each in failures)
