"""Chooses a runner's next step, without I/O. A runner that may have a job is never stopped."""

from collections.abc import Iterator
from dataclasses import replace

from app.model.runner import (
    UNKNOWN_TARGET,
    UNLEARNED_LIMIT,
    Labelling,
    Presence,
    Runner,
    State,
    Step,
    Wanted,
)
from app.model.spec import Lifecycle, Renewal
from app.scaler.runners.observe import RunnerObservation, observe

# A job that GitHub assigned just before it stopped offering jobs arrives within this time.
DISPATCH_DELAY = 2.0
LATE_REGISTRATION = 15.0  # A registration that seemed to fail may still take effect for this long.
# A runner whose row was lost is left alone for this long, so that the feeds can report its job.
RECOVERY_GRACE = 60.0
_RUNNING = (State.STARTING, State.IDLE, State.BUSY)


def reconcile(runner: Runner, seen: RunnerObservation) -> tuple[Runner, Step | None]:
    """Return the runner's new row, and the first step that it needs and is not waiting to retry."""
    runner = observe(runner, seen)
    if seen.step_is_under_way:
        return runner, None
    steps = list(_steps(runner, seen))
    if runner.failures and seen.looked:
        needed = {Step.REGISTER, Step.START, *steps, Step.REPLACE if runner.successor else None}
        runner = runner.cleared(*(set(Step) - needed))
    waiting = {step for step, failure in runner.failures.items() if seen.now < failure.retry_at}
    step = next((step for step in steps if step not in waiting), None)
    if step in (Step.UNLABEL, Step.RELABEL):
        runner = replace(runner, labelling=Labelling.UNSURE)
    return runner, step


def _steps(runner: Runner, seen: RunnerObservation) -> Iterator[Step]:
    if runner.kind is Lifecycle.ADOPTED:
        yield from _giving_up(runner)
        return
    if runner.state is State.REGISTERING:
        if seen.may_launch:
            yield Step.START if seen.registered else Step.REGISTER
        return
    if runner.kind is Lifecycle.PERSISTENT:
        yield from _labelling(runner, seen)
    if not seen.looked:
        return
    if runner.state is State.GONE:
        yield from _cleaning_up(runner, seen)
    elif runner.state is State.BUSY:
        if runner.job_ended_at and seen.now >= runner.job_ended_at + seen.finish_timeout:
            yield Step.CONFIRM
    elif runner.state is State.RETIRING:
        yield from _retiring(runner, seen.now)
    elif runner.state is State.OFFLINE:
        yield from _reviving(runner, seen)
    elif (
        runner.kind is Lifecycle.PERSISTENT
        and runner.state in _RUNNING
        and _should_stop(runner, seen)
    ):
        yield Step.HALT


def _giving_up(adopted: Runner) -> Iterator[Step]:
    """An adopted runner is touched only when a person asks, and its folder never is."""
    if adopted.state is State.GONE:
        yield Step.FORGET
    elif adopted.wanted is Wanted.KILLED:
        yield Step.HALT
    elif adopted.leaving:
        yield Step.DEREGISTER


def _should_stop(runner: Runner, seen: RunnerObservation) -> bool:
    may_renew = runner.outdated is Renewal.RESTART or (
        runner.outdated is not None and seen.autoscale_is_live
    )
    renewing = may_renew and (seen.is_next_to_renew or runner.is_set_aside)
    return renewing or runner.paused or runner.wanted is not Wanted.RUNNING


def _labelling(runner: Runner, seen: RunnerObservation) -> Iterator[Step]:
    if runner.presence is Presence.ABSENT or runner.wanted in (Wanted.RETIRED, Wanted.KILLED):
        return
    # A runner on a host that has left the settings may still listen, and only GitHub can tell.
    running = runner.state in _RUNNING or (runner.paused and runner.presence is Presence.ONLINE)
    if not _should_stop(runner, seen):
        if runner.labelling is not Labelling.ON:
            yield Step.RELABEL
    elif running and runner.labelling is not Labelling.OFF:
        yield Step.UNLABEL


def _reviving(runner: Runner, seen: RunnerObservation) -> Iterator[Step]:
    crash = runner.failures.get(Step.START)
    if runner.paused or runner.wanted is not Wanted.RUNNING or runner.successor:
        return
    if runner.outdated is Renewal.REPLACE:
        if seen.autoscale_is_live:
            yield Step.REPLACE
    elif runner.outdated or crash is None or seen.now >= crash.retry_at:
        yield Step.RESTART


def _retiring(runner: Runner, now: float) -> Iterator[Step]:
    """Deregister an idle runner, wait for any job that was on its way, and then remove it.

    The wait is needed because GitHub has been seen to deregister a runner in mid-job.
    """
    if runner.wanted is Wanted.KILLED:
        yield Step.REMOVE
    elif runner.target == UNKNOWN_TARGET and now < runner.created_at + RECOVERY_GRACE:
        return
    elif runner.presence is not Presence.ABSENT:
        yield Step.DEREGISTER
    elif now >= runner.presence_since + DISPATCH_DELAY:
        yield Step.REMOVE


def _cleaning_up(runner: Runner, seen: RunnerObservation) -> Iterator[Step]:
    age = seen.now - runner.state_since
    if seen.job and not (seen.instance or runner.cleaned or runner.wanted is Wanted.KILLED):
        return  # GitHub says that the job goes on, so the host may only have been renamed or moved.
    if not runner.cleaned:
        yield Step.REMOVE
    if runner.presence is not Presence.ABSENT:
        if runner.github_id or runner.presence or age >= LATE_REGISTRATION:
            yield Step.DEREGISTER
    elif runner.cleaned and not (runner.job_is_unknown and age <= UNLEARNED_LIMIT):
        yield Step.FORGET
