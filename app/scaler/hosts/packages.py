"""Keeping each host on the runner version that GitHub lists, well inside its 30 days."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

from app.clock import Clock
from app.demand import Demand
from app.github.client import GitHub, Owner
from app.model.host import Platform
from app.model.instance import Release
from app.model.reason import Reason, because
from app.model.runner import Event, Runner
from app.retry import RetryableError, RetryQueue, Task
from app.scaler.hosts.backend import BackendError
from app.scaler.hosts.hosts import Hosts
from app.settings.live import LiveSettings

REFRESH_INTERVAL = 6 * 3600.0
LOST_INTERVAL = 5.0


class Packages:
    def __init__(
        self, github: GitHub, demand: Demand, hosts: Hosts, settings: LiveSettings, clock: Clock
    ) -> None:
        self.problems: dict[str, Reason] = {}  # by host
        self._github = github
        self._demand = demand
        self._monitors = hosts.monitors
        self._settings = settings
        self._clock = clock
        self._fetched: dict[str, tuple[float, object]] = {}  # by host: when, and for what
        self._attempts: Counter[str] = Counter()

    def runner_event(self, runner: Runner, event: Event) -> None:
        if event.reason.code == "deprecated":
            self._fetched.pop(runner.host, None)

    def keep_fresh(self, queue: RetryQueue) -> None:
        self.problems = {host: why for host, why in self.problems.items() if host in self._monitors}
        for host in filter(self._is_due, self._monitors):
            doing, work = f"fetching the runner for host {host}", partial(self._if_due, host)
            queue.ensure(Task(("package", host), doing, work, longest_retry=15))

    async def refresh(self, host: str) -> None:
        monitor = self._monitors[host]
        purpose = monitor, monitor.config.images
        try:
            backend = await monitor.backend()
            await backend.pull_images()
            if None in monitor.config.images:
                await backend.prepare(await self._release(host, monitor.state.report.platform))
        except RetryableError as error:
            self._attempts[host] += 1
            self.problems[host] = because("not-fetched", host=host, error=str(error))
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
        # A host that is preparing after a fetch has since lost its package or image.
        interval = LOST_INTERVAL if monitor.state.report.preparing else REFRESH_INTERVAL
        other = purpose != (monitor, monitor.config.images)
        return (other or self._clock.monotonic() >= at + interval) and any(self._owners(host))

    async def _release(self, host: str, platform: Platform) -> Release:
        owners = list(self._owners(host))
        if not owners:
            raise BackendError("The App may not manage runners for any repo that this host serves.")
        # Each retry asks another, so that one failing repo does not stop a whole host.
        owner = owners[self._attempts[host] % len(owners)]
        for listed in await self._github.runner_downloads(owner):
            if release := listed.to_release(platform):
                return release
        raise BackendError(f"GitHub lists no runner for {platform.os} on {platform.arch}.")

    def _owners(self, host: str) -> Iterator[Owner]:
        """Where the App may ask for the list of downloads on this host's behalf."""
        settings, directory = self._settings.current, self._demand.repos.directory
        for pool in settings.pools.values():
            for repo in directory.repos.values() if host in settings.hosts_of(pool) else ():
                owner = directory.runners_owner(repo.target(pool.scope))
                if owner and not repo.archived and pool.serves(repo.name):
                    yield owner
