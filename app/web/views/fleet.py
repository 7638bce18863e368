"""Describes the hosts and the failing launches, as the latest plan saw them."""

from collections import Counter
from dataclasses import dataclass, replace

from app.model.host import HostState, Reading
from app.model.runner import State
from app.model.units import counted
from app.planner.limits.gate import headroom
from app.planner.result import HostSummary
from app.status.hosts import Condition, condition
from app.status.wording import describe
from app.web.services import Services


@dataclass(frozen=True)
class DownloadCacheView:
    cached_bytes: int
    fetched_bytes: int
    hit_rate: float | None
    since: float  # The three figures above count from this time.
    files: int
    stored_bytes: int


@dataclass(frozen=True)
class HostView:
    name: str
    backend: str
    state: Condition
    detail: str | None  # This says why the host is down, or what it is preparing.
    jobs: int
    held: int  # The job hooks hold this many jobs, which `jobs` does not count.
    ceiling: int
    ceiling_is_hard: bool  # If this is false, `ceiling` is how many jobs of unknown size fit.
    cpus: float  # This and `memory_bytes` are what is reserved on the host's whole machine.
    total_cpus: float | None
    memory_bytes: int
    total_memory_bytes: int | None
    runners: int
    max_runners: int
    drained: bool
    lists_runners: bool  # The host answers, so what is shown of its runners is current.
    refusals: tuple[str, ...]
    heartbeat_at: float | None
    reading: Reading
    downloads: DownloadCacheView | None  # This is None unless the host runs a download cache.


@dataclass(frozen=True)
class FailingLaunch:
    pool: str
    # This is a host, or the repo or organization for which GitHub refuses to register runners.
    where: str
    failures: int
    failed_at: float
    until: float
    error: str
    output: str


def hosts(services: Services) -> list[HostView]:
    """Describe each host.

    A held job counts towards the host's state, because it has a runner. The figures cover only
    running jobs.
    """
    snapshot, settings = services.scaler.snapshot, services.settings.current
    loads = shown = headroom(snapshot, settings)
    held = {r.key: r for r in snapshot.runners if r.running_job_id in services.admission.holds}
    if held:
        runners = [replace(r, state=State.IDLE) if r.key in held else r for r in snapshot.runners]
        shown = headroom(replace(snapshot, runners=runners), settings)
    held_on = Counter(runner.host for runner in held.values())
    return [_host_view(services, n, loads[n], shown[n], held_on[n]) for n in loads]


def download_cache(services: Services, host: str) -> DownloadCacheView | None:
    state = services.scaler.snapshot.hosts.get(host) or HostState()
    if (report := state.report.downloads) is None:
        return None
    return DownloadCacheView(
        cached_bytes=report.served.cached_bytes,
        fetched_bytes=report.served.fetched_bytes,
        hit_rate=report.served.hit_rate,
        since=report.since,
        files=report.files,
        stored_bytes=report.stored_bytes,
    )


def failing_launches(services: Services) -> list[FailingLaunch]:
    """Return the failing launches, the latest failure first."""
    directory = services.demand.repos.directory
    found = [
        FailingLaunch(
            pool,
            where if isinstance(where, str) else directory.name_of(where),
            backoff.failures,
            backoff.failed_at,
            backoff.until,
            describe(backoff.error),
            backoff.output,
        )
        for (pool, where), backoff in services.scaler.snapshot.backoffs.items()
    ]
    return sorted(found, key=lambda launch: -launch.failed_at)


def _host_view(
    services: Services, name: str, gated: HostSummary, load: HostSummary, held: int
) -> HostView:
    host = services.settings.current.hosts[name]
    state = services.scaler.snapshot.hosts.get(name) or HostState()
    word, detail = condition(state, gated)
    refusals = [describe(shortage) for shortage in load.shortages]
    if held and gated.shortages:
        refusals.append(f"the job hooks hold {counted(held, 'job')}")
    return HostView(
        name=name,
        backend=host.backend,
        state=word,
        detail=detail,
        jobs=load.jobs,
        held=held,
        ceiling=load.ceiling,
        ceiling_is_hard=load.ceiling_is_hard,
        cpus=load.cpus,
        total_cpus=load.total_cpus,
        memory_bytes=load.memory_bytes,
        total_memory_bytes=load.total_memory_bytes,
        runners=load.runners,
        max_runners=host.max_runners,
        drained=state.drained,
        lists_runners=state.lists_runners,
        refusals=tuple(refusals),
        heartbeat_at=state.heartbeat_at,
        reading=state.report.reading,
        downloads=download_cache(services, name),
    )
