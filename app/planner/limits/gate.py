"""The headroom gate: every reason, with its numbers, why a host should not take another runner."""

import math
from collections import Counter
from collections.abc import Iterator

from app.model.host import HostReport, HostState, Pressure, Reading
from app.model.reason import Reason, because
from app.model.runner import Runner, State
from app.model.size import SizeSource
from app.model.spec import Kind
from app.planner.limits.disks import disk_shortages
from app.planner.limits.machines import Charge, HostRoom, MachineRoom, rooms_of
from app.planner.limits.sizes import Claim, Place, Sizer
from app.planner.result import HostLoad
from app.planner.snapshot import Snapshot
from app.settings import Host, Settings

HEARTBEAT_TIMEOUT = 60.0
LOAD_LAG = 60.0  # how long the one-minute load takes to show a new job


def shortages(name: str, host: Host, room: HostRoom, report: HostReport) -> Iterator[Reason]:
    """Those that hold for a job of any size. The first gives the next step, so a person's leads."""
    yield from disk_shortages(name, host.min_free_disk, report, room.machine.pending_disk)
    if report.blocked:
        yield because("engine-full", host=name, problem=report.blocked)
    jobs, reserved, ceiling = room.jobs, room.reserved, host.ceiling or math.inf
    if reserved and jobs + reserved >= ceiling:
        yield because("ceiling-reserved", host=name, jobs=jobs, reserved=reserved, limit=ceiling)
    elif jobs >= ceiling:
        yield because("ceiling", host=name, jobs=jobs, limit=ceiling)
    if room.runners >= host.max_runners:
        yield because("runner-limit", host=name, runners=room.runners)
    users = report.job_users
    if users is not None and room.machine.runners_as[room.run_as] >= users:
        yield because("no-free-user", host=name, users=users, group=room.run_as)
    yield from _load(name, host.max_load_per_core, room.machine, report.reading)
    yield from _memory(name, host, report.reading)


def lack_of_room(name: str, room: HostRoom, claim: Claim, now: float) -> Reason | None:
    charge = room.charge_for(claim.size, claim.gpus)
    for resource, needs in charge:
        if resource.fits(needs):
            continue
        if resource.name == "gpus" and needs > resource.total:
            return because("too-few-gpus", host=name, needs=int(needs), has=int(resource.total))
        if resource.name == "gpus":
            return because("needs-gpus", host=name, needs=int(needs), free=int(resource.free))
        if resource.name == "jobs" or claim.size.source is SizeSource.SHARE:
            machine = room.machine
            jobs = machine.jobs + machine.reserved
            return because("needs-share", host=name, shares=machine.shares, jobs=jobs)
        if needs > resource.total:
            return because(
                f"alone-for-{resource.name}", host=name, needs=needs, total=resource.total
            )
        return because(f"needs-{resource.name}", host=name, needs=needs, free=resource.free)
    for resource, _ in charge:
        if resource.saved_until is not None and now + claim.lasts > resource.saved_until:
            return because("room-saved", host=name)
    return None


def _load(name: str, limit: float, machine: MachineRoom, reading: Reading) -> Iterator[Reason]:
    load, cores = reading.load, reading.cores
    if load is None or not cores or not machine.jobs + machine.reserved:
        return
    settled = machine.jobs + machine.reserved - machine.light - machine.pending_load
    pending = machine.pending_load * (max(1.0, load / settled) if settled >= 1 else 1.0)
    pending += machine.pending_light_load
    per_core = (load + pending) / cores
    figures = {"host": name, "load": load, "cores": cores, "per_core": per_core, "limit": limit}
    if per_core > limit and pending >= 0.05:
        yield because("load-pending", pending=pending, **figures)
    elif per_core > limit:
        yield because("load", **figures)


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
        states = {name: snapshot.hosts.get(name) or HostState() for name in settings.hosts}
        self.reports = {name: state.report for name, state in states.items()}
        self.down = {name: why_down(name, state, snapshot.now) for name, state in states.items()}
        self.rooms = rooms_of(settings.hosts, self.reports)
        self.sizer = Sizer(snapshot, settings, {name: r.share for name, r in self.rooms.items()})
        self._without_a_job: Counter[Place] = Counter()
        for runner in snapshot.runners:
            if not is_presumed_dead(runner, snapshot):
                self.count(runner)

    def count(self, runner: Runner, sign: int = 1) -> None:
        room = self.rooms.get(runner.host)
        if room is None or runner.state is State.GONE:
            return
        if runner.kind is not Kind.ADOPTED:
            room.runners += sign
            room.machine.runners_as[room.run_as] += sign
        if runner.state is State.REGISTERING:
            room.machine.pending_disk += sign
        if runner.state is State.BUSY:
            room.jobs += sign
            room.machine.jobs += sign
            self._charge(runner, room, sign, runner.state_since)
        elif runner.kind is Kind.EPHEMERAL:
            room.reserved += sign
            room.machine.reserved += sign
            self._charge(runner, room, sign, runner.created_at)

    def _charge(self, runner: Runner, room: HostRoom, sign: int, since: float) -> None:
        if self.sizer.is_uniform:
            (size, gpus, _), ends_at = self.sizer.unknown(runner.pool, runner.host), None
        elif (runner.state is State.BUSY and runner.job_id) or self.sizer.job_of(runner):
            size, ends_at = self.sizer.running(runner)
            gpus = self.sizer.unknown(runner.pool, runner.host).gpus
        else:
            place = Place.of(runner)
            nth = self._without_a_job[place] + min(sign, 0)
            self._without_a_job[place] += sign
            (size, gpus, _), ends_at = self.sizer.nth_claim(place, nth), None
        built_with = runner.spec.build.gpus
        room.add(size, gpus if built_with is None else built_with, sign, ends_at)
        age = self._now - since
        pending = sign * min(1.0, 1 - age / LOAD_LAG) if age < LOAD_LAG else 0
        if room.is_light(size):
            room.machine.light += sign
            room.machine.pending_light_load += pending * size.cpus
        else:
            room.machine.pending_load += pending

    def next_claim(self, place: Place) -> Claim:
        return self.sizer.nth_claim(place, self._without_a_job[place])

    def memory_lacking_for(self, runner: Runner) -> int | None:
        """Of a runner that is not counted: the learned size that it has no room for."""
        if runner.host not in self.rooms:
            return None
        claim = self.next_claim(Place.of(runner))
        lacks = any(resource.name == "memory" for resource, _ in self.lacking(runner.host, claim))
        return (
            claim.size.memory_bytes if lacks and claim.size.source is SizeSource.LEARNED else None
        )

    def shortages(self, name: str) -> tuple[Reason, ...]:
        return tuple(shortages(name, self._hosts[name], self.rooms[name], self.reports[name]))

    def lacking(self, name: str, claim: Claim) -> Charge:
        charge = self.rooms[name].charge_for(claim.size, claim.gpus)
        return [(resource, needs) for resource, needs in charge if not resource.fits(needs)]

    def loads(self) -> dict[str, HostLoad]:
        return {name: self._load_of(name) for name in self._hosts}

    def _load_of(self, name: str) -> HostLoad:
        room, ceiling, full = self.rooms[name], self._hosts[name].ceiling, self.shortages(name)
        machine = room.machine
        if not full and (lack := lack_of_room(name, room, Claim(room.share, None), self._now)):
            full = (lack,)
        return HostLoad(
            jobs=room.jobs,
            ceiling=ceiling or machine.shares,
            runners=room.runners,
            down=self.down[name],
            shortages=full,
            ceiling_is_hard=ceiling is not None,
            cpus=machine.cpus.used + machine.light_cpus.used if room.total_cpus else 0.0,
            memory_bytes=round(machine.memory.used),
            total_cpus=room.total_cpus,
            total_memory_bytes=int(machine.memory.total) if room.share.memory_bytes else None,
            machine_jobs=machine.jobs,
        )


def headroom(snapshot: Snapshot, settings: Settings) -> dict[str, HostLoad]:
    return HostUsage(snapshot, settings).loads()
