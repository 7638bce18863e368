"""The headroom gate: every reason, with its numbers, why a host should not take another runner."""

from collections.abc import Iterator, Mapping

from app.model.host import MACOS_PLACES, HostState, Pressure, Reading
from app.model.labels import fits
from app.model.reason import Reason, because
from app.model.size import UNKNOWN, SizeSource
from app.planner.ledger import Request, Resource, Shortfall
from app.planner.limits.codes import HostLimit
from app.planner.limits.disks import disk_shortages
from app.planner.limits.machines import machines_of
from app.planner.limits.sizes import Sizer
from app.planner.limits.usage import FleetUsage, Tally
from app.planner.result import HostSummary
from app.planner.snapshot import Snapshot
from app.settings import Host, Settings

HEARTBEAT_TIMEOUT = 60.0


def why_down(name: str, state: HostState, now: float) -> Reason | None:
    if state.drained:
        return because("drained", host=name)
    if state.problem:
        return because("unusable", problem=state.problem)
    if state.heartbeat_at is None:
        return because("not-heard-yet")
    return because("silent") if now - state.heartbeat_at > HEARTBEAT_TIMEOUT else None


class Gate:
    def __init__(self, snapshot: Snapshot, settings: Settings) -> None:
        self._snapshot, self._settings, self.hosts = snapshot, settings, settings.hosts
        states = {name: snapshot.host(name) for name in settings.hosts}
        self.reports = {name: state.report for name, state in states.items()}
        self.down = {name: why_down(name, state, snapshot.now) for name, state in states.items()}

    def closed(self, name: str, usage: FleetUsage) -> tuple[Reason, ...]:
        """Return the reasons that the ledger does not know of. Any that needs a person is first."""
        host, report = self._settings.hosts[name], self.reports[name]
        machine, runners = usage.machine_tally(name), usage.tallies[name].runners
        found = [*disk_shortages(name, host.min_free_disk, report, machine.unpacking)]
        if report.blocked:
            found.append(because(HostLimit.BLOCKED, host=name, problem=report.blocked))
        if runners >= host.max_runners:
            found.append(because(HostLimit.MAX_RUNNERS, host=name, runners=runners))
        if (users := report.job_users) is not None and self._users_taken(name, usage) >= users:
            group = host.build.user
            found.append(because(HostLimit.NO_FREE_USER, host=name, users=users, group=group))
        if report.macos_places is not None:
            found += self._macos_guests(name, usage)
        found += _load(name, host.max_load_per_core, machine, report.reading)
        return (*found, *_memory(name, host, report.reading))

    def _users_taken(self, name: str, usage: FleetUsage) -> int:
        """Hosts on one machine may draw their users from the same group."""
        hosts, neighbours = self._settings.hosts, usage.machines[name].capacities
        same_group = (n for n in neighbours if hosts[n].build.user == hosts[name].build.user)
        return sum(usage.tallies[neighbour].runners for neighbour in same_group)

    def _macos_guests(self, name: str, usage: FleetUsage) -> Iterator[Reason]:
        """Hosts on one Mac share its places. The last report of a host that is down is stale."""
        reported = {n: self.reports[n].macos_places for n in usage.machines[name].capacities}
        sharing = {n: places for n, places in reported.items() if places is not None}
        places = min(places for n, places in sharing.items() if n == name or not self.down[n])
        if sum(usage.tallies[neighbour].runners for neighbour in sharing) < places:
            return
        if places < MACOS_PLACES:
            yield because(HostLimit.MACOS_GUESTS_OF_OTHERS, host=name, others=MACOS_PLACES - places)
        else:
            yield because(HostLimit.MACOS_GUESTS, host=name)

    def summaries(self, usage: FleetUsage) -> dict[str, HostSummary]:
        return {name: self._summary(name, usage) for name in self._settings.hosts}

    def _summary(self, name: str, usage: FleetUsage) -> HostSummary:
        machine, ceiling = usage.machines[name], self._settings.hosts[name].ceiling
        own, together = usage.tallies[name], usage.machine_tally(name)
        used = {kind: usage.ledger.used.get(limit, 0) for kind, limit in machine.limits.items()}
        cpus, memory = machine.limits.get(Resource.CPUS), machine.limits.get(Resource.MEMORY)
        return HostSummary(
            jobs=own.jobs + machine.foreign_jobs,
            ceiling=ceiling or machine.shares,
            runners=own.runners,
            down=self.down[name],
            shortages=(*self.closed(name, usage), *self._why_nothing_fits(name, usage)),
            ceiling_is_hard=ceiling is not None,
            cpus=used.get(Resource.CPUS, 0.0) + used.get(Resource.LIGHT_CPUS, 0.0),
            memory_bytes=round(used.get(Resource.MEMORY, 0)),
            total_cpus=cpus.total if cpus else None,
            total_memory_bytes=int(memory.total) if memory else None,
            memory_overcommit=int(memory.overcommit) if memory else 0,
            machine_jobs=together.jobs,
            machine_is_in_use=bool(together.jobs or together.reserved),
        )

    def _why_nothing_fits(self, name: str, usage: FleetUsage) -> tuple[Reason, ...]:
        requests = []
        for request in self._smallest_requests(name, usage.sizer):
            if not usage.ledger.shortfalls(request):
                return ()
            requests.append(request)
        smallest = min(requests, key=lambda request: request.size.memory_bytes)
        return lack_of_room(name, smallest, usage, job="the smallest job that may come")

    def _smallest_requests(self, name: str, sizer: Sizer) -> Iterator[Request]:
        """Yield what each pool's new jobs, and its smallest known jobs, would ask of a host."""
        settings, platform = self._settings, self.reports[name].platform
        capacity = sizer.capacities[name]
        pools = {n: pool for n, pool in settings.pools.items() if name in settings.hosts_of(pool)}
        if not pools:
            yield capacity.request(sizer.size(UNKNOWN, None, name), None)
        for pool_name, pool in pools.items():
            known = (
                profile
                for labels, profiles in self._snapshot.smallest.items()
                if fits(labels, settings.labels_for(pool, name, platform))
                for profile in profiles
            )
            for profile in (UNKNOWN, *known):
                yield capacity.request(sizer.size(profile, pool_name, name), pool.gpus)


def usage_of(snapshot: Snapshot, settings: Settings) -> FleetUsage:
    machines = machines_of(settings.hosts, snapshot)
    return FleetUsage.of(snapshot, Sizer(snapshot, settings, machines), machines)


def headroom(snapshot: Snapshot, settings: Settings) -> Mapping[str, HostSummary]:
    return Gate(snapshot, settings).summaries(usage_of(snapshot, settings))


def lack_of_room(
    name: str, request: Request, usage: FleetUsage, job: str = "the job"
) -> tuple[Reason, ...]:
    """Return a reason for each limit of the ledger that binds. `job` is how they name the job."""
    reasons = (
        _reason(name, each, request, usage, job) for each in usage.ledger.shortfalls(request)
    )
    return tuple({reason.code: reason for reason in reasons}.values())


def _reason(name: str, short: Shortfall, request: Request, usage: FleetUsage, job: str) -> Reason:
    resource, total, needs = short.limit.resource, short.limit.total, short.needs
    if resource is Resource.CEILING:
        reserved = usage.tallies[name].reserved
        code = HostLimit.CEILING_RESERVED if reserved else HostLimit.CEILING
        jobs = round(short.used) - reserved
        return because(code, host=name, jobs=jobs, reserved=reserved, limit=total)
    if resource is Resource.GPUS:
        code = HostLimit.TOO_FEW_GPUS if needs > total else HostLimit.GPUS
        return because(code, host=name, job=job, needs=needs, free=int(short.free), total=total)
    if resource is Resource.JOBS or request.size.source is SizeSource.SHARE:
        return _lack_of_a_share(name, request, usage)
    if resource is Resource.MEMORY:
        code = HostLimit.ALONE_FOR_MEMORY if needs > total else HostLimit.MEMORY
    else:
        code = HostLimit.ALONE_FOR_CPUS if needs > total else HostLimit.CPUS
    return because(code, host=name, job=job, needs=needs, free=short.free, total=total)


def _lack_of_a_share(name: str, request: Request, usage: FleetUsage) -> Reason:
    free_cpus = usage.ledger.free(Resource.CPUS, request)
    free_memory = usage.ledger.free(Resource.MEMORY, request)
    if free_cpus is None or free_memory is None:
        machine, shares = usage.machine_tally(name), usage.machines[name].shares
        jobs = machine.jobs + machine.reserved
        return because(HostLimit.NO_SHARE, host=name, shares=shares, jobs=jobs)
    cpus, memory, _ = request.size
    return because(
        HostLimit.SHARE,
        host=name,
        cpus=cpus,
        memory=memory,
        free_cpus=free_cpus,
        free_memory=free_memory,
    )


def _load(name: str, limit: float, machine: Tally, reading: Reading) -> Iterator[Reason]:
    """A recent job is expected to add as much load as each settled job has, and 1 at least."""
    load, cores = reading.load, reading.cores
    if load is None or not cores or not machine.jobs + machine.reserved:
        return
    settled = machine.jobs + machine.reserved - machine.light - machine.pending_load
    pending = machine.pending_load * (max(1.0, load / settled) if settled >= 1 else 1.0)
    pending += machine.pending_light_load
    per_core = (load + pending) / cores
    figures = {"host": name, "load": load, "cores": cores, "per_core": per_core, "limit": limit}
    if per_core > limit and pending >= 0.05:
        yield because(HostLimit.PENDING_LOAD, pending=pending, **figures)
    elif per_core > limit:
        yield because(HostLimit.LOAD, **figures)


def _memory(name: str, host: Host, reading: Reading) -> Iterator[Reason]:
    pressure, free = reading.pressure, reading.memory_free_percent
    if host.block_on_pressure and pressure in (Pressure.WARNING, Pressure.CRITICAL):
        if free is None:
            yield because(HostLimit.PRESSURE, host=name, pressure=pressure)
        else:
            yield because(HostLimit.PRESSURE_WITH_FREE, host=name, pressure=pressure, free=free)
    if (rate := reading.swapins_per_s or 0) > host.max_swapins_per_s:
        yield because(HostLimit.SWAPPING, host=name, rate=rate, limit=host.max_swapins_per_s)
