"""The engine of a replay, which stands in for GitHub and the hosts.

A runner listens after a fixed start-up time, and then takes the oldest job that fits it.
"""

import heapq
import math
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from statistics import fmean
from typing import NamedTuple

from app.model.directory import Target
from app.model.job import Job, Status
from app.model.reason import Reason, because
from app.model.runner import Runner, State
from app.model.spec import Lifecycle, RunnerSpec
from app.planner import Plan, Planner
from app.planner.limits.gate import Gate
from app.planner.order import Turn
from app.planner.replay.backlog import Backlog, Lane, QueuedJob
from app.planner.replay.fleet import SimulatedFleet
from app.planner.replay.hooks import ReplayedHooks, hooks_by_machine
from app.planner.result import Cause, Launch
from app.planner.snapshot import Snapshot, Warm
from app.settings import Settings
from app.settings.priorities import priority_of

# Jobs that wait this long with nothing running are given up. Any weekly schedule has come by then.
PATIENCE = 8 * 24 * 3600.0
FIRST_WIDTH = 2  # The window is first made wide enough for this many launches.
_A_MOMENT = 0.001  # Rounding can leave a timer this far short of its time.


class Started(NamedTuple):
    job: Job


class Finished(NamedTuple):
    job: Job


class GivenUp(NamedTuple):
    job: Job
    reason: Reason


class Planned(NamedTuple):
    snapshot: Snapshot
    plan: Plan


ReplayEvent = Started | Finished | GivenUp | Planned


@dataclass(frozen=True)
class Timing:
    startup: float
    duration: Callable[[Job], float]  # For a job that runs already, this is the time that is left.
    # Events share one plan if they are closer than this fraction of the time played so far.
    tolerance: float = 0.0


class Simulation:
    def __init__(
        self,
        start: Snapshot,
        settings: Settings,
        timing: Timing,
        warm_at: Callable[[float], Sequence[Warm]],
    ) -> None:
        """Each busy runner in `start` is taken to run the job that its `job_id` names, if any."""
        self.now = self._active_at = start.now
        self.runner_seconds = self._runner_seconds = 0.0
        self._start, self._settings, self._timing, self._warm_at = start, settings, timing, warm_at
        self._planner, self._down = Planner(start, settings), Gate(start, settings).down
        self._hooks = hooks_by_machine(start, settings)
        self._backlog = Backlog(self._turn)
        self.fleet = SimulatedFleet(start, settings, self._planner.machines)
        self._state = start.state
        self._served_at, self._grown_at = dict(start.state.served_at), dict(start.state.grown_at)
        self._review_at: float | None = start.now
        self._is_plan_due, self._lacks_runners = True, False
        self._agenda: list[tuple[float, int, Callable[[], None]]] = []
        self._events: deque[ReplayEvent] = deque()
        self._serial = count()
        pools = settings.pools.values()
        self._keeps_warm = bool(start.warm) or any(pool.min or pool.schedule for pool in pools)
        self._burst = max((p.burst_min_jobs for p in pools if p.pacing == "burst"), default=0)
        jobs = {job.id: job for job in start.jobs}
        for runner in start.runners:
            self._resume(runner, jobs.get(runner.job_id or 0))

    def run(self, arrivals: Iterable[Job]) -> Iterator[ReplayEvent]:
        """Play jobs that are in the order of their queueing. `now` is the time of each event."""
        arrivals = iter(arrivals)
        coming = next(arrivals, None)
        while coming or not self._is_over():
            if not self._advance(self._start.queued_at(coming) if coming else math.inf):
                break
            while coming and self._start.queued_at(coming) <= self.now:
                self._arrive(coming)
                coming = next(arrivals, None)
            self._hand_out()
            if self._is_plan_due:
                self._plan()
            while self._events:
                yield self._events.popleft()
        yield from self._give_up()

    def _is_over(self) -> bool:
        has_waited_in_vain = self.now > self._active_at + PATIENCE
        return not self.fleet.jobs and (not self._backlog.jobs or has_waited_in_vain)

    def _at(self, time: float, action: Callable[[], None]) -> None:
        heapq.heappush(self._agenda, (time, next(self._serial), action))

    def _advance(self, next_arrival: float) -> bool:
        """Move to the next moment at which something happens. Return False if there is none."""
        review_at = math.inf if self._review_at is None else self._review_at
        first = min(next_arrival, review_at, self._agenda[0][0] if self._agenda else math.inf)
        if first == math.inf:
            return False
        first, due = max(first, self.now), []
        last = first + (first - self._start.now) * self._timing.tolerance
        while self._agenda and self._agenda[0][0] <= last:
            due.append(heapq.heappop(self._agenda))
        now = first if last == first else fmean([at for at, _, _ in due] or [last])
        self._runner_seconds += len(self.fleet.runners) * (now - self.now)
        self.now = now
        self._is_plan_due |= review_at <= now
        for _, _, action in due:
            action()
        return True

    def _note_activity(self) -> None:
        """Runner time is counted up to the last job, and not while the rest wait in vain."""
        self._active_at, self.runner_seconds = self.now, self._runner_seconds

    # These methods do what GitHub and the hosts would do.

    def _resume(self, runner: Runner, job: Job | None) -> None:
        self._add(runner)
        if job and runner.state is State.BUSY:
            self.fleet.give(runner, job)
            if hooks := self._hooks_of(runner):
                hooks.count(runner, self._start.profile_of(job))
            self._at(self.now + self._timing.duration(job), partial(self._finish, runner.key))
        elif runner.state in (State.BUSY, State.RETIRING):
            self._at(self.now, partial(self._finish, runner.key))
        elif runner.can_take_a_job and not self._down.get(runner.host, True):
            startup = 0 if runner.state is State.IDLE else self._timing.startup
            self._at(max(self.now, runner.created_at + startup), partial(self._listen, runner.key))

    def _arrive(self, job: Job) -> None:
        start, router = self._start, self._planner.router
        repo, run = start.directory.repos[job.repo_id], start.runs.get(job.run_id)
        candidates, _ = router.candidates(repo, job.labels, run, router.deciding_branch(job))
        profile, pools = start.profile_of(job), tuple(each.name for each in candidates)
        priority = priority_of(self._settings.priorities, job, repo.name, run)
        lane = Lane(job.labels, pools, priority, bool(profile.cpus or profile.memory_bytes))
        is_shared = candidates and all(each.scope == "org" for each in candidates)
        target = repo.target("org" if is_shared else "repo")
        queued = QueuedJob(job, profile, lane, target, tuple(repo.targets))
        if pools or any(map(queued.fits, self.fleet.runners.values())):
            # A job behind others that have no runner cannot get one before they do.
            enough = sum(self.fleet.per_target[each] for each in queued.reach) + self._burst
            self._is_plan_due |= self._backlog.add(queued) <= enough
            self._lacks_runners = True
        else:
            self._events.append(GivenUp(job, because("nothing-fits", labels=job.labels)))
        self._note_activity()

    def _listen(self, key: str) -> None:
        self.fleet.listen(key, self.now)

    def _hand_out(self) -> None:
        for runner in list(self.fleet.idle.values()) if self._backlog.jobs else ():
            if queued := self._backlog.take_for(runner):
                self._take(runner, queued)
        for hooks in self._hooks.values():
            for key in hooks.release(self.now):
                self._begin(key)
        self._is_plan_due |= bool(self.fleet.idle)

    def _take(self, runner: Runner, queued: QueuedJob) -> None:
        job, now = queued.job, self.now
        busy = replace(runner, state=State.BUSY, state_since=now, job_id=job.id, last_job_at=now)
        self.fleet.give(busy, replace(job, status=Status.IN_PROGRESS, started_at=now))
        # The runner was charged for the largest job that it could get, and may have got a smaller.
        self._is_plan_due |= self._lacks_runners and (self._planner.sizes_differ or self._burst > 0)
        hooks = self._hooks_of(runner)
        if hooks and self._settings.hosts[runner.host].runs_job_hooks:
            hooks.hold(runner, queued.profile, queued.lane.priority, now)
            self._at(now + hooks.limits.max_wait, self._hand_out)
            return
        if hooks:
            hooks.count(runner, queued.profile)
        self._begin(runner.key)

    def _hooks_of(self, runner: Runner) -> ReplayedHooks | None:
        host = self._settings.hosts.get(runner.host)
        return self._hooks.get(host.machine) if host else None

    def _begin(self, key: str) -> None:
        self._events.append(Started(job := self.fleet.jobs[key]))
        self._at(self.now + self._timing.duration(job), partial(self._finish, key))

    def _finish(self, key: str) -> None:
        runner = self.fleet.runners[key]
        if job := self.fleet.end_job(runner):
            self._events.append(Finished(job))
        if hooks := self._hooks_of(runner):
            hooks.forget(runner)
        self._note_activity()
        self._is_plan_due |= self._lacks_runners or self._keeps_warm
        if runner.is_standing:
            self._listen(key)
        else:
            self._remove(runner)

    def _add(self, runner: Runner) -> None:
        self.fleet.add(runner)
        self._backlog.line_up(runner.target)

    def _remove(self, runner: Runner) -> None:
        self.fleet.remove(runner)
        self._backlog.line_up(runner.target)

    # These methods do what the daemon would do.

    def _turn(self, target: Target, queued_at: float) -> Turn:
        served_at = self._served_at.get(target, 0.0)
        return Turn(self.fleet.per_target[target], served_at, queued_at, target)

    def _plan(self) -> None:
        """Plan for a window of the backlog, and widen it if the plan may have used it up."""
        self._is_plan_due, self._review_at = False, None
        if not (
            self._backlog.jobs or self.fleet.idle or self._keeps_warm or self._state.withholdings
        ):
            return
        jobless = Counter(
            r.target for r in self.fleet.runners.values() if r.state is not State.BUSY
        )
        for width in (FIRST_WIDTH * 4**n for n in count()):
            snapshot = self._snapshot(self._backlog.window(width, self._burst, jobless))
            plan = self._planner.plan(snapshot, self.fleet.usage_of_jobs)
            set_aside = list(self._backlog.set_aside(plan))
            for target, until in (each for each in set_aside if each[1] < math.inf):
                self._at(max(until, self.now + _A_MOMENT), partial(self._line_up, target))
            if not set_aside and len(plan.launches) < width:
                break
        self._carry_out(plan)
        covered = sum(wait.cause is Cause.STARTING for wait in plan.waits.values())
        self._lacks_runners = covered < len(self._backlog.jobs)
        self._events.append(Planned(snapshot, plan))

    def _line_up(self, target: Target) -> None:
        self._backlog.line_up(target)
        self._is_plan_due = True

    def _snapshot(self, waiting: list[Job]) -> Snapshot:
        """The planner copies its state, so it is given only the part that concerns these jobs."""
        repos, pools = self._start.directory.repos, self._settings.pools
        targets = {
            target for id in {job.repo_id for job in waiting} for target in repos[id].targets
        }
        keys = ((pool, target) for pool in pools for target in targets)
        state = replace(
            self._state,
            served_at={each: self._served_at[each] for each in targets if each in self._served_at},
            grown_at={key: self._grown_at[key] for key in keys if key in self._grown_at},
        )
        return replace(
            self._start,
            now=self.now,
            jobs=[*waiting, *self.fleet.jobs.values()],
            runners=list(self.fleet.runners.values()),
            activity=self.fleet.activity,
            state=state,
            warm=self._warm_at(self.now),
        )

    def _carry_out(self, plan: Plan) -> None:
        self._state = plan.state
        self._served_at |= plan.state.served_at
        self._grown_at |= plan.state.grown_at
        for runner, _ in plan.retirements:
            if runner.state is not State.BUSY:
                self._remove(runner)
        launched = [self._launch(launch) for launch in plan.launches]
        # Room is free at once, and a persistent pool grows by one runner for each plan.
        if plan.retirements or any(runner.is_standing for runner in launched):
            self._review_at = self.now
        elif plan.review_at is not None:
            self._review_at = max(plan.review_at, self.now + _A_MOMENT)

    def _launch(self, launch: Launch) -> Runner:
        pool, name = self._settings.pools[launch.pool], f"replayed-{next(self._serial)}"
        spec = RunnerSpec(Lifecycle(pool.lifecycle), launch.target, launch.labels)
        runner = Runner(name, launch.pool, launch.host, spec, State.STARTING, self.now, self.now)
        self._add(runner)
        self._at(self.now + self._timing.startup, partial(self._listen, runner.key))
        return runner

    def _give_up(self) -> Iterator[GivenUp]:
        alike = self._backlog.by_repo_and_lane()
        waits = self._planner.plan(self._snapshot([jobs[0] for jobs in alike])).waits
        return (GivenUp(job, waits[jobs[0].id].reason) for jobs in alike for job in jobs)
