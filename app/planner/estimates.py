"""Each queued job's place in line, and when it should start. This is far slower than one plan.

The present queue is replayed, with each job taking its usual time and no new job arriving.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from statistics import median

from app.model.host import HostState
from app.model.job import Job, Status
from app.model.reason import Reason
from app.model.runner import Runner, State
from app.planner import Plan, Snapshot
from app.planner.limits.codes import EVERY_HOST, UNFORESEEABLE
from app.planner.replay.engine import Planned, Simulation, Started, Timing
from app.planner.result import Cause, Estimate
from app.settings import Settings

START_UP = 5.0
EARLIEST, LATEST = 0.6, 1.5  # The range of an estimate is the expected wait times these.
EFFORT = 60_000  # The replay stops when its plans have seen this many jobs and runners in all.
PLAN_EFFORT = 50  # A plan with no jobs and no runners costs as much as this many.
TOLERANCE = 0.05
MOST_GUESSED = 0.25  # No time is given once more than this share of the jobs ahead has no history.
OVERRUN = 0.2  # A running job is expected to need at least this share of its time so far again.
_MOVING = (Cause.STARTING, Cause.NOT_LIVE, Cause.PACING, Cause.POOL_LIMIT, Cause.HOST_LIMIT)
_IN_LINE = (*_MOVING, Cause.HOST_DOWN, Cause.LAUNCH_FAILING, Cause.RUNNER_DOWN)


def estimate(snapshot: Snapshot, settings: Settings, present: Plan) -> dict[int, Estimate]:
    """Return estimates by job id, given the snapshot's plan. Jobs that nothing serves have none."""
    waits = {id: wait for id, wait in present.waits.items() if wait.cause in _IN_LINE}
    waiting = sorted((j for j in snapshot.jobs if j.id in waits), key=lambda j: (j.queued_at, j.id))
    repos = snapshot.directory.repos
    moving = [job for job in waiting if waits[job.id].cause in _MOVING and job.repo_id in repos]
    starts = dict(_starts(moving, snapshot, settings, present)) if moving else {}
    lines, estimates = _lines(settings), {}
    lengths: Counter[str | None] = Counter()
    for id in dict.fromkeys([*starts, *(job.id for job in waiting)]):  # The rest go by their age.
        line = lines.get(waits[id].pool or "")
        lengths[line] += 1
        can_tell = settings.autoscale == "live" and not _is_unforeseeable(waits[id].reason)
        wait = starts.get(id) if can_tell else None
        times = () if wait is None else (wait, wait * EARLIEST, (wait + START_UP) * LATEST)
        estimates[id] = Estimate(lengths[line], *(snapshot.now + seconds for seconds in times))
    return estimates


def _is_unforeseeable(reason: Reason) -> bool:
    """A job needs only one of its hosts, but it needs every limit of that host to be lifted."""
    parts = map(_is_unforeseeable, reason.values.get("parts", ()))
    return all(parts) if reason.code == EVERY_HOST else any(parts) or reason.code in UNFORESEEABLE


def _starts(
    waiting: list[Job], snapshot: Snapshot, settings: Settings, present: Plan
) -> Iterator[tuple[int, float | None]]:
    """Yield job ids in the order of starting, each with its wait unless that rests on guesses."""
    start = _replayable(snapshot, present)
    running = {job.id: job for job in start.jobs}
    ran = {r.job_id: start.now - r.state_since for r in start.runners if r.job_id in running}
    usual = {job.id: snapshot.profile_of(job).duration_s for job in snapshot.jobs}
    guess = median([seconds for seconds in usual.values() if seconds] or [60.0])

    def time_left(job: Job) -> float:
        so_far = ran.get(job.id, 0)
        return max((usual[job.id] or guess) - so_far, so_far * OVERRUN)

    timing = Timing(START_UP, time_left, TOLERANCE)
    replay = Simulation(start, settings, timing, lambda _: snapshot.warm)
    ahead = Counter(usual[id] is None for id in running if id in ran)  # True counts the guesses.
    effort, left = 0, len(waiting)
    for event in replay.run(waiting):
        if isinstance(event, Planned):
            effort += PLAN_EFFORT + len(event.snapshot.jobs) + len(event.snapshot.runners)
        elif isinstance(event, Started):
            wait, left = replay.now - start.now, left - 1
            is_sound = wait <= START_UP or ahead[True] <= ahead.total() * MOST_GUESSED
            ahead[usual[event.job.id] is None] += 1
            yield event.job.id, wait if is_sound else None
        if effort > EFFORT or not left:
            return


def _replayable(snapshot: Snapshot, present: Plan) -> Snapshot:
    """Keep the running jobs, and let the hosts that are up stay so, with no load."""
    running = [job for job in snapshot.jobs if job.status is Status.IN_PROGRESS]
    named = {job.runner_name: job for job in running}
    live = (runner for runner in snapshot.runners if runner.state is not State.GONE)
    up = {name for name, host in present.hosts.items() if not host.down}
    return replace(
        snapshot,
        jobs=running,
        runners=[_with_its_job(runner, named.get(runner.key), snapshot.now) for runner in live],
        hosts={name: _calm(host) if name in up else host for name, host in snapshot.hosts.items()},
    )


def _with_its_job(runner: Runner, named: Job | None, now: float) -> Runner:
    if named:  # GitHub can name a runner's job before the runner's host has seen that job start.
        return replace(runner.entered(State.BUSY, now), job_id=named.id)
    if runner.job_is_unknown:  # The runner has one of the jobs that still read as queued.
        return replace(runner, state=State.IDLE, last_job_at=None)
    return replace(runner, job_id=runner.running_job_id)


def _calm(host: HostState) -> HostState:
    report = replace(host.report, reading=replace(host.report.reading, load=None))
    return replace(host, report=report, heartbeat_at=math.inf, untried=False)


def _lines(settings: Settings) -> dict[str, str]:
    """Pools that have a machine in common stand in one line, which is named for one of them."""
    lines = {name: name for name in settings.pools}
    first_users: dict[object, str] = {}
    for name, pool in settings.pools.items():
        for host in settings.hosts_of(pool):
            machine = settings.hosts[host].machine
            first = first_users.setdefault((host,) if machine is None else machine, name)
            ours, theirs = lines[name], lines[first]
            lines = {each: theirs if line == ours else line for each, line in lines.items()}
    return lines
