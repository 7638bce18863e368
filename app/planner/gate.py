"""The headroom gate: every reason, with its numbers, why a host should not take another runner."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from app.model.host import HostReport, HostState, Pressure, Reading
from app.model.runner import Kind, Runner, State
from app.model.units import counted, size_text
from app.planner.result import HostLoad
from app.planner.snapshot import Snapshot
from app.settings import Host, Settings

HEARTBEAT_TIMEOUT = 60.0
LOAD_LAG = 60.0  # how long the one-minute load takes to show a new job
THIS_MACHINE = ""


class Refusal(NamedTuple):
    text: str
    setting: str | None  # of the host, that draws this line


@dataclass(slots=True)
class Usage:
    """Of one machine, which all local hosts share."""

    jobs: int = 0
    reserved: int = 0  # ephemeral runners that have no job yet, but could take one at any moment
    unfelt: float = 0.0  # jobs and launches too recent to show in the load
    unwritten: int = 0  # runners whose folders are not yet on the disk


def refusals(
    host: Host, ceiling: int, runners: int, usage: Usage, report: HostReport
) -> list[Refusal]:
    found = []
    if usage.jobs + usage.reserved >= ceiling:
        ready = f" and {counted(usage.reserved, 'runner')} ready for one" if usage.reserved else ""
        text = f"{counted(usage.jobs, 'job')} running{ready}, at the ceiling of {ceiling}"
        found.append(Refusal(text, "ceiling"))
    if runners >= (limit := host.runner_limit):
        setting = "max_runners" if limit == host.max_runners else "gpus"
        text = f"{counted(runners, 'runner')}, which is all that {setting} allows"
        found.append(Refusal(text, setting))
    found += _load(host, usage, report.reading)
    found += short_of_disk(report, host.min_free_disk, usage.unwritten)
    found += _memory(host, report.reading)
    if report.blocked:
        found.append(Refusal(report.blocked, None))
    return found


def _load(host: Host, usage: Usage, reading: Reading) -> Iterator[Refusal]:
    if reading.load is None or not reading.cores or not usage.jobs + usage.reserved:
        return
    felt = usage.jobs + usage.reserved - usage.unfelt
    per_job = max(1.0, reading.load / felt) if felt >= 1 else 1.0
    charge = usage.unfelt * per_job
    per_core = (reading.load + charge) / reading.cores
    if per_core > host.max_load_per_core:
        expected = f" plus {charge:.1f} expected from recent starts" if charge >= 0.05 else ""
        yield Refusal(
            f"load {reading.load:.1f}{expected} on {counted(reading.cores, 'core')} is "
            f"{per_core:.1f} per core, above {host.max_load_per_core:g}",
            "max_load_per_core",
        )


def short_of_disk(report: HostReport, floor: int, unwritten: int) -> Iterator[Refusal]:
    if report.reading.free_disk is None:
        return
    free = max(0, report.reading.free_disk - unwritten * report.runner_size)
    if free < floor:
        yield Refusal(f"{size_text(free)} of disk free, below {size_text(floor)}", "min_free_disk")


def _memory(host: Host, reading: Reading) -> Iterator[Refusal]:
    if host.block_on_pressure and reading.pressure in (Pressure.WARNING, Pressure.CRITICAL):
        free = reading.memory_free_percent
        share = "" if free is None else f", with {free:.0f}% free"
        yield Refusal(f"memory pressure is {reading.pressure}{share}", "block_on_pressure")
    if (rate := reading.swapins_per_s or 0) > host.max_swapins_per_s:
        text = f"{rate:.0f} pages a second swapped in, above {host.max_swapins_per_s}"
        yield Refusal(text, "max_swapins_per_s")


def why_down(state: HostState | None, now: float) -> str | None:
    if state and state.drained:
        return "it is drained"
    if state and state.problem:
        return state.problem
    if state is None or state.heartbeat_at is None:
        return "it has not answered yet"
    if now - state.heartbeat_at > HEARTBEAT_TIMEOUT:
        return "it has not answered for over a minute"
    return None


class Room:
    """The use of every host, kept up to date while a plan adds to it."""

    def __init__(self, snapshot: Snapshot, settings: Settings) -> None:
        self._now = snapshot.now
        self._hosts = settings.hosts
        self._ceilings = {name: settings.ceiling_of(name) for name in settings.hosts}
        states = {name: snapshot.hosts.get(name) or HostState() for name in settings.hosts}
        self.reports = {name: state.report for name, state in states.items()}
        self.down = {name: why_down(state, snapshot.now) for name, state in states.items()}
        self._runners = dict.fromkeys(settings.hosts, 0)
        self._usage: dict[str, Usage] = {}
        machines: dict[str, Usage] = {}
        for name, host in settings.hosts.items():
            usage = machines.setdefault(THIS_MACHINE if host.is_local else name, Usage())
            if host.count_foreign_jobs:
                usage.jobs = max(usage.jobs, self.reports[name].foreign_jobs)
            self._usage[name] = usage
        for name, state in states.items():
            self._usage[name].jobs += state.strays
        for runner in snapshot.runners:
            self.count(runner)

    def count(self, runner: Runner, sign: int = 1) -> None:
        usage = self._usage.get(runner.host)
        if usage is None or runner.state is State.GONE:
            return
        self._runners[runner.host] += sign
        if runner.state is State.BUSY:
            usage.jobs += sign
            usage.unfelt += sign * self._unfelt(runner.state_since)
        elif runner.kind is Kind.EPHEMERAL:
            usage.reserved += sign
            usage.unfelt += sign * self._unfelt(runner.created_at)
        if runner.state is State.REGISTERING:
            usage.unwritten += sign

    def _unfelt(self, since: float) -> float:
        age = self._now - since
        return 0.0 if age >= LOAD_LAG else 1 - max(age, 0) / LOAD_LAG

    def refusals(self, host: str) -> list[Refusal]:
        ceiling, usage = self._ceilings[host], self._usage[host]
        return refusals(self._hosts[host], ceiling, self._runners[host], usage, self.reports[host])

    def loads(self) -> dict[str, HostLoad]:
        return {
            name: HostLoad(
                jobs=self._usage[name].jobs,
                ceiling=self._ceilings[name],
                runners=self._runners[name],
                down=self.down[name],
                refusals=tuple(refusal.text for refusal in self.refusals(name)),
            )
            for name in self._hosts
        }


def headroom(snapshot: Snapshot, settings: Settings) -> dict[str, HostLoad]:
    return Room(snapshot, settings).loads()
