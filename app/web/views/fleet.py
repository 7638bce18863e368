"""Runners, hosts and failing launches, as the latest plan saw them."""

from dataclasses import dataclass
from typing import Literal

from app.model.host import HostState, Reading
from app.model.labels import Labels
from app.model.runner import Failure, Runner, State, Step
from app.model.spec import Kind, Renewal
from app.planner.limits.gate import headroom
from app.planner.result import HostLoad
from app.status.wording import describe
from app.web.services import Services

Condition = Literal["ready", "full", "blocked", "preparing", "drained", "down"]


@dataclass(frozen=True)
class EventView:
    at: float
    text: str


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
    outdated: Renewal | None  # what it needs, since its settings have changed
    error: str | None  # of its latest step that keeps failing
    next_try_at: float | None
    events: list[EventView]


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
    """Also those that are gone, while their removal keeps failing."""
    runners = (
        r for r in services.scaler.snapshot.runners if r.state is not State.GONE or _error(r)
    )
    return sorted(runners, key=lambda runner: (runner.host, runner.created_at, runner.key))


def runner_view(services: Services, runner: Runner) -> RunnerView:
    job_id, error = runner.running_job_id, _error(runner)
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
        outdated=runner.outdated,
        error=describe(error.reason) if error else None,
        next_try_at=error.retry_at if error else None,
        events=[EventView(event.at, describe(event.reason)) for event in runner.events],
    )


def _error(runner: Runner) -> Failure | None:
    """A failed launch is its pool's trouble, and GitHub lets go of a dead runner by itself."""
    failures = [
        failure
        for step, failure in runner.failures.items()
        if runner.state is not State.GONE
        or not (step in (Step.REGISTER, Step.START) or failure.reason.code == "still-busy")
    ]
    return failures[-1] if failures else None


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
        max_runners=host.max_runners,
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
