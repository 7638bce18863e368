"""Runners, hosts and failing launches, as the latest plan saw them."""

from dataclasses import dataclass
from typing import Literal

from app.model.host import HostState, Reading
from app.model.labels import Labels
from app.model.runner import Kind, Runner, State
from app.planner.limits.gate import headroom
from app.planner.result import HostLoad
from app.status.wording import describe
from app.web.services import Services

Condition = Literal["ready", "full", "blocked", "preparing", "drained", "down"]


@dataclass(frozen=True)
class RunnerView:
    key: str
    name: str
    kind: Kind
    pool: str | None
    host: str
    target: str
    state: State
    state_since: float
    labels: Labels
    draining: bool
    leaving: bool
    job_id: int | None
    job: str | None
    folder: str | None


@dataclass(frozen=True)
class HostView:
    name: str
    backend: str
    state: Condition
    detail: str | None  # why it is down, or what it prepares
    jobs: int
    ceiling: int
    runners: int
    max_runners: int
    drained: bool
    refusals: tuple[str, ...]
    heartbeat_at: float | None
    reading: Reading


@dataclass(frozen=True)
class FailingLaunch:
    pool: str
    where: str  # a host, or the target for which GitHub refuses
    failures: int
    failed_at: float
    until: float
    error: str
    output: str


def present_runners(services: Services) -> list[Runner]:
    runners = (r for r in services.scaler.snapshot.runners if r.state is not State.GONE)
    return sorted(runners, key=lambda runner: (runner.host, runner.created_at, runner.key))


def runner_view(services: Services, runner: Runner) -> RunnerView:
    job_id = runner.job_id if runner.state is State.BUSY else None  # else it is the last one
    job = services.demand.work.jobs.get(job_id or 0)
    return RunnerView(
        key=runner.key,
        name=runner.name,
        kind=runner.kind,
        pool=runner.pool,
        host=runner.host,
        target=services.demand.repos.directory.name_of(runner.target),
        state=runner.state,
        state_since=runner.state_since,
        labels=runner.labels,
        draining=runner.draining,
        leaving=runner.leaving,
        job_id=job_id,
        job=job.name if job else None,
        folder=runner.folder,
    )


def hosts(services: Services) -> list[HostView]:
    loads = headroom(services.scaler.snapshot, services.settings.current)
    return [_host_view(services, name, load) for name, load in loads.items()]


def failing_launches(services: Services) -> list[FailingLaunch]:
    """The latest failure first."""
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


def _host_view(services: Services, name: str, load: HostLoad) -> HostView:
    host = services.settings.current.hosts[name]
    state = services.scaler.snapshot.hosts.get(name) or HostState()
    condition, detail = _condition(state, load)
    return HostView(
        name=name,
        backend=host.backend,
        state=condition,
        detail=detail,
        jobs=load.jobs,
        ceiling=load.ceiling,
        runners=load.runners,
        max_runners=host.runner_limit,
        drained=state.drained,
        refusals=tuple(map(describe, load.shortages)),
        heartbeat_at=state.heartbeat_at,
        reading=state.report.reading,
    )


def _condition(state: HostState, load: HostLoad) -> tuple[Condition, str | None]:
    if state.drained:
        return "drained", None
    if load.down:
        return "down" if state.problem or state.heartbeat_at else "preparing", describe(load.down)
    if state.report.preparing:
        return "preparing", state.report.preparing
    if load.shortages:
        return "full" if load.jobs or load.runners else "blocked", None
    return "ready", None
