"""Bringing a runner's row up to date with the settings, GitHub, its host and its job. Pure.

`observe` follows each of them in turn. Only the host decides the runner's state.
"""

import math
from dataclasses import replace
from typing import NamedTuple, TypeGuard

from app.github.payloads import Registered
from app.model.decision import Verb
from app.model.directory import Target
from app.model.instance import Instance, Phase
from app.model.job import Job
from app.model.reason import because
from app.model.runner import EventCode, Labelling, Presence, Runner, State, Step, Wanted
from app.model.spec import Kind, RunnerSpec
from app.scaler.runners.exits import after_exit

OFFLINE_LIMIT = 120.0  # for a runner that says it listens, while GitHub says that it does not
START_SLACK = 10.0  # between GitHub's start of a job and our seeing it on the host


class RunnerListing(NamedTuple):
    target: Target
    found: Registered | None

    @property
    def presence(self) -> Presence:
        if self.found is None:
            return Presence.ABSENT
        return Presence.ONLINE if self.found.online else Presence.OFFLINE


class RunnerObservation(NamedTuple):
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
    live: bool = True  # autoscale is
    may_launch: bool = False  # this daemon began its launch, and may go on
    registered: bool = False  # and holds what starting it needs
    acting: bool = False  # a step is under way
    its_turn: bool = False  # to be restarted or replaced
    start_timeout: float = 300.0
    finish_timeout: float = 120.0


def observe(runner: Runner, seen: RunnerObservation) -> Runner:
    if runner.kind is not Kind.ADOPTED:  # An adopted runner has no pool, and its service runs it.
        runner = _follow_settings(runner, seen)
    if seen.listing:
        runner = _follow_github(runner, seen.listing, seen.now)
    if runner.state is State.REGISTERING and (seen.acting or not seen.instance):
        return _launching(runner, seen)
    if seen.looked:
        runner = _follow_host(runner, seen)
    return _follow_successor(_follow_job(runner, seen), seen)


def may_have_a_job(runner: Runner, instance: Instance | None, job: Job | None) -> bool:
    """Either witness is enough: each has been seen to lag."""
    if not _runs(instance) or runner.wanted is Wanted.KILLED:
        return False
    if job or instance.jobs > runner.jobs_seen:
        return True
    # After its one job an ephemeral runner is still reporting to GitHub, and exits by itself.
    finishing = runner.kind is Kind.EPHEMERAL and instance.took_job
    return not runner.job_is_over and (finishing or instance.phase is Phase.WORKING)


def must_stay(runner: Runner, instance: Instance | None, job: Job | None) -> bool:
    """At the last look before a stop. A start that seemed to have failed may have worked since."""
    return (_runs(instance) and runner.state is State.GONE) or may_have_a_job(runner, instance, job)


def has_run_there(instance: Instance | None) -> bool:
    """A record alone proves nothing, because a restored backup has another machine's records."""
    return instance is not None and (_runs(instance) or instance.exit_code is not None)


def _runs(instance: Instance | None) -> TypeGuard[Instance]:
    return instance is not None and instance.phase is not Phase.EXITED


def _follow_settings(runner: Runner, seen: RunnerObservation) -> Runner:
    """Outside `live` no workspace is given up, but a runner whose trust has changed must stop."""
    spec, desired, ephemeral = runner.spec, seen.desired, runner.kind is Kind.EPHEMERAL
    outdated = spec.renewal_for(desired) if desired else None
    paused = desired is None or seen.drained or not (seen.live or spec.is_trusted_like(desired))
    if (paused, outdated) != (runner.paused, runner.outdated):
        runner = replace(runner, paused=paused, outdated=outdated)
    if runner.leaving or runner.state is State.GONE or (ephemeral and runner.state is State.BUSY):
        return runner
    if ephemeral or runner.state is State.REGISTERING:
        unwanted = paused or outdated is not None
    else:  # only one of the same lifecycle and scope could take its place
        unwanted = seen.live and desired is not None and not spec.is_same_sort(desired)
    return _unwanted(runner, seen) if unwanted else runner


def _unwanted(runner: Runner, seen: RunnerObservation) -> Runner:
    reason = because("settings-changed", pool=runner.pool)
    if seen.desired is None:
        reason = because("no-place", pool=runner.pool, host=runner.host)
    elif seen.drained:
        reason = because("host-drained", host=runner.host)
    return runner.wanting(Wanted.REMOVED, seen.now, reason)


def _follow_github(runner: Runner, listing: RunnerListing, now: float) -> Runner:
    runner, found = runner.listed_as(listing.presence, now), listing.found
    if found:
        spec = replace(runner.spec, target=listing.target)
        runner = _follow_labels(replace(runner, github_id=found.id, spec=spec), found)
    unheard = runner.state is State.IDLE and runner.presence is Presence.OFFLINE
    overdue = now >= max(runner.state_since, runner.presence_since) + OFFLINE_LIMIT
    is_ours = runner.kind is not Kind.ADOPTED
    if is_ours and unheard and overdue and runner.wanted is Wanted.RUNNING:
        return runner.wanting(runner.remedy, now, because("seen-offline"))
    return runner


def _follow_labels(runner: Runner, found: Registered) -> Runner:
    if runner.kind is Kind.ADOPTED:
        return replace(runner, spec=replace(runner.spec, labels=found.labels))
    if runner.kind is not Kind.PERSISTENT or runner.labelling is not Labelling.ON:
        return runner
    if (extra := runner.added_to(found.labels)) is None:  # as after restoring a backup in a drain
        return replace(runner, labelling=Labelling.UNSURE)
    return replace(runner, extra_labels=extra)


def _launching(runner: Runner, seen: RunnerObservation) -> Runner:
    """GitHub can take minutes to answer, and a person may have said stop meanwhile."""
    may_go_on = not runner.leaving and (seen.may_launch or not seen.looked)
    if seen.acting or may_go_on:
        return runner
    gone = runner.entered(State.GONE, seen.now)
    return gone if runner.leaving else gone.noted(seen.now, because("called-off"), Verb.RETIRE)


def _follow_host(runner: Runner, seen: RunnerObservation) -> Runner:
    instance, now = seen.instance, seen.now
    if instance and instance.jobs != runner.jobs_seen:
        runner = _took_a_job(runner, now) if instance.jobs > runner.jobs_seen else runner
        runner = replace(runner, jobs_seen=instance.jobs)
    if runner.state is State.GONE and _runs(instance) and runner.kind is not Kind.ADOPTED:
        # A start that reported failure has worked after all.
        runner = replace(runner.for_removal(), cleaned=False)
    if may_have_a_job(runner, instance, seen.job):
        runner = runner if runner.state is State.BUSY else _took_a_job(runner, now)
        return runner.entered(State.BUSY, now).cleared(Step.START)
    if runner.kind is Kind.ADOPTED:
        return runner.entered(_state_without_a_job(runner, instance), now)
    if not _runs(instance):
        return _not_running(runner, seen)
    if runner.leaving:
        return runner.entered(State.RETIRING, now)
    if runner.presence is Presence.ABSENT:
        return _unregistered(runner, now)
    if instance.phase is Phase.STARTING:
        return _starting(runner.entered(State.STARTING, now), instance, seen)
    runner = runner.entered(State.IDLE, now)
    return runner.cleared(Step.START) if runner.has_worked(now) else runner


def _state_without_a_job(adopted: Runner, instance: Instance | None) -> State:
    """An adopted runner's service starts and stops it, so an exit is not a failure of ours."""
    if instance is None:
        return State.GONE
    if adopted.presence is Presence.ABSENT:
        return State.UNREGISTERED
    is_online = _runs(instance) and adopted.presence is not Presence.OFFLINE
    return State.IDLE if is_online else State.OFFLINE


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
        runner = runner.wanting(Wanted.REMOVED, now, because("registration-vanished"))
        return runner.entered(State.RETIRING, now)
    if runner.state is State.UNREGISTERED:
        return runner
    return runner.entered(State.UNREGISTERED, now).noted(now, because("unregistered"), Verb.FAIL)


def _starting(runner: Runner, instance: Instance, seen: RunnerObservation) -> Runner:
    if runner.wanted is not Wanted.RUNNING or seen.now < runner.state_since + seen.start_timeout:
        return runner
    reason = because("never-listened", seconds=seen.start_timeout)
    if instance.problem:
        reason = because("with-problem", what=reason, problem=instance.problem)
    return replace(runner.failed(Step.START, seen.now, reason), wanted=runner.remedy)


def _not_running(runner: Runner, seen: RunnerObservation) -> Runner:
    instance, now = seen.instance, seen.now
    if instance:
        runner = after_exit(runner, instance, seen.job, seen.host_seen_since, now)
    staying = runner.kind is Kind.PERSISTENT and not runner.leaving
    if staying and runner.state not in (State.REGISTERING, State.GONE):
        if runner.presence is Presence.ABSENT:
            return _unregistered(runner, now)
        wanted = Wanted.RUNNING if runner.wanted is Wanted.RESTARTED else runner.wanted
        return replace(runner.entered(State.OFFLINE, now), wanted=wanted, job_is_over=False)
    if instance and instance.took_job and runner.kind is Kind.EPHEMERAL:
        runner = _took_a_job(runner, now)
        if instance.exit_code == 0:  # GitHub has removed the registration itself
            runner = runner.listed_as(Presence.ABSENT, now)
    return runner.entered(State.GONE, now)


def _follow_job(runner: Runner, seen: RunnerObservation) -> Runner:
    job, finished = seen.job, seen.finished_job
    if job and runner.crash:
        death = because(EventCode.DIED_IN_JOB, what=runner.crash, id=job.id)
        runner = replace(runner, crash=None).noted(seen.now, death, Verb.FAIL)
    if job and (runner.job_id, runner.job_ended_at) != (job.id, None):
        return _paired(replace(runner, job_ended_at=None, job_is_over=False), job, seen.now)
    if runner.job_id is None and finished and runner.last_job_at:
        # A persistent runner's latest finished job may be the one before this.
        recent = (finished.started_at or 0) >= runner.last_job_at - START_SLACK
        if recent or runner.kind is Kind.EPHEMERAL:
            runner = _paired(runner, finished, seen.now)
    # If a whole reading of the jobs gives it none, its job ended before we learned of it.
    missed = runner.job_is_unknown and seen.jobs_read_at > (runner.last_job_at or 0) + START_SLACK
    if not job and (runner.job_id or missed) and runner.job_ended_at is None:
        return replace(runner, job_ended_at=seen.now)
    return runner


def _paired(runner: Runner, job: Job, now: float) -> Runner:
    """GitHub and the host each tell of a job's start, and it is one event."""
    runner = replace(runner, job_id=job.id)
    reason = because("took-job", job=job.name, id=job.id)
    return runner if any(e.reason == reason for e in runner.events) else runner.noted(now, reason)


def _follow_successor(runner: Runner, seen: RunnerObservation) -> Runner:
    """The old runner stays until the new one is registered, so that a failure loses nothing."""
    successor = seen.successor
    if not runner.successor or (successor and successor.state is State.REGISTERING):
        return runner
    name, runner = runner.successor, replace(runner, successor=None)
    if successor is None or not successor.is_standing:
        return runner.failed(Step.REPLACE, seen.now, because("successor-failed", runner=name))
    return runner.wanting(Wanted.REMOVED, seen.now, because("replaced", runner=name))
