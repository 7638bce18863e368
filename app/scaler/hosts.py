"""Keeping an eye on each host, in a task of its own so that a slow one delays no other."""

import asyncio
import logging
from collections.abc import Callable, Collection
from dataclasses import replace

import hooks
from app.backends.base import Backend, BackendContext, BackendError, Instance, Phase
from app.backends.process import Adopted, ProcessBackend
from app.backends.registry import backend_for
from app.clock import Clock
from app.model.host import HostState
from app.model.runner import Runner
from app.settings import Host, Settings

log = logging.getLogger(__name__)

BUSY_INTERVAL = 2.0
IDLE_INTERVAL = 5.0
REPORT_INTERVAL = 1.0
ANSWER_TIMEOUT = 30.0
_ADDRESS = {"backend", "url", "tls_dir", "kubeconfig", "context", "namespace"}


class Link:
    """One host's backend, and what it last showed."""

    def __init__(
        self, name: str, settings: Settings, install_id: str, clock: Clock, seen: Callable[[], None]
    ) -> None:
        self.name = name
        self.settings = settings  # the latest in which the host is where this link found it
        self.state = HostState()
        self.instances: dict[str, Instance] = {}
        self.adopted: list[Adopted] = []
        self.has_looked = False
        self.has_listened = False  # any runner, ever
        self._touched: dict[str, float] = {}  # runners acted on since the last good look began
        self._clock = clock
        self._seen = seen
        self._wake = asyncio.Event()
        self._backend: Backend | None = None
        self._reported_at = float("-inf")
        self._context = BackendContext(
            name, lambda: self.settings, install_id, hooks.FOLDER, self.look_again
        )

    @property
    def host(self) -> Host:
        return self.settings.hosts[self.name]

    @property
    def backend(self) -> Backend:
        if self._backend is None:
            raise BackendError(self.state.problem or f"Host {self.name} is not ready yet.")
        return self._backend

    @property
    def process_backend(self) -> ProcessBackend | None:
        return self._backend if isinstance(self._backend, ProcessBackend) else None

    def look_again(self) -> None:
        self._wake.set()

    def touched(self, name: str) -> None:
        self._touched[name] = self._clock.monotonic()
        self.look_again()

    def knows_about(self, name: str) -> bool:
        """False while `instances` may be older than the last step taken for that runner."""
        return self.has_looked and name not in self._touched

    def shift(self, seconds: float) -> None:
        if heartbeat_at := self.state.heartbeat_at:
            self.state = replace(self.state, heartbeat_at=heartbeat_at + seconds)

    def fits(self, settings: Settings) -> bool:
        """Whether `settings` still have this host, at the same address."""
        host = settings.hosts.get(self.name)
        return host is not None and _address(host) == _address(self.host)

    async def run(self) -> None:
        try:
            backend = backend_for(self._context)
        except BackendError as error:
            self._set_problem(str(error))
            return
        async with backend as self._backend:
            while True:
                await self._look()
                self._seen()
                await self._clock.wait(
                    self._wake, BUSY_INTERVAL if self.instances else IDLE_INTERVAL
                )

    async def _look(self) -> None:
        """Runners first: they still need looking after on a host that can start no more."""
        began = self._clock.monotonic()
        try:
            async with asyncio.timeout(ANSWER_TIMEOUT):
                instances = await self.backend.instances()
                self.adopted = await self.process_backend.adopted() if self.process_backend else []
                self.instances = {instance.name: instance for instance in instances}
                self._touched = {name: at for name, at in self._touched.items() if at >= began}
                self.has_looked = True
                self.has_listened |= any(
                    i.phase is Phase.LISTENING or i.took_job for i in instances
                )
                if began - self._reported_at >= REPORT_INTERVAL:
                    await self.report_now()
        except BackendError as error:
            self._set_problem(str(error))
        except TimeoutError:
            self._set_problem(f"It did not answer within {ANSWER_TIMEOUT:.0f} s.")

    async def report_now(self) -> None:
        report = await self.backend.report()
        self._reported_at = self._clock.monotonic()
        self._set_problem(None)
        self.state = HostState(report, self._clock.now())

    def _set_problem(self, problem: str | None) -> None:
        if problem and problem != self.state.problem:
            log.warning("host %s is down: %s", self.name, problem)
        elif self.state.problem and not problem:
            log.info("host %s is back", self.name)
        self.state = replace(self.state, problem=problem)


def _address(host: Host) -> object:
    return host.model_dump(include=_ADDRESS)


class Hosts:
    def __init__(
        self, tasks: asyncio.TaskGroup, link_to: Callable[[str], Link], drained: set[str]
    ) -> None:
        self.links: dict[str, Link] = {}
        self.drained = drained
        self._tasks = tasks
        self._link_to = link_to
        self._watching: dict[str, asyncio.Task[None]] = {}

    def follow(self, settings: Settings, occupied: Collection[str]) -> None:
        """A moved or removed host keeps its old link while that can wind down its runners."""
        for name, link in list(self.links.items()):
            if link.settings is settings:
                continue
            if link.fits(settings):
                link.settings = settings
                link.look_again()
            elif name not in occupied or link.state.problem:
                self._watching.pop(name).cancel()
                del self.links[name]
        for name in settings.hosts.keys() - self.links.keys():
            link = self.links[name] = self._link_to(name)
            self._watching[name] = self._tasks.create_task(link.run(), name=f"host {name}")

    def is_drained(self, link: Link, settings: Settings) -> bool:
        return link.name in self.drained or link.settings is not settings

    def process_backends(self) -> list[ProcessBackend]:
        return [link.process_backend for link in self.links.values() if link.process_backend]

    def link(self, host: str) -> Link:
        if host not in self.links:
            raise BackendError(f"Host {host} is no longer in the settings.")
        return self.links[host]

    def touched(self, runner: Runner) -> None:
        if link := self.links.get(runner.host):
            link.touched(runner.name)
