"""Keeps each host on the right runner version, and reads GitHub's cut-offs for old versions."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from app.clock import Clock
from app.demand import Demand
from app.github.client import GitHub, Owner
from app.model.host import CutOff, Platform
from app.model.instance import Release, version_key
from app.model.reason import Reason, because
from app.model.runner import Event, EventCode, Runner
from app.retry import RetryableError, RetryQueue, Task
from app.scaler.hosts.backend import BackendError
from app.scaler.hosts.hosts import Hosts
from app.scaler.hosts.monitor import HostMonitor
from app.settings.live import LiveSettings

REFRESH_INTERVAL = 6 * 3600.0
# A release that cannot start is retried this often, since GitHub may publish it again.
MENDING_INTERVAL = 300.0
LOST_INTERVAL = 5.0


class FixedVersion(NamedTuple):
    """A runner version that does not follow GitHub's releases, and so can reach its cut-off."""

    version: str
    pool: str | None = None  # This is None for the version that the host itself installs.


class Packages:
    def __init__(
        self, github: GitHub, demand: Demand, hosts: Hosts, settings: LiveSettings, clock: Clock
    ) -> None:
        self.problems: dict[str, Reason] = {}  # The keys are host names.
        self._github = github
        self._demand = demand
        self._monitors = hosts.monitors
        self._settings = settings
        self._clock = clock
        # These map a host's name to the time of its last fetch or check, and what that was for.
        self._fetched: dict[str, tuple[float, object]] = {}
        self._checked: dict[str, tuple[float, object]] = {}
        self._attempts: Counter[str] = Counter()
        # This maps a host and a pool to the runner version that their containers last printed.
        self._seen: dict[tuple[str, str], str] = {}
        self._cut_offs: dict[str, list[CutOff]] = {}

    @property
    def cut_offs(self) -> list[CutOff]:
        return [
            each
            for host in self._monitors
            for each in self._cut_offs.get(host, ())
            if FixedVersion(each.version, each.pool) in self._fixed_versions(host)
        ]

    def runner_event(self, runner: Runner, event: Event) -> None:
        if event.reason.code == EventCode.DEPRECATED:
            self._fetched.pop(runner.host, None)
        monitor = self._monitors.get(runner.host)
        instance = monitor.instances.get(runner.name) if monitor else None
        if instance and instance.version and runner.pool:
            self._seen[runner.host, runner.pool] = instance.version

    def keep_fresh(self, queue: RetryQueue) -> None:
        self.problems = {host: why for host, why in self.problems.items() if host in self._monitors}
        for host in filter(self._is_due, self._monitors):
            doing, work = f"fetching the runner for host {host}", partial(self._if_due, host)
            queue.ensure(Task(("package", host), doing, work, longest_retry=15))
        for host in filter(self._needs_check, self._monitors):
            doing, work = f"reading the cut-off for host {host}", partial(self._check, host)
            queue.ensure(Task(("cut-off", host), doing, work, longest_retry=MENDING_INTERVAL))

    async def refresh(self, host: str) -> None:
        monitor = self._monitors[host]
        purpose = self._purpose(host)
        try:
            backend = await monitor.backend()
            await backend.pull_images()
            if monitor.config.needs_release:
                release = await self._release(monitor)
                if self._monitors.get(host) is not monitor:  # The host left the settings meanwhile.
                    return
                await backend.prepare(release)
        except RetryableError as error:
            self._attempts[host] += 1
            self.problems[host] = because(EventCode.NOT_FETCHED, host=host, error=str(error))
            raise
        self.problems.pop(host, None)
        self._fetched[host] = self._clock.monotonic(), purpose
        await monitor.report_now()
        monitor.wake.set()

    async def _if_due(self, host: str) -> None:
        if self._is_due(host):
            await self.refresh(host)

    def _is_due(self, host: str) -> bool:
        monitor, live = self._monitors.get(host), self._settings.current.autoscale == "live"
        if not (live and monitor and monitor.state.heartbeat_at) or monitor.state.problem:
            return False
        at, purpose = self._fetched.get(host, (0.0, None))
        report = monitor.state.report
        interval = MENDING_INTERVAL if report.rejected or report.blocked else REFRESH_INTERVAL
        # If a fetch has already worked, the host has since lost its package or image.
        if report.preparing:
            interval = LOST_INTERVAL
        other = purpose != self._purpose(host)
        return (other or self._clock.monotonic() >= at + interval) and any(self._owners(host))

    def _purpose(self, host: str) -> object:
        monitor = self._monitors[host]
        return monitor, monitor.config.images, monitor.host.runner_version

    async def _release(self, monitor: HostMonitor) -> Release:
        settings, platform = monitor.host, monitor.state.report.platform
        owner = self._owner(monitor.config.name)
        listed = await self._listed(owner, platform)
        if (pinned := settings.runner_version) is None or pinned == listed.version:
            return listed
        if settings.images_hold_the_runner:  # An image needs only the version.
            return Release(pinned, platform, "", None)
        return await self._github.runner_release(owner, listed, pinned)

    async def _listed(self, owner: Owner, platform: Platform) -> Release:
        for listed in await self._github.runner_downloads(owner):
            if release := listed.to_release(platform):
                return release
        raise BackendError(f"GitHub lists no runner for {platform.os} on {platform.arch}.")

    def _fixed_versions(self, host: str) -> list[FixedVersion]:
        """Return the version that the host is held at, and the versions in its pools' images."""
        monitor, settings = self._monitors[host], self._settings.current
        held = _held_version(monitor)
        versions = [FixedVersion(held)] if held else []
        # A Pod's template can name an image too.
        has_image = monitor.host.build.image or getattr(monitor.host, "pod_template_file", None)
        for name, pool in settings.pools.items():
            seen = self._seen.get((host, name)) if host in settings.hosts_of(pool) else None
            if seen and seen != held and (pool.image or has_image):
                versions.append(FixedVersion(seen, name))
        return versions

    def _needs_check(self, host: str) -> bool:
        at, checked = self._checked.get(host, (0.0, None))
        versions = self._fixed_versions(host)
        is_due = checked != versions or self._clock.monotonic() >= at + REFRESH_INTERVAL
        return bool(versions) and is_due and any(self._owners(host))

    async def _check(self, host: str) -> None:
        if host not in self._monitors:
            return
        versions, owner, found = self._fixed_versions(host), self._owner(host), []
        try:
            listed = await self._listed(owner, self._monitors[host].state.report.platform)
        except RetryableError:
            self._attempts[host] += 1
            raise
        newest = listed.version
        for version, pool in versions:
            is_outdated = version_key(version) < version_key(newest)
            if is_outdated and (ending := await self._github.runner_deprecation(owner, version)):
                found.append(CutOff(host, version, newest, ending.at, pool))
        self._cut_offs[host], self._checked[host] = found, (self._clock.monotonic(), versions)

    def _owner(self, host: str) -> Owner:
        owners = list(self._owners(host))
        if not owners:
            raise BackendError("The App may not manage runners for any repo that this host serves.")
        # Each retry asks another owner, so that one failing repo does not stop a whole host.
        return owners[self._attempts[host] % len(owners)]

    def _owners(self, host: str) -> Iterator[Owner]:
        """Yield the repos and organizations whose runner downloads the App may list for a host."""
        settings, directory = self._settings.current, self._demand.repos.directory
        for pool in settings.pools.values():
            for repo in directory.repos.values() if host in settings.hosts_of(pool) else ():
                owner = directory.runners_owner(repo.target(pool.scope))
                if owner and not repo.archived and pool.serves(repo.name):
                    yield owner


def _held_version(monitor: HostMonitor) -> str | None:
    """Return the version that a pin, or a newer release that cannot start, holds the host at."""
    if not monitor.config.needs_release:  # Every pool on the host brings its own image.
        return None
    rejected = monitor.state.report.rejected
    return rejected.serving if rejected else monitor.host.runner_version
