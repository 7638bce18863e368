"""Applies the outcome of a step to a runner's row, without I/O."""

from dataclasses import dataclass, replace

from app.model.labels import Labels
from app.model.reason import Reason, because
from app.model.runner import Labelling, Presence, Runner, State, Step, Wanted
from app.model.spec import Lifecycle, RunnerSpec


@dataclass(frozen=True, slots=True)
class Outcome:
    error: Reason | None = None
    declined: bool = False  # GitHub declined the call, so the failed step had no effect.
    # The step was left undone, because the runner has a job or could get one.
    skipped: bool = False
    github_id: int | None = None  # REGISTER sets this to the id of the new registration.
    spec: RunnerSpec | None = None  # RESTART sets this to the spec that it started the runner with.
    # UNLABEL sets this to the labels that a person added, which must be stored before it takes them
    # off.
    extra_labels: Labels | None = None


def after_step(runner: Runner, step: Step, outcome: Outcome, now: float) -> Runner:
    runner = _apply(runner, step, outcome, now)
    if runner.kind is not Lifecycle.ADOPTED:
        return runner
    # A person's request is tried only once, because the adopted runner's service may have given it
    # another job by the time of a retry.
    goes_on = step is Step.HALT and not outcome.error
    return replace(runner.cleared(step), wanted=Wanted.REMOVED if goes_on else Wanted.RUNNING)


def _apply(runner: Runner, step: Step, outcome: Outcome, now: float) -> Runner:
    if outcome.error:
        runner = runner.failed(step, now, outcome.error)
        if step not in (Step.REGISTER, Step.START):
            return runner
        runner = runner.listed_as(Presence.ABSENT, now) if outcome.declined else runner
        # Unless GitHub declined, a registration may exist. Only a start can have left files.
        return replace(runner.entered(State.GONE, now), cleaned=step is Step.REGISTER)
    runner = runner.cleared(step)
    if step is Step.CONFIRM:
        return replace(runner, job_ended_at=now) if outcome.skipped else _hung(runner, now)
    if outcome.skipped:
        return runner
    if outcome.extra_labels is not None:
        return replace(runner, extra_labels=outcome.extra_labels)
    if step is Step.REGISTER:
        return replace(runner, github_id=outcome.github_id)
    return _done(runner, step, outcome, now).noted(now, because(f"did-{step}"))


def _done(runner: Runner, step: Step, outcome: Outcome, now: float) -> Runner:
    match step:
        case Step.START:
            return runner.entered(State.STARTING, now).listed_as(Presence.OFFLINE, now)
        case Step.RESTART:
            # GitHub alone says where a runner is registered, and may have done so during the step.
            spec = replace(outcome.spec or runner.spec, target=runner.target)
            runner = replace(runner, spec=spec, outdated=None, jobs_seen=0)
            return replace(runner.entered(State.STARTING, now), crash=None)
        case Step.UNLABEL:
            return replace(runner, labelling=Labelling.OFF)
        case Step.RELABEL:
            return replace(runner, labelling=Labelling.ON)
        case Step.HALT:
            return runner.entered(State.OFFLINE, now)
        case Step.DEREGISTER:
            return runner.listed_as(Presence.ABSENT, now).for_removal()
        case _:
            return replace(runner.entered(State.GONE, now), cleaned=True)


def _hung(runner: Runner, now: float) -> Runner:
    if runner.job_ended_at is None or runner.state is not State.BUSY:
        return runner  # The runner's state changed while GitHub was being asked.
    runner, reason = replace(runner, job_is_over=True), because("hung")
    if runner.wanted is not Wanted.RUNNING:
        return runner.noted(now, reason)
    return runner.wanting(runner.remedy, now, reason)
