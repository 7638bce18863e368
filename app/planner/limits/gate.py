"""The headroom gate: every reason, with its numbers, why a host should not take another runner."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from app.model.host import HostReport, HostState, Pressure, Reading
from app.model.reason import Reason, because
from app.model.runner import Runner, State
from app.model.spec import Kind
from app.planner.result import HostLoad
from app.planner.snapshot import Snapshot
from app.settings import Host, Settings

HEARTBEAT_TIMEOUT = 60.0
LOAD_LAG = 60.0  # how long the one-minute load takes to show a new job
THIS_MACHINE = ""


@dataclass(slots=True)
class MachineUsage:
    """Of one machine, which all local hosts share."""

    jobs: int = 0
    reserved: int = 0  # ephemeral runners that have no job yet, but could take one at any moment
    pending_load: float = 0.0  # jobs and launches too recent to show in the load
    pending_disk: int = 0  # runners whose folders are not yet on the disk


def shortages(
    name: str, host: Host, ceiling: int, runners: int, usage: MachineUsage, report: HostReport
) -> Iterator[Reason]:
    """Those that need a person come first, since the first one gives the next step."""
    free = free_disk(report, usage.pending_disk)
    if free < host.min_free_disk:
        yield because("disk", host=name, free=free, limit=host.min_free_disk)
    if report.blocked:
        yield because("engine-full", host=name, problem=report.blocked)
    jobs, reserved = usage.jobs, usage.reserved
    if reserved and jobs + reserved >= ceiling:
        yield because("ceiling-reserved", host=name, jobs=jobs, reserved=reserved, limit=ceiling)
    elif jobs >= ceiling:
        yield because("ceiling", host=name, jobs=jobs, limit=ceiling)
    if runners >= (limit := host.runner_limit):
        setting = "max_runners" if limit == host.max_runners else "gpus"
        yield because("runner-limit", host=name, runners=runners, setting=setting)
    yield from _load(name, host.max_load_per_core, usage, report.reading)
    yield from _memory(name, host, report.reading)


def _load(name: str, limit: float, usage: MachineUsage, reading: Reading) -> Iterator[Reason]:
    load, cores = reading.load, reading.cores
    if load is None or not cores or not usage.jobs + usage.reserved:
        return
    settled = usage.jobs + usage.reserved - usage.pending_load
    pending = usage.pending_load * (max(1.0, load / settled) if settled >= 1 else 1.0)
    per_core = (load + pending) / cores
    figures = {"host": name, "load": load, "cores": cores, "per_core": per_core, "limit": limit}
    if per_core > limit and pending >= 0.05:
        yield because("load-pending", pending=pending, **figures)
    elif per_core > limit:
        yield because("load", **figures)


def free_disk(report: HostReport, pending: int = 0) -> float:
    """Once `pending` runners have their folders. What is unmeasured refuses nothing."""
    free = report.reading.free_disk
    return math.inf if free is None else max(0, free - pending * report.runner_size)


def _memory(name: str, host: Host, reading: Reading) -> Iterator[Reason]:
    pressure, free = reading.pressure, reading.memory_free_percent
    if host.block_on_pressure and pressure in (Pressure.WARNING, Pressure.CRITICAL):
        if free is None:
            yield because("pressure", host=name, pressure=pressure)
        else:
            yield because("pressure-with-free", host=name, pressure=pressure, free=free)
    if (rate := reading.swapins_per_s or 0) > host.max_swapins_per_s:
        yield because("swapping", host=name, rate=rate, limit=host.max_swapins_per_s)


def why_down(name: str, state: HostState, now: float) -> Reason | None:
    if state.drained:
        return because("drained", host=name)
    if state.problem:
        return because("unusable", problem=state.problem)
    if state.heartbeat_at is None:
        return because("not-heard-yet")
    return because("silent") if now - state.heartbeat_at > HEARTBEAT_TIMEOUT else None


def is_presumed_dead(runner: Runner, snapshot: Snapshot) -> bool:
    """Its host is down and no job runs on it, so it must not keep work from other hosts."""
    host = snapshot.hosts.get(runner.host)
    unreachable = host is not None and host.problem is not None and not host.lists_runners
    return unreachable and runner.kind is Kind.EPHEMERAL and runner.running_job_id is None


class HostUsage:
    """The use of every host, kept up to date while a plan adds to it."""

    def __init__(self, snapshot: Snapshot, settings: Settings) -> None:
        self._now = snapshot.now
        self._hosts = settings.hosts
        self._ceilings = {name: settings.ceiling_of(name) for name in settings.hosts}
        states = {name: snapshot.hosts.get(name) or HostState() for name in settings.hosts}
        self.reports = {name: state.report for name, state in states.items()}
        self.down = {name: why_down(name, state, snapshot.now) for name, state in states.items()}
        self._runners = dict.fromkeys(settings.hosts, 0)
        self._usage: dict[str, MachineUsage] = {}
        machines: dict[str, MachineUsage] = {}
        for name, host in settings.hosts.items():
            usage = machines.setdefault(THIS_MACHINE if host.is_local else name, MachineUsage())
            if host.count_foreign_jobs:
                usage.jobs = max(usage.jobs, self.reports[name].foreign_jobs)
            self._usage[name] = usage
        for runner in snapshot.runners:
            if not is_presumed_dead(runner, snapshot):
                self.count(runner)

    def count(self, runner: Runner, sign: int = 1) -> None:
        usage = self._usage.get(runner.host)
        if usage is None or runner.state is State.GONE:
            return
        self._runners[runner.host] += sign
        if runner.state is State.BUSY:
            usage.jobs += sign
            usage.pending_load += sign * self._pending_load(runner.state_since)
        elif runner.kind is Kind.EPHEMERAL:
            usage.reserved += sign
            usage.pending_load += sign * self._pending_load(runner.created_at)
        if runner.state is State.REGISTERING:
            usage.pending_disk += sign

    def _pending_load(self, since: float) -> float:
        age = self._now - since
        return 0.0 if age >= LOAD_LAG else 1 - max(age, 0) / LOAD_LAG

    def shortages(self, name: str) -> tuple[Reason, ...]:
        host, ceiling, usage = self._hosts[name], self._ceilings[name], self._usage[name]
        return tuple(shortages(name, host, ceiling, self._runners[name], usage, self.reports[name]))

    def loads(self) -> dict[str, HostLoad]:
        return {
            name: HostLoad(
                jobs=self._usage[name].jobs,
                ceiling=self._ceilings[name],
                runners=self._runners[name],
                down=self.down[name],
                shortages=self.shortages(name),
            )
            for name in self._hosts
        }


def headroom(snapshot: Snapshot, settings: Settings) -> dict[str, HostLoad]:
    return HostUsage(snapshot, settings).loads()
