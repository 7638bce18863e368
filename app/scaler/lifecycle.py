"""The runner state machine: from what a host shows of a runner to its state and next step. Pure.

    registering -> starting -> idle <-> busy          persistent: any -> offline -> starting
         |            |         |        |
         |            +-> retiring       |
         +-------------------+-----------+-> gone

A runner that may have a job is never given a step that would stop it.
"""

from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

from app.backends.base import Instance, Phase
from app.model.job import Job, Status
from app.model.runner import Kind, Runner, State
from app.model.units import duration_text

DEPRECATED_EXIT = 7
UPDATING_EXITS = (3, 4)
PROVEN_AFTER = 10.0  # of listening: a deprecated runner says that it listens, then exits


class Step(Enum):
    RETIRE = auto()  # deregister, check again, then stop
    CLEAN = auto()  # it no longer runs: remove what it left, and its registration
    TIDY = auto()  # the same, but GitHub has removed the registration itself
    HALT = auto()  # stop a persistent runner's listener
    RESTART = auto()


@dataclass(frozen=True, slots=True)
class Sight:
    now: float
    instance: Instance | None
    job: Job | None = None  # the latest that GitHub says it took
    paused: bool = False  # drained, or on a drained host
    outdated: bool = False  # its pool's settings have changed since it started
    start_timeout: float = 300.0


class Outcome(NamedTuple):
    runner: Runner
    step: Step | None = None
    failure: str | None = None  # its launch has just proved to have failed
    proven: bool = False  # or has just proved to work


def advance(runner: Runner, sight: Sight) -> Outcome:
    instance = sight.instance
    if instance is None:
        return _missing(_with_job(runner, sight), sight)
    if runner.state is State.GONE:
        if instance.phase is Phase.EXITED:
            return Outcome(_with_job(runner, sight), Step.CLEAN)
        # A start that reported failure has worked after all, and may already have a job.
        runner = replace(runner, leaving=True)
    unregistered = runner.state is State.UNREGISTERED and not runner.leaving
    if unregistered and not has_a_job(runner, instance, sight.job):
        return Outcome(runner)  # its folder stays until a person removes it
    if instance.phase is Phase.EXITED:
        return _exited(_with_job(runner, sight), instance, sight)
    if has_a_job(runner, instance, sight.job):
        newly = runner.state is not State.BUSY
        runner = replace(runner, last_job_at=sight.now, job_id=None) if newly else runner
        return Outcome(_with_job(entered(runner, State.BUSY, sight.now), sight), proven=newly)
    if runner.leaving or runner.state is State.RETIRING:
        return Outcome(entered(runner, State.RETIRING, sight.now), Step.RETIRE)
    if instance.phase is Phase.STARTING:
        return _starting(entered(runner, State.STARTING, sight.now), instance, sight)
    runner = _with_job(entered(runner, State.IDLE, sight.now), sight)
    halt = runner.kind is Kind.PERSISTENT and (sight.paused or sight.outdated)
    proven = sight.now - runner.state_since >= PROVEN_AFTER
    return Outcome(runner, Step.HALT if halt else None, proven=proven)


def has_a_job(runner: Runner, instance: Instance, job: Job | None) -> bool:
    """Either witness is enough: each has been seen to lag."""
    if instance.phase is Phase.WORKING or (job and job.status is Status.IN_PROGRESS):
        return True
    # After its one job an ephemeral runner is still reporting to GitHub, and exits by itself.
    return runner.kind is Kind.EPHEMERAL and instance.took_job and not runner.leaving


def entered(runner: Runner, state: State, now: float) -> Runner:
    return runner if runner.state is state else replace(runner, state=state, state_since=now)


def _with_job(runner: Runner, sight: Sight) -> Runner:
    """Learn which job it took. A persistent runner's latest known job may be an earlier one."""
    job = sight.job
    if job is None or job.id == runner.job_id:
        return runner
    earlier = job.status is Status.COMPLETED and runner.state is State.BUSY
    if runner.kind is Kind.PERSISTENT and earlier:
        return runner
    return replace(
        runner,
        job_id=job.id,
        last_job_at=max(runner.last_job_at or 0, job.started_at or 0) or sight.now,
    )


def _missing(runner: Runner, sight: Sight) -> Outcome:
    """Its host does not show it, which may only mean that the host has been renamed or moved."""
    if runner.is_standing and runner.state is not State.REGISTERING:
        return _offline(runner, sight)
    working = sight.job is not None and sight.job.status is Status.IN_PROGRESS
    return Outcome(entered(runner, State.GONE, sight.now), None if working else Step.CLEAN)


def _offline(runner: Runner, sight: Sight, failure: str | None = None) -> Outcome:
    step = None if sight.paused else Step.RESTART
    return Outcome(entered(runner, State.OFFLINE, sight.now), step, failure)


def _starting(runner: Runner, instance: Instance, sight: Sight) -> Outcome:
    if sight.now - runner.state_since < sight.start_timeout:
        return Outcome(runner)
    failure = f"The runner was not listening after {duration_text(sight.start_timeout)}."
    failure = f"{failure} {instance.problem}" if instance.problem else failure
    if runner.kind is Kind.PERSISTENT:
        return Outcome(entered(runner, State.OFFLINE, sight.now), Step.HALT, failure)
    return Outcome(entered(runner, State.RETIRING, sight.now), Step.RETIRE, failure)


def _exited(runner: Runner, instance: Instance, sight: Sight) -> Outcome:
    worked = instance.took_job or runner.state is State.BUSY
    failure = None if worked else _failure(runner, instance, sight.now)
    if runner.is_standing and runner.state is not State.REGISTERING:
        return _offline(runner, sight, failure)
    if worked and runner.last_job_at is None:
        runner = replace(runner, last_job_at=sight.now)
    finished = worked and instance.exit_code == 0 and runner.kind is Kind.EPHEMERAL
    gone = entered(runner, State.GONE, sight.now)
    return Outcome(gone, Step.TIDY if finished else Step.CLEAN, failure, proven=finished)


def _failure(runner: Runner, instance: Instance, now: float) -> str | None:
    """Exit 0 proves no job, but is no fault either once the runner has listened for a while."""
    code = instance.exit_code
    if runner.state not in (State.STARTING, State.IDLE):
        return None
    if code == DEPRECATED_EXIT:
        return "GitHub refuses this version of the runner as deprecated."
    listened = runner.state is State.IDLE and now - runner.state_since >= PROVEN_AFTER
    if (listened and not code) or (runner.kind is Kind.PERSISTENT and code in UPDATING_EXITS):
        return None
    ended = "ended" if code is None else f"exited with code {code}"
    last_words = instance.problem or instance.output.strip().rpartition("\n")[2][:300]
    return f"The runner {ended} before taking a job." + (
        f" It said: {last_words}" if last_words else ""
    )
