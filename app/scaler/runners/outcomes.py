"""What the end of a step means for a runner's row. Pure."""

from dataclasses import dataclass, replace

from app.model.reason import Reason, because
from app.model.runner import Labelling, Presence, Runner, State, Step, Wanted
from app.model.spec import Kind, RunnerSpec
from app.scaler.runners.changes import cleared, entered, failed, listed_as, noted, wanting


@dataclass(frozen=True, slots=True)
class Outcome:
    error: Reason | None = None
    skipped: bool = False  # the runner has a job after all
    github_id: int | None = None  # of a registration that was made
    spec: RunnerSpec | None = None  # that it was restarted with


def after_step(runner: Runner, step: Step, outcome: Outcome, now: float) -> Runner:
    if outcome.error:
        runner = failed(runner, step, now, outcome.error)
        # A launch is cleaned up like any runner, since a failed call may still have had its effect.
        return entered(runner, State.GONE, now) if step in (Step.REGISTER, Step.START) else runner
    runner = cleared(runner, step)
    if outcome.skipped:
        return replace(runner, job_ended_at=now) if step is Step.CONFIRM else runner
    if step is Step.CONFIRM:
        return _hung(runner, now)
    if step is Step.REGISTER:
        return replace(runner, github_id=outcome.github_id)
    return noted(_done(runner, step, outcome, now), now, because(f"did-{step}"))


def _done(runner: Runner, step: Step, outcome: Outcome, now: float) -> Runner:
    match step:
        case Step.START:
            return listed_as(entered(runner, State.STARTING, now), Presence.OFFLINE, now)
        case Step.RESTART:
            runner = replace(runner, spec=outcome.spec or runner.spec, outdated=None, jobs_seen=0)
            return replace(entered(runner, State.STARTING, now), job_is_over=False)
        case Step.UNLABEL:
            return replace(runner, labelling=Labelling.OFF)
        case Step.RELABEL:
            return replace(runner, labelling=Labelling.ON)
        case Step.HALT:
            return entered(runner, State.OFFLINE, now)
        case Step.DEREGISTER:  # there is no way back from here
            wanted = Wanted.REMOVED if runner.wanted is not Wanted.KILLED else runner.wanted
            return replace(listed_as(runner, Presence.ABSENT, now), wanted=wanted)
        case _:
            return replace(entered(runner, State.GONE, now), cleaned=True)


def _hung(runner: Runner, now: float) -> Runner:
    if runner.job_ended_at is None or runner.state is not State.BUSY:
        return runner  # it has moved on while GitHub was asked
    runner, reason = replace(runner, job_is_over=True), because("hung")
    if runner.wanted is not Wanted.RUNNING:
        return noted(runner, now, reason)
    wanted = Wanted.REMOVED if runner.kind is Kind.EPHEMERAL else Wanted.RESTARTED
    return wanting(runner, wanted, now, reason)
