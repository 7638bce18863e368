"""Watches one host in a task of its own, so that a slow host delays no other."""

import asyncio
import logging
import math
from collections.abc import Callable
from dataclasses import replace

from app.clock import Clock, DutyCycle
from app.model.host import HostState, Site
from app.model.instance import Adoptions, Instance
from app.model.size import JobSize
from app.scaler.hosts.backend import Backend, BackendError, HostConfig, OpenBackend
from app.scaler.hosts.known import HostKey
from app.settings import Host
from app.tasks import background

log = logging.getLogger(__name__)

BUSY_INTERVAL = 2.0
IDLE_INTERVAL = 5.0
REPORT_INTERVAL = 1.0
ANSWER_TIMEOUT = 30.0
# The rest is kept short, since a slow look may only have waited for the network.
LONGEST_REST = 0.25


class HostMonitor:
    def __init__(self, config: HostConfig, clock: Clock, looked: Callable[[], None]) -> None:
        self.config = config  # This is the latest config that has the host at this address.
        self.state = HostState()
        self.site: Site | None = None  # This is None until the host has answered.
        self.may_purge = self.is_purged = False  # Only a former host is purged.
        self.successor: str | None = None
        self.instances: dict[str, Instance] = {}
        # These runners were already on the host at `seen_since`.
        self.first_listed: frozenset[str] = frozenset()
        self.adoptions = Adoptions()
        self.sizes: dict[str, JobSize] = {}  # This maps a runner's name to its job's size.
        # This turns true once any runner on the host has listened for jobs.
        self.has_listened = False
        self.seen_since = math.inf  # The host has answered every look since this time.
        # This maps a runner's key to when a step changed it, until a later look has seen the
        # change.
        self.changed_at: dict[str, float] = {}
        self.wake = asyncio.Event()
        self._clock = clock
        self._looked = looked
        self._backend: Backend | None = None
        self._configured = config
        self._resized = asyncio.Event()
        self._reported_at = -math.inf

    @property
    def host(self) -> Host:
        return self.config.host

    @property
    def key(self) -> HostKey:
        return HostKey(self.config.name, self.host.address)

    @property
    def is_former(self) -> bool:
        return self.config.is_former

    @property
    def has_answered(self) -> bool:
        """Whether the host lists its runners or is known to be down."""
        return self.is_listing or self.state.problem is not None

    @property
    def has_started(self) -> bool:
        """Whether the host's backend is open or has failed to open."""
        return self._backend is not None or self.has_answered

    def reconfigure(self, config: HostConfig) -> None:
        if config.is_former != self.is_former:
            self.state, self.may_purge = HostState(problem=self.state.problem), False
            self._reported_at = -math.inf
        if config != self.config:
            self.config = config
            self.wake.set()

    async def backend(self) -> Backend:
        """Return the host's backend, after giving it the latest settings."""
        if self._backend is None:
            raise BackendError(self.state.problem or f"Host {self.config.name} is not ready yet.")
        if self._configured is not (config := self.config):
            await self._backend.configure(config)
            self._configured = config
        return self._backend

    @property
    def is_listing(self) -> bool:
        return self.seen_since < math.inf

    def knows_about(self, name: str) -> bool:
        """Return whether `instances` is newer than the last step taken for this runner."""
        return self.is_listing and name not in self.changed_at

    def resize(self, sizes: dict[str, JobSize]) -> None:
        if sizes != self.sizes:
            self.sizes = sizes
            self._resized.set()

    def shift(self, seconds: float) -> None:
        self.seen_since += seconds
        if heartbeat_at := self.state.heartbeat_at:
            self.state = replace(self.state, heartbeat_at=heartbeat_at + seconds)

    async def run(self, open_backend: OpenBackend) -> None:
        duty, name = DutyCycle(self._clock, LONGEST_REST), self.config.name
        try:
            async with open_backend(self.config) as self._backend, background() as tasks:
                tasks.create_task(self._listen(self._backend), name=f"news of {name}")
                tasks.create_task(self._tell_sizes(self._backend), name=f"sizes on {name}")
                while not self.is_purged:
                    began = self._clock.monotonic()
                    await self._look(began)
                    self._looked()
                    await duty.rest(began)
                    pause = BUSY_INTERVAL if self.instances else IDLE_INTERVAL
                    await self._clock.wait(self.wake, pause)
        except BackendError as error:
            self._set_problem(str(error))
            self._looked()

    async def report_now(self) -> None:
        report = await (await self.backend()).report()
        self._reported_at = self._clock.monotonic()
        self._set_problem(None)
        self.state = HostState(report, self._clock.now())

    async def _listen(self, backend: Backend) -> None:
        while True:
            try:
                await backend.changed()
            except BackendError:  # The next look at the host reports the error.
                await self._clock.sleep(BUSY_INTERVAL)
            self.wake.set()

    async def _tell_sizes(self, backend: Backend) -> None:
        while True:
            await self._resized.wait()
            self._resized.clear()
            try:
                await backend.resize(self.sizes)
            except BackendError:  # The next look at the host reports the error.
                self._resized.set()
                await self._clock.sleep(BUSY_INTERVAL)

    async def _look(self, began: float) -> None:
        """List the host's runners, and then read its report.

        The runners come first because they need looking after even if the report fails.
        """
        listed = False
        try:
            async with asyncio.timeout(ANSWER_TIMEOUT):
                backend, site = await self.backend(), self.site
                if not (self.is_listing and site and site.id):
                    site = await _site_of(backend)
                instances, self.adoptions = await backend.instances(), await backend.adopted()
                self.site = self.site if site == self.site else site
                self.instances = {instance.name: instance for instance in instances}
                if not self.is_listing:
                    self.first_listed = frozenset(self.instances)
                self.changed_at = {name: at for name, at in self.changed_at.items() if at >= began}
                self.seen_since, listed = min(self.seen_since, self._clock.now()), True
                self.has_listened |= any(each.listened or each.took_job for each in instances)
                if not self.is_former and began - self._reported_at >= REPORT_INTERVAL:
                    await self.report_now()
            if self.is_former:
                await self._purge_if_empty(backend)
        except (BackendError, TimeoutError) as error:
            self.seen_since = self.seen_since if listed else math.inf
            self._set_problem(str(error) or f"No answer came within {ANSWER_TIMEOUT:.0f} s.")

    async def _purge_if_empty(self, backend: Backend) -> None:
        """Purge a former host that has no runners.

        Removing caches can take minutes, so no timeout applies.
        """
        if self.may_purge and not self.instances and not self.changed_at:
            await backend.purge(self.successor)
            self.is_purged = True
            log.info("nothing is left of the former host %s", self.config.name)
        self._set_problem(None)

    def _set_problem(self, problem: str | None) -> None:
        if problem and problem != self.state.problem:
            log.warning("host %s is down: %s", self.config.name, problem)
        elif self.state.problem and not problem:
            log.info("host %s is back", self.config.name)
        self.state = replace(self.state, problem=problem)


async def _site_of(backend: Backend) -> Site:
    """Return the host's site, or an empty one if the host cannot store a site id.

    A host with a read-only disk, for example, still has runners to watch.
    """
    try:
        return await backend.site()
    except BackendError:
        return Site()
