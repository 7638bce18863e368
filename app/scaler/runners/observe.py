"""Bringing a runner's row up to date with the settings, GitHub, its host and its job. Pure."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from app.github.payloads import Registered
from app.model.directory import Target
from app.model.instance import Instance, Phase
from app.model.job import Job
from app.model.labels import folded
from app.model.reason import Reason, because
from app.model.runner import Labelling, Presence, Runner, State, Step, Wanted
from app.model.spec import Kind, RunnerSpec
from app.scaler.runners.changes import cleared, entered, failed, listed_as, noted, wanting

DEPRECATED_EXIT = 7
UPDATING_EXITS = (3, 4)
PROVEN_AFTER = 10.0  # of listening: a deprecated runner says that it listens, then exits
OFFLINE_LIMIT = 120.0  # for a runner that says it listens, while GitHub says that it does not
START_SLACK = 10.0  # between GitHub's start of a job and our seeing it on the host


class RunnerListing(NamedTuple):
    target: Target
    found: Registered | None


@dataclass(frozen=True, slots=True)
class RunnerObservation:
    now: float
    desired: RunnerSpec | None  # what the settings give now; None if they have no place for it
    drained: bool = False  # its host is
    instance: Instance | None = None
    looked: bool = True  # `instance` is newer than the last step on its host
    host_seen_since: float = 0.0  # without a gap
    listing: RunnerListing | None = None  # only when GitHub has just been asked
    job: Job | None = None  # whose row says that it runs here
    finished_job: Job | None = None
    jobs_read_at: float = -math.inf  # when every job that it could have was last read
    successor: Runner | None = None
    may_launch: bool = False  # this daemon began its launch, and may go on
    registered: bool = False  # and holds what starting it needs
    acting: bool = False  # a step is under way
    its_turn: bool = False  # to be restarted or replaced
    start_timeout: float = 300.0
    finish_timeout: float = 120.0


def observe(runner: Runner, seen: RunnerObservation) -> Runner:
    runner = _follow_settings(runner, seen)
    if seen.listing:
        runner = _follow_github(runner, seen.listing, seen.now)
    if runner.state is State.REGISTERING and (seen.acting or not seen.instance):
        return runner if seen.acting else _launching(runner, seen)
    if seen.looked:
        runner = _follow_host(runner, seen)
    return _follow_successor(_follow_job(runner, seen), seen)


def may_have_a_job(runner: Runner, instance: Instance | None, job: Job | None) -> bool:
    """Either witness is enough: each has been seen to lag."""
    if instance is None or instance.phase is Phase.EXITED or runner.wanted is Wanted.KILLED:
        return False
    if job or instance.jobs > runner.jobs_seen:
        return True
    # After its one job an ephemeral runner is still reporting to GitHub, and exits by itself.
    finishing = runner.kind is Kind.EPHEMERAL and instance.took_job
    return not runner.job_is_over and (finishing or instance.phase is Phase.WORKING)


def has_worked(runner: Runner, now: float) -> bool:
    """Whether its latest start has proved good."""
    if runner.state is State.GONE:
        return runner.last_job_at is not None
    listening = runner.state is State.IDLE and now >= runner.state_since + PROVEN_AFTER
    return listening or runner.state is State.BUSY


def _follow_settings(runner: Runner, seen: RunnerObservation) -> Runner:
    desired, ephemeral = seen.desired, runner.kind is Kind.EPHEMERAL
    paused = seen.drained or desired is None
    outdated = runner.spec.renewal_for(desired) if desired else None
    if (paused, outdated) != (runner.paused, runner.outdated):
        runner = replace(runner, paused=paused, outdated=outdated)
    if runner.leaving or runner.state is State.GONE or (ephemeral and runner.state is State.BUSY):
        return runner
    # Only one of the same lifecycle and scope can take a persistent runner's place.
    other = desired and (desired.kind, desired.target.scope) != (runner.kind, runner.target.scope)
    disposable = ephemeral or runner.state is State.REGISTERING
    if other or (disposable and (paused or outdated)):
        return wanting(runner, Wanted.REMOVED, seen.now, _why_unwanted(runner, seen))
    return runner


def _why_unwanted(runner: Runner, seen: RunnerObservation) -> Reason:
    if seen.desired is None:
        return because("no-place", pool=runner.pool, host=runner.host)
    if seen.drained:
        return because("host-drained", host=runner.host)
    return because("settings-changed", pool=runner.pool)


def _follow_github(runner: Runner, listing: RunnerListing, now: float) -> Runner:
    found, staying = listing.found, runner.wanted is Wanted.RUNNING
    if found is None:
        runner = listed_as(runner, Presence.ABSENT, now)
        if staying and runner.kind is Kind.EPHEMERAL and runner.state is not State.BUSY:
            return wanting(runner, Wanted.REMOVED, now, because("registration-vanished"))
        return runner
    runner = listed_as(runner, Presence.ONLINE if found.online else Presence.OFFLINE, now)
    runner = replace(runner, github_id=found.id, spec=replace(runner.spec, target=listing.target))
    if runner.kind is Kind.PERSISTENT and runner.labelling is Labelling.ON:
        runner = _follow_labels(runner, found)
    unheard = not found.online and runner.state is State.IDLE
    if staying and unheard and now > runner.state_since + OFFLINE_LIMIT:
        wanted = Wanted.REMOVED if runner.kind is Kind.EPHEMERAL else Wanted.RESTARTED
        return wanting(runner, wanted, now, because("seen-offline"))
    return runner


def _follow_labels(runner: Runner, found: Registered) -> Runner:
    own = folded(runner.labels)
    if not own <= folded(found.labels):  # as after a backup was restored during a drain
        return replace(runner, labelling=Labelling.UNSURE)
    return replace(runner, extra_labels=tuple(x for x in found.labels if x.casefold() not in own))


def _launching(runner: Runner, seen: RunnerObservation) -> Runner:
    """GitHub can take minutes to answer, and a person may have said stop meanwhile."""
    if runner.leaving:
        return entered(runner, State.GONE, seen.now)
    if seen.may_launch or not seen.looked:
        return runner
    return noted(entered(runner, State.GONE, seen.now), seen.now, because("called-off"), "retire")


def _follow_host(runner: Runner, seen: RunnerObservation) -> Runner:
    instance, now = seen.instance, seen.now
    if instance and instance.jobs != runner.jobs_seen:
        runner = _took_a_job(runner, now) if instance.jobs > runner.jobs_seen else runner
        runner = replace(runner, jobs_seen=instance.jobs)
    if instance is None or instance.phase is Phase.EXITED:
        return _not_running(runner, seen)
    if runner.state is State.GONE:  # a start that reported failure has worked after all
        runner = replace(runner, wanted=Wanted.REMOVED, cleaned=False)
    if may_have_a_job(runner, instance, seen.job):
        runner = runner if runner.state is State.BUSY else _took_a_job(runner, now)
        return cleared(entered(runner, State.BUSY, now), Step.START)
    if runner.leaving:
        return entered(runner, State.RETIRING, now)
    if runner.presence is Presence.ABSENT:
        return _unregistered(runner, now)
    if instance.phase is Phase.STARTING:
        return _starting(entered(runner, State.STARTING, now), instance, seen)
    runner = entered(runner, State.IDLE, now)
    return cleared(runner, Step.START) if has_worked(runner, now) else runner


def _took_a_job(runner: Runner, now: float) -> Runner:
    if runner.wanted is Wanted.RETIRED and runner.presence is not Presence.ABSENT:
        runner = replace(runner, wanted=Wanted.RUNNING)
    if runner.kind is Kind.EPHEMERAL and runner.last_job_at:
        return runner
    return replace(
        runner, last_job_at=now, job_id=None, job_ended_at=None, job_is_over=False, stalls=0
    )


def _unregistered(runner: Runner, now: float) -> Runner:
    """GitHub forgets a runner that is offline for two weeks, which must not cost its folder."""
    if runner.kind is Kind.EPHEMERAL:
        return replace(entered(runner, State.RETIRING, now), wanted=Wanted.REMOVED)
    if runner.state is State.UNREGISTERED:
        return runner
    return noted(entered(runner, State.UNREGISTERED, now), now, because("unregistered"), "fail")


def _starting(runner: Runner, instance: Instance, seen: RunnerObservation) -> Runner:
    if runner.wanted is not Wanted.RUNNING or seen.now < runner.state_since + seen.start_timeout:
        return runner
    reason = because("never-listened", seconds=seen.start_timeout)
    if instance.problem:
        reason = because("with-problem", what=reason, problem=instance.problem)
    wanted = Wanted.REMOVED if runner.kind is Kind.EPHEMERAL else Wanted.RESTARTED
    return replace(failed(runner, Step.START, seen.now, reason), wanted=wanted)


def _not_running(runner: Runner, seen: RunnerObservation) -> Runner:
    instance, now = seen.instance, seen.now
    if instance and (reason := _why_start_failed(runner, instance, seen)):
        runner = failed(runner, Step.START, now, _with_ending(reason, instance), instance.output)
    elif instance and runner.state in (State.STARTING, State.IDLE, State.BUSY):
        runner = _exited(runner, instance, seen)
    staying = runner.kind is Kind.PERSISTENT and not runner.leaving
    if staying and runner.state not in (State.REGISTERING, State.GONE):
        if runner.presence is Presence.ABSENT:
            return _unregistered(runner, now)
        if runner.wanted is Wanted.RESTARTED:
            runner = replace(runner, wanted=Wanted.RUNNING)
        return entered(runner, State.OFFLINE, now)
    if instance and instance.took_job and runner.kind is Kind.EPHEMERAL:
        runner = _took_a_job(runner, now)
        if instance.exit_code == 0:  # GitHub has removed the registration itself
            runner = listed_as(runner, Presence.ABSENT, now)
    return entered(runner, State.GONE, now)


def _exited(runner: Runner, instance: Instance, seen: RunnerObservation) -> Runner:
    code = instance.exit_code
    reason = because("ended") if code is None else because("exited", exit_code=code)
    if code != 0 and seen.job:
        reason = because("died-in-job", what=_with_ending(reason, instance), id=seen.job.id)
        return noted(runner, seen.now, reason, "fail")
    return noted(runner, seen.now, _with_ending(reason, instance))


def _with_ending(reason: Reason, instance: Instance) -> Reason:
    return because(instance.ending, what=reason) if instance.ending else reason


def _why_start_failed(runner: Runner, instance: Instance, seen: RunnerObservation) -> Reason | None:
    """An end while nobody watched, as in a reboot, says nothing about new runners."""
    code = instance.exit_code
    if runner.state not in (State.STARTING, State.IDLE) or runner.wanted is not Wanted.RUNNING:
        return None
    if code == DEPRECATED_EXIT:
        return because("deprecated")
    orderly = (code == 0 and instance.listened) or code in UPDATING_EXITS
    unwatched = runner.state_since < seen.host_seen_since
    if orderly or unwatched or instance.took_job or has_worked(runner, seen.now):
        return None
    reason = because("ended-early") if code is None else because("exited-early", exit_code=code)
    words = instance.problem or instance.output.strip().rpartition("\n")[2][:300]
    return because("with-last-words", what=reason, words=words) if words else reason


def _follow_job(runner: Runner, seen: RunnerObservation) -> Runner:
    job, finished = seen.job, seen.finished_job
    if job and (runner.job_id, runner.job_ended_at) != (job.id, None):
        runner = replace(runner, job_id=job.id, job_ended_at=None, job_is_over=False)
        return noted(runner, seen.now, because("took-job", job=job.name, id=job.id))
    if runner.job_id is None and finished and runner.last_job_at:
        # A persistent runner's latest finished job may be the one before this.
        recent = (finished.started_at or 0) >= runner.last_job_at - START_SLACK
        if recent or runner.kind is Kind.EPHEMERAL:
            runner = replace(runner, job_id=finished.id)
            runner = noted(runner, seen.now, because("took-job", job=finished.name, id=finished.id))
    # If a whole reading of the jobs gives it none, its job ended before we learned of it.
    missed = runner.job_is_unknown and seen.jobs_read_at > (runner.last_job_at or 0) + START_SLACK
    if not job and (runner.job_id or missed) and runner.job_ended_at is None:
        return replace(runner, job_ended_at=seen.now)
    return runner


def _follow_successor(runner: Runner, seen: RunnerObservation) -> Runner:
    """The old runner stays until the new one is registered, so that a failure loses nothing."""
    successor = seen.successor
    if not runner.successor or (successor and successor.state is State.REGISTERING):
        return runner
    name, runner = runner.successor, replace(runner, successor=None)
    if successor is None or successor.state is State.GONE:
        return failed(runner, Step.REPLACE, seen.now, because("successor-failed", runner=name))
    return wanting(runner, Wanted.REMOVED, seen.now, because("replaced", runner=name))
