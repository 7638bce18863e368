"""Keeps one monitor for each host in the settings, and one for each former host.

A former host is one that was renamed, moved or removed in the settings. It starts no runner, its
runners are wound down, and then the files that it left are purged.
"""

import asyncio
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from app.clock import Clock, Signal
from app.model.runner import Runner, Wanted
from app.scaler.hosts.backend import Backend, BackendError, HostConfig, OpenBackend
from app.scaler.hosts.known import HostKey, KnownHost, KnownHosts
from app.scaler.hosts.monitor import HostMonitor
from app.settings import Settings
from app.settings.network import Network


class Hosts:
    def __init__(
        self,
        open_backend: OpenBackend,
        install_id: str,
        known: KnownHosts,
        tasks: asyncio.TaskGroup,
        clock: Clock,
    ) -> None:
        self.monitors: dict[str, HostMonitor] = {}  # These are the hosts in the settings.
        self.former: list[HostMonitor] = []
        # These are the names of the hosts that a person has drained.
        self.drained: set[str] = set()
        self.looked = Signal()
        self._open_backend = open_backend
        self._install_id = install_id
        self._known = known
        self._tasks = tasks
        self._clock = clock
        self._watching: dict[HostMonitor, asyncio.Task[None]] = {}
        self._noted: dict[HostMonitor, tuple[object, object]] = {}
        self._followed: tuple[object, ...] = ()

    @property
    def all(self) -> list[HostMonitor]:
        return [*self.monitors.values(), *self.former]

    def follow(self, settings: Settings, network: Network, may_purge: bool) -> None:
        for monitor in self.all:
            self._note(monitor)
        present = {HostKey(name, host.address) for name, host in settings.hosts.items()}
        live = (each for each in self.all if each.key in present and not each.is_purged)
        sites = {each.key.name: each.site.id for each in live if each.site}
        has_ended = any(monitor.is_purged for monitor in self.all)
        basis = settings, network, self._known.hosts, sites
        if has_ended or basis != self._followed:
            self._arrange(settings, network, sites)
        self._followed = basis
        for monitor in self.former if may_purge else ():
            self._allow_purge(monitor)
        with suppress(OSError):  # A full disk is reported elsewhere, and the next pass tries again.
            self._known.save()

    def forget(self, name: str) -> None:
        """Stop watching the former hosts of this name, and leave their runners and files alone."""
        for monitor in self.former_named(name):
            self._known.forget(monitor.key)

    def former_named(self, name: str) -> list[HostMonitor]:
        return [monitor for monitor in self.former if monitor.config.name == name]

    @property
    def all_answered(self) -> bool:
        return all(monitor.has_answered for monitor in self.all)

    def is_down(self, name: str) -> bool:
        monitor = self.monitors.get(name)
        return bool(monitor and monitor.state.problem and not monitor.is_listing)

    def monitor_of(self, runner: Runner) -> HostMonitor | None:
        """Return the monitor of the host that has the runner, which may be a former host.

        Return None if the host is unknown, or if it is down and a person forced the runner out.
        """
        present = self.monitors.get(runner.host)
        if not (present and runner.key in present.instances):
            for former in self.former_named(runner.host):
                if former.is_listing and runner.key in former.instances:
                    return former
        given_up = runner.wanted is Wanted.KILLED and self.is_down(runner.host)
        return None if given_up else present

    def may_have(self, runner: str) -> bool:
        """Return whether a host lists this runner, or some host has not answered yet."""
        return not self.all_answered or any(runner in each.instances for each in self.all)

    async def backend(self, name: str) -> Backend:
        if name not in self.monitors:
            raise BackendError(f"Host {name} is no longer in the settings.")
        return await self.monitors[name].backend()

    async def backend_of(self, runner: Runner) -> Backend:
        monitor = self.monitor_of(runner)
        return await (monitor.backend() if monitor else self.backend(runner.host))

    @contextmanager
    def changing(self, runner: Runner) -> Iterator[None]:
        """Distrust what the host shows of the runner until the first look after this block."""
        monitor = self.monitor_of(runner)
        if monitor:
            monitor.changed_at[runner.key] = math.inf
        yield
        if monitor:
            monitor.changed_at[runner.key] = self._clock.monotonic()
            monitor.wake.set()

    def _note(self, monitor: HostMonitor) -> None:
        """Remember a host that has answered, and any earlier host that left files at its site."""
        name, host, site = monitor.config.name, monitor.host, monitor.site
        if monitor.is_purged or self._is_alias(monitor):
            return self._known.forget(monitor.key)
        noted_site, noted_host = self._noted.get(monitor, (None, None))
        if site is None or (site is noted_site and host is noted_host):
            return None
        self._noted[monitor] = site, host
        if not monitor.is_former:
            self._known.remember(KnownHost.of(name, site.id, host))
        if site is not noted_site:
            self._known.remember_others(site, host)
        return None

    def _is_alias(self, former: HostMonitor) -> bool:
        """Return whether a former address has turned out to lead to the present host."""
        present = self.monitors.get(former.config.name)
        if not (former.is_former and present and former.site and present.site):
            return False
        shares_runners = bool(former.instances.keys() & present.instances.keys())
        return shares_runners or former.site.id == present.site.id != ""

    def _arrange(self, settings: Settings, network: Network, sites: Mapping[str, str]) -> None:
        present = {
            HostKey(name, host.address): HostConfig.of(name, settings, self._install_id, network)
            for name, host in settings.hosts.items()
        }
        running = {each.key: each for each in self.all if not each.is_purged}
        former = {
            known.key: HostConfig.of_former(known.name, known.host, settings, self._install_id)
            for known in self._known.former(settings.hosts, sites)
        }
        for monitor in self.all:
            if monitor.is_purged or monitor.key not in (*present, *former):
                self._watching[monitor].cancel()
                self._noted.pop(monitor, None)
        self.monitors.clear()
        self.monitors |= {key.name: self._monitor(key, present, running) for key in present}
        self.former = [self._monitor(key, former, running) for key in former]
        for ended in [m for m, task in self._watching.items() if task.done() and m not in self.all]:
            del self._watching[ended]

    def _monitor(
        self,
        key: HostKey,
        configs: Mapping[HostKey, HostConfig],
        running: Mapping[HostKey, HostMonitor],
    ) -> HostMonitor:
        if monitor := running.get(key):
            monitor.reconfigure(configs[key])
            return monitor
        monitor = HostMonitor(configs[key], self._clock, self.looked.send)
        watching = self._watch(monitor)
        self._watching[monitor] = self._tasks.create_task(watching, name=f"host {key.name}")
        return monitor

    async def _watch(self, monitor: HostMonitor) -> None:
        """Run the monitor, once the monitors that it replaces have ended.

        Two backends for one host must never be open together.
        """
        alike = (each for each in self._watching if each.config.name == monitor.config.name)
        if ending := [self._watching[each] for each in alike if each not in self.all]:
            await asyncio.wait(ending)
        await monitor.run(self._open_backend)

    def _allow_purge(self, former: HostMonitor) -> None:
        """Let a former host be purged once every host has answered.

        Until then, another host may turn out to use the same site, and to need the shared files.
        """
        if former.site and not former.may_purge and self.all_answered:
            site, name = former.site.id, former.config.name.casefold()
            heirs = [n for n, each in self.monitors.items() if each.site and each.site.id == site]
            former.may_purge = True
            former.successor = max(heirs, key=lambda heir: heir.casefold() == name, default=None)
            former.wake.set()
