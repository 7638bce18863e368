"""Describes the runners, as the latest plan saw them."""

from dataclasses import dataclass

from aiohttp import web

from app.model.labels import Labels
from app.model.runner import UNKNOWN_TARGET, EventCode, Runner, State, Step, StepFailure
from app.model.spec import Lifecycle, Renewal
from app.status.wording import describe
from app.store.runner_logs import RunnerLog
from app.web.services import Services


@dataclass(frozen=True)
class RunnerRow:
    key: str
    name: str
    kind: Lifecycle
    pool: str | None
    host: str
    target: str
    state: State
    state_since: float
    held: bool  # The runner is busy, but the job hooks keep its job from starting.
    labels: Labels
    draining: bool
    leaving: bool
    job_id: int | None
    job: str | None
    folder: str | None
    # If the runner's settings have changed, this says how it must be renewed.
    outdated: Renewal | None
    error: str | None  # This is the error of the runner's latest failing step.
    next_try_at: float | None


def existing_runners(services: Services) -> list[Runner]:
    """Return the runners that are on a host. Every count of runners that is shown is of these."""
    return [runner for runner in services.scaler.snapshot.runners if runner.state is not State.GONE]


def is_held(services: Services, runner: Runner) -> bool:
    return runner.running_job_id in services.admission.holds


def target_name(services: Services, runner: Runner) -> str:
    directory = services.demand.repos.directory
    return "unknown" if runner.target == UNKNOWN_TARGET else directory.name_of(runner.target)


def present_runners(services: Services) -> list[Runner]:
    """Return the runners that exist, and those that are gone but whose clean-up keeps failing."""
    runners = (
        r for r in services.scaler.snapshot.runners if r.state is not State.GONE or _error(r)
    )
    return sorted(runners, key=lambda runner: (runner.host, runner.created_at, runner.key))


def runner_view(services: Services, runner: Runner) -> RunnerRow:
    job_id, error = runner.running_job_id, _error(runner)
    job = services.demand.work.jobs.get(job_id or 0)
    return RunnerRow(
        key=runner.key,
        name=runner.name,
        kind=runner.kind,
        pool=runner.pool,
        host=runner.host,
        target=target_name(services, runner),
        state=runner.state,
        state_since=runner.state_since,
        held=is_held(services, runner),
        labels=runner.labels,
        draining=runner.draining,
        leaving=runner.leaving,
        job_id=job_id,
        job=job.name if job else None,
        folder=runner.folder,
        outdated=runner.outdated,
        error=describe(error.reason) if error else None,
        next_try_at=error.retry_at if error else None,
    )


def _error(runner: Runner) -> StepFailure | None:
    """Return the runner's latest failure that is worth showing.

    For a runner that is gone, a failed launch is shown for its pool instead, and GitHub clears a
    "still busy" by itself.
    """
    failures = [
        failure
        for step, failure in runner.failures.items()
        if runner.state is not State.GONE
        or not (step in (Step.REGISTER, Step.START) or failure.reason.code == EventCode.STILL_BUSY)
    ]
    return failures[-1] if failures else None


async def log_of(services: Services, name: str) -> RunnerLog:
    if found := await services.logbook.read(name):
        return found
    raise web.HTTPNotFound(
        text=f"There is no log of runner {name}. It is not one of Stablehand's, or its log has "
        "made way for newer ones; see history.runner_logs."
    )
