"""Describes the hosts and the failing launches, as the latest plan saw them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from app.model.host import HostState, Reading
from app.model.runner import Runner, State
from app.model.spec import Lifecycle
from app.model.units import counted
from app.planner.limits.gate import headroom, usage_of
from app.planner.limits.sizes import use_of
from app.planner.limits.usage import FleetUsage
from app.planner.result import HostSummary
from app.status.hosts import Condition, condition, hosts_waited_for
from app.status.wording import describe
from app.web.services import Services
from app.web.views.runners import existing_runners, is_held, target_name


@dataclass(frozen=True)
class DownloadCacheView:
    cached_bytes: int
    fetched_bytes: int
    hit_rate: float | None
    since: float  # The three figures above count from this time.
    files: int
    stored_bytes: int


@dataclass(frozen=True)
class HostJob:
    """A job that one of a host's runners has taken."""

    id: int | None  # This, `name` and `workflow` are None until GitHub has said which job it is.
    name: str | None
    workflow: str | None
    repo: str  # While the job is unknown, this is the runner's repo or organization.
    runner: str
    since: float
    held: bool
    cpus: float  # This and `memory_bytes` are what the job is charged.
    memory_bytes: int
    used_cpus: float | None  # This is the job's mean so far.
    peak_memory_bytes: int | None


@dataclass(frozen=True)
class HostView:
    name: str
    backend: str
    state: Condition
    detail: str | None  # This says why the host is down, or what it is preparing.
    jobs: int
    held: int  # The job hooks hold this many jobs, which `jobs` does not count.
    active_jobs: Sequence[HostJob]  # Running jobs come before held ones, and the oldest is first.
    ceiling: int
    ceiling_is_hard: bool  # If this is false, `ceiling` is how many jobs of unknown size fit.
    cpus: float  # This and `memory_bytes` are what is reserved on the host's whole machine.
    total_cpus: float | None
    memory_bytes: int
    total_memory_bytes: int | None
    runners: int  # This many count towards `max_runners`, which adopted runners do not.
    adopted_runners: int
    max_runners: int
    # On a host with macOS guests, this installation has this many on the Mac, and other programs
    # leave it this many of the Mac's two places. Elsewhere both are None.
    macos_guests: int | None
    macos_places: int | None
    drained: bool
    lists_runners: bool  # The host answers, so what is shown of its runners is current.
    refusals: tuple[str, ...]
    keeps_jobs_waiting: bool  # A queued job does not fit here, even if a smaller job would.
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

    A host on which a job is held is full. The figures cover only running jobs.
    """
    snapshot, settings = services.scaler.snapshot, services.settings.current
    loads = shown = headroom(snapshot, settings)
    if held := {runner.key for runner in snapshot.runners if is_held(services, runner)}:
        others = [runner for runner in snapshot.runners if runner.key not in held]
        shown = headroom(replace(snapshot, runners=others), settings)
    usage, runners = usage_of(snapshot, settings), {name: list[Runner]() for name in loads}
    for runner in existing_runners(services):
        runners.get(runner.host, []).append(runner)
    # In a dry run, jobs wait for room that only imagined runners take.
    waits = services.scaler.plan.waits if settings.autoscale == "live" else {}
    waited_for = hosts_waited_for(waits.values())
    return [
        _host_view(services, n, loads[n], shown[n], runners[n], usage, waited_for) for n in loads
    ]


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
    services: Services,
    name: str,
    gated: HostSummary,
    load: HostSummary,
    runners: Sequence[Runner],
    usage: FleetUsage,
    waited_for: Collection[str],
) -> HostView:
    host = services.settings.current.hosts[name]
    state = services.scaler.snapshot.hosts.get(name) or HostState()
    jobs = [job for runner in runners if (job := _job_on(services, runner, usage))]
    held = sum(job.held for job in jobs)
    adopted = sum(runner.kind is Lifecycle.ADOPTED for runner in runners)
    places = state.report.macos_places
    word, detail = condition(state, gated, holds_jobs=bool(held))
    refusals = [describe(shortage) for shortage in load.shortages]
    if held:
        refusals.append(f"the job hooks hold {counted(held, 'job')}")
    return HostView(
        name=name,
        backend=host.backend,
        state=word,
        detail=detail,
        jobs=load.jobs,
        held=held,
        active_jobs=sorted(jobs, key=lambda job: (job.held, job.since)),
        ceiling=load.ceiling,
        ceiling_is_hard=load.ceiling_is_hard,
        cpus=load.cpus,
        total_cpus=load.total_cpus,
        memory_bytes=load.memory_bytes,
        total_memory_bytes=load.total_memory_bytes,
        runners=len(runners) - adopted,
        adopted_runners=adopted,
        max_runners=host.max_runners,
        macos_guests=None if places is None else _macos_guests(services, host.machine),
        macos_places=places,
        drained=state.drained,
        lists_runners=state.lists_runners,
        refusals=tuple(refusals),
        keeps_jobs_waiting=name in waited_for,
        heartbeat_at=state.heartbeat_at,
        reading=state.report.reading,
        downloads=download_cache(services, name),
    )


def _macos_guests(services: Services, machine: str | None) -> int:
    snapshot, hosts = services.scaler.snapshot, services.settings.current.hosts
    on_the_mac = (name for name, host in hosts.items() if host.machine == machine)
    with_guests = {n for n in on_the_mac if snapshot.host(n).report.macos_places is not None}
    return sum(runner.host in with_guests for runner in existing_runners(services))


def _job_on(services: Services, runner: Runner, usage: FleetUsage) -> HostJob | None:
    job = usage.sizer.job_of(runner)
    if job is None and not (runner.state is State.BUSY and runner.job_is_unknown):
        return None
    directory, use = services.demand.repos.directory, use_of(runner, usage.sizer.snapshot)
    repo = directory.repos.get(job.repo_id) if job else None
    size = usage.request_of(runner, None if job else 0).size
    return HostJob(
        id=job.id if job else None,
        name=job.name if job else None,
        workflow=job.workflow if job else None,
        repo=repo.name if repo else target_name(services, runner),
        runner=runner.name,
        since=runner.state_since,
        held=is_held(services, runner),
        cpus=size.cpus,
        memory_bytes=size.memory_bytes,
        used_cpus=use.cpus,
        peak_memory_bytes=use.memory_bytes or None,
    )
