"""One monitor for each host in the settings, and for each that left them with runners on it."""

import asyncio
import math
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from app.clock import Clock, Signal
from app.model.runner import Runner, Wanted
from app.scaler.hosts.backend import Backend, BackendError, HostConfig, OpenBackend
from app.scaler.hosts.monitor import HostMonitor
from app.settings import Settings
from app.settings.network import Network


class Hosts:
    def __init__(
        self, open_backend: OpenBackend, install_id: str, tasks: asyncio.TaskGroup, clock: Clock
    ) -> None:
        self.monitors: dict[str, HostMonitor] = {}
        self.drained: set[str] = set()  # by a person
        self.looked = Signal()
        self._open_backend = open_backend
        self._install_id = install_id
        self._tasks = tasks
        self._clock = clock
        self._watching: dict[str, asyncio.Task[None]] = {}
        self._winding_down: set[str] = set()
        self._followed: tuple[Settings | None, Network | None] = None, None

    def follow(self, settings: Settings, network: Network, occupied: Collection[str]) -> None:
        """A moved or removed host keeps its old monitor while that can wind down its runners."""
        changed = settings is not self._followed[0] or network != self._followed[1]
        self._followed, self._winding_down = (settings, network), set()
        for name, monitor in list(self.monitors.items()):
            host = settings.hosts.get(name)
            if host and host.address == monitor.host.address:
                if changed:
                    monitor.config = HostConfig.of(name, settings, self._install_id, network)
                    monitor.wake.set()
            elif name in occupied and not monitor.state.problem:
                self._winding_down.add(name)
            else:
                self._watching.pop(name).cancel()
                del self.monitors[name]
        for name in settings.hosts.keys() - self.monitors.keys():
            config = HostConfig.of(name, settings, self._install_id, network)
            monitor = self.monitors[name] = HostMonitor(config, self._clock, self.looked.send)
            watching = monitor.run(self._open_backend)
            self._watching[name] = self._tasks.create_task(watching, name=f"host {name}")

    @property
    def all_answered(self) -> bool:
        """Each lists its runners, or is known to be down."""
        return all(m.is_listing or m.state.problem for m in self.monitors.values())

    def is_drained(self, name: str) -> bool:
        return name in self.drained or name in self._winding_down

    def is_down(self, name: str) -> bool:
        monitor = self.monitors.get(name)
        return bool(monitor and monitor.state.problem and not monitor.is_listing)

    def monitor_of(self, runner: Runner) -> HostMonitor | None:
        """None if its host has left the settings, or is down and a person will not wait for it."""
        given_up = runner.wanted is Wanted.KILLED and self.is_down(runner.host)
        return None if given_up else self.monitors.get(runner.host)

    def may_have(self, runner: str) -> bool:
        """True also while a host has yet to give its first answer."""
        return not self.all_answered or any(runner in m.instances for m in self.monitors.values())

    async def backend(self, name: str) -> Backend:
        if name not in self.monitors:
            raise BackendError(f"Host {name} is no longer in the settings.")
        return await self.monitors[name].backend()

    @contextmanager
    def changing(self, runner: Runner) -> Iterator[None]:
        """What its host shows of this runner counts again from the first look after the block."""
        monitor = self.monitors.get(runner.host)
        if monitor:
            monitor.changed_at[runner.name] = math.inf
        yield
        if monitor:
            monitor.changed_at[runner.name] = self._clock.monotonic()
            monitor.wake.set()
