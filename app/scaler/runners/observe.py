"""Brings a runner's row up to date with the settings, GitHub, its host and its job, without I/O.

`observe` follows each of these in turn. Only what the host shows decides the runner's state.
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
from app.model.runner import Labelling, Presence, Runner, State, Step, Wanted
from app.model.spec import Lifecycle, RunnerSpec
from app.scaler.runners.exits import after_exit, died_in

OFFLINE_LIMIT = 120.0  # A runner may listen for this long while GitHub lists it as offline.
START_SLACK = 10.0  # GitHub's start time of a job may be this far from when the host shows the job.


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
    # This is the spec that the settings give now, or None if they have no place for the runner.
    desired: RunnerSpec | None
    host_is_drained: bool = False
    instance: Instance | None = None
    looked: bool = True  # Whether `instance` is newer than the last step on the host.
    host_seen_since: float = 0.0  # The host has answered every look since this time.
    listing: RunnerListing | None = None  # This is set only when GitHub has just been asked.
    job: Job | None = None  # GitHub says that this job is in progress on the runner.
    finished_job: Job | None = None
    # Every repo that the runner serves has been polled in full since this time.
    jobs_read_at: float = -math.inf
    successor: Runner | None = None
    autoscale_is_live: bool = True
    may_launch: bool = False  # Whether this daemon began the runner's launch and may go on with it.
    registered: bool = False  # Whether this daemon holds the credentials to start the runner.
    step_is_under_way: bool = False
    is_next_to_renew: bool = False
    start_timeout: float = 300.0
    finish_timeout: float = 120.0


def observe(runner: Runner, seen: RunnerObservation) -> Runner:
    if runner.kind is not Lifecycle.ADOPTED:  # An adopted runner belongs to no pool.
        runner = _follow_settings(runner, seen)
    if seen.listing:
        runner = _follow_github(runner, seen.listing, seen.now)
    if runner.state is State.REGISTERING and (seen.step_is_under_way or not seen.instance):
        return _launching(runner, seen)
    if seen.looked:
        runner = _follow_host(runner, seen)
    return _follow_successor(_follow_job(runner, seen), seen)


def may_have_a_job(runner: Runner, instance: Instance | None, job: Job | None) -> bool:
    """Return whether the host or GitHub shows a job on the runner. Either of them can lag."""
    if not _runs(instance) or runner.wanted is Wanted.KILLED:
        return False
    if job or instance.jobs > runner.jobs_seen:
        return True
    # After its one job an ephemeral runner is still reporting to GitHub, and exits by itself.
    finishing = runner.kind is Lifecycle.EPHEMERAL and instance.took_job
    return not runner.job_is_over and (finishing or instance.phase is Phase.WORKING)


def must_stay(runner: Runner, instance: Instance | None, job: Job | None) -> bool:
    """Return whether the last look before a stop forbids the stop.

    The runner may have got a job, or a start that seemed to fail may have worked after all.
    """
    return (_runs(instance) and runner.state is State.GONE) or may_have_a_job(runner, instance, job)


def has_run_there(instance: Instance | None) -> bool:
    """Return whether the runner runs on this host, or was seen to exit there.

    A host's record of the runner proves nothing alone, because a restored backup brings another
    machine's records with it.
    """
    return instance is not None and (_runs(instance) or instance.exit_code is not None)


def _runs(instance: Instance | None) -> TypeGuard[Instance]:
    return instance is not None and instance.phase is not Phase.EXITED


def _follow_settings(runner: Runner, seen: RunnerObservation) -> Runner:
    """Mark the runner as paused, outdated or unwanted, according to the present settings.

    Unless `autoscale` is `live`, a persistent runner is never removed with its folder. It is still
    paused if the settings now trust other jobs than it was made for.
    """
    spec, desired, ephemeral = runner.spec, seen.desired, runner.kind is Lifecycle.EPHEMERAL
    outdated = spec.renewal_for(desired) if desired else None
    paused = (
        desired is None
        or seen.host_is_drained
        or not (seen.autoscale_is_live or spec.is_trusted_like(desired))
    )
    if (paused, outdated) != (runner.paused, runner.outdated):
        runner = replace(runner, paused=paused, outdated=outdated)
    if runner.leaving or runner.state is State.GONE or (ephemeral and runner.state is State.BUSY):
        return runner
    if ephemeral or runner.state is State.REGISTERING:
        unwanted = paused or outdated is not None
    else:  # A successor must have the same lifecycle and scope, or else the runner just goes.
        unwanted = seen.autoscale_is_live and desired is not None and not spec.is_same_sort(desired)
    return _unwanted(runner, seen) if unwanted else runner


def _unwanted(runner: Runner, seen: RunnerObservation) -> Runner:
    reason = because("settings-changed", pool=runner.pool)
    if seen.desired is None:
        reason = because("no-place", pool=runner.pool, host=runner.host)
    elif seen.host_is_drained:
        reason = because("host-drained", host=runner.host)
    return runner.wanting(Wanted.REMOVED, seen.now, reason)


def _follow_github(runner: Runner, listing: RunnerListing, now: float) -> Runner:
    runner, found = runner.listed_as(listing.presence, now), listing.found
    if found:
        spec = replace(runner.spec, target=listing.target)
        runner = _follow_labels(replace(runner, github_id=found.id, spec=spec), found)
    unheard = runner.state is State.IDLE and runner.presence is Presence.OFFLINE
    overdue = now >= max(runner.state_since, runner.presence_since) + OFFLINE_LIMIT
    is_ours = runner.kind is not Lifecycle.ADOPTED
    if is_ours and unheard and overdue and runner.wanted is Wanted.RUNNING:
        return runner.wanting(runner.remedy, now, because("seen-offline"))
    return runner


def _follow_labels(runner: Runner, found: Registered) -> Runner:
    if runner.kind is Lifecycle.ADOPTED:
        return replace(runner, spec=replace(runner.spec, labels=found.labels))
    if runner.kind is not Lifecycle.PERSISTENT or runner.labelling is not Labelling.ON:
        return runner
    # Some of the runner's own labels are off, as when a backup is restored during a drain.
    if (extra := runner.added_to(found.labels)) is None:
        return replace(runner, labelling=Labelling.UNSURE)
    return replace(runner, extra_labels=extra)


def _launching(runner: Runner, seen: RunnerObservation) -> Runner:
    """Call off a launch that is no longer wanted, or that an earlier daemon began.

    GitHub can take minutes to answer, and a person may remove the runner meanwhile.
    """
    may_go_on = not runner.leaving and (seen.may_launch or not seen.looked)
    if seen.step_is_under_way or may_go_on:
        return runner
    gone = runner.entered(State.GONE, seen.now)
    return gone if runner.leaving else gone.noted(seen.now, because("called-off"), Verb.RETIRE)


def _follow_host(runner: Runner, seen: RunnerObservation) -> Runner:
    instance, now = seen.instance, seen.now
    if instance and instance.jobs != runner.jobs_seen:
        runner = _took_a_job(runner, now) if instance.jobs > runner.jobs_seen else runner
        runner = replace(runner, jobs_seen=instance.jobs)
    if runner.state is State.GONE and _runs(instance) and runner.kind is not Lifecycle.ADOPTED:
        # A start that reported failure has worked after all.
        runner = replace(runner.for_removal(), cleaned=False)
    if may_have_a_job(runner, instance, seen.job):
        runner = runner if runner.state is State.BUSY else _took_a_job(runner, now)
        return runner.entered(State.BUSY, now).cleared(Step.START)
    if runner.kind is Lifecycle.ADOPTED:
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
    """Return an adopted runner's state. Its own service stops it, so an exit is not a failure."""
    if instance is None:
        return State.GONE
    if adopted.presence is Presence.ABSENT:
        return State.UNREGISTERED
    is_online = _runs(instance) and adopted.presence is not Presence.OFFLINE
    return State.IDLE if is_online else State.OFFLINE


def _took_a_job(runner: Runner, now: float) -> Runner:
    if runner.wanted is Wanted.RETIRED and runner.presence is not Presence.ABSENT:
        runner = replace(runner, wanted=Wanted.RUNNING)
    if runner.kind is Lifecycle.EPHEMERAL and runner.last_job_at:
        return runner
    return replace(
        runner, last_job_at=now, job_id=None, job_ended_at=None, job_is_over=False, stalls=0
    )


def _unregistered(runner: Runner, now: float) -> Runner:
    """Handle a runner that GitHub no longer lists.

    GitHub forgets a runner that is offline for two weeks. A persistent runner must not lose its
    folder for that, so only an ephemeral runner is removed.
    """
    if runner.kind is Lifecycle.EPHEMERAL:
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
    staying = runner.kind is Lifecycle.PERSISTENT and not runner.leaving
    if staying and runner.state not in (State.REGISTERING, State.GONE):
        if runner.presence is Presence.ABSENT:
            return _unregistered(runner, now)
        wanted = Wanted.RUNNING if runner.wanted is Wanted.RESTARTED else runner.wanted
        return replace(runner.entered(State.OFFLINE, now), wanted=wanted, job_is_over=False)
    if instance and instance.took_job and runner.kind is Lifecycle.EPHEMERAL:
        runner = _took_a_job(runner, now)
        if instance.exit_code == 0:  # GitHub deregisters an ephemeral runner after its job.
            runner = runner.listed_as(Presence.ABSENT, now)
    return runner.entered(State.GONE, now)


def _follow_job(runner: Runner, seen: RunnerObservation) -> Runner:
    job, finished = seen.job, seen.finished_job
    if job and runner.crash:
        runner = died_in(runner, job.id, seen.now)
    if job and (runner.job_id, runner.job_ended_at) != (job.id, None):
        return _paired(replace(runner, job_ended_at=None, job_is_over=False), job, seen.now)
    if runner.job_id is None and finished and runner.last_job_at:
        # A persistent runner's last finished job may be the one before its present job.
        recent = (finished.started_at or 0) >= runner.last_job_at - START_SLACK
        if recent or runner.kind is Lifecycle.EPHEMERAL:
            runner = _paired(runner, finished, seen.now)
        # The job began and was given up while the daemon was away.
        if runner.crash and runner.kind is Lifecycle.EPHEMERAL and finished.conclusion == "failure":
            runner = died_in(runner, finished.id, seen.now)
    # If a full poll finds no job on the runner, the job ended before we learned which it was.
    missed = runner.job_is_unknown and seen.jobs_read_at > (runner.last_job_at or 0) + START_SLACK
    if not job and (runner.job_id or missed) and runner.job_ended_at is None:
        return replace(runner, job_ended_at=seen.now)
    return runner


def _paired(runner: Runner, job: Job, now: float) -> Runner:
    """Record which job the runner has, with one event however often the job is reported."""
    runner = replace(runner, job_id=job.id)
    reason = because("took-job", job=job.name, id=job.id)
    return runner if any(e.reason == reason for e in runner.events) else runner.noted(now, reason)


def _follow_successor(runner: Runner, seen: RunnerObservation) -> Runner:
    """Remove a replaced runner only after its successor starts, so a failure loses nothing."""
    successor = seen.successor
    if not runner.successor or (successor and successor.state is State.REGISTERING):
        return runner
    name, runner = runner.successor, replace(runner, successor=None)
    if successor is None or not successor.is_standing:
        return runner.failed(Step.REPLACE, seen.now, because("successor-failed", runner=name))
    return runner.wanting(Wanted.REMOVED, seen.now, because("replaced", runner=name))
