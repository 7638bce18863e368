"""Judges whether a listener's exit was a failed start, a crash or an orderly end, without I/O."""

from dataclasses import replace

from app.model.decision import Verb
from app.model.instance import Instance
from app.model.job import Job
from app.model.reason import Reason, because
from app.model.runner import EventCode, Runner, State, Step, Wanted
from app.model.spec import Lifecycle

DEPRECATED_EXIT = 7
UPDATING_EXITS = (3, 4)


def after_exit(
    runner: Runner, instance: Instance, job: Job | None, watched_since: float, now: float
) -> Runner:
    if runner.state not in (State.STARTING, State.IDLE, State.BUSY):
        return runner  # The exit was recorded earlier, or we caused it.
    failure, code = _why_start_failed(runner, instance, watched_since, now), instance.exit_code
    ending = because("ended") if code is None else because(EventCode.EXITED, exit_code=code)
    reason = failure or ending
    if instance.ending:
        reason = because(instance.ending, what=reason)
    elif instance.problem and not failure:
        reason = because("with-problem", what=reason, problem=instance.problem)
    if failure:
        return runner.failed(Step.START, now, reason, instance.output)
    runner = replace(runner, crash=reason if code != 0 else None)
    # GitHub may have given up on the job already, if the host or the daemon was away for long.
    if runner.crash and not job and instance.in_job and runner.job_id:
        return died_in(runner, runner.job_id, now)
    return runner if runner.crash and job else runner.noted(now, reason)


def died_in(runner: Runner, job_id: int, now: float) -> Runner:
    death = because(EventCode.DIED_IN_JOB, what=runner.crash, id=job_id)
    return replace(runner, crash=None).noted(now, death, Verb.FAIL)


def _why_start_failed(
    runner: Runner, instance: Instance, watched_since: float, now: float
) -> Reason | None:
    """Return why the exit counts as a failed start, or None if it does not.

    An exit while the host was not watched, as in a reboot, says nothing about new launches.
    """
    code = instance.exit_code
    if runner.state is State.BUSY or runner.wanted is not Wanted.RUNNING:
        return None
    if code == DEPRECATED_EXIT:
        return because(EventCode.DEPRECATED)
    updating = code in UPDATING_EXITS and runner.kind is Lifecycle.PERSISTENT
    orderly = (updating or (code == 0 and instance.listened)) and not runner.keeps_exiting(now)
    if orderly or runner.state_since < watched_since or instance.took_job or runner.has_worked(now):
        return None
    reason = because("ended-early") if code is None else because("exited-early", exit_code=code)
    words = instance.problem or instance.output.strip().rpartition("\n")[2][:300]
    return because("with-last-words", what=reason, words=words) if words else reason
