"""Jobs played through the real planner, event by event, on a virtual clock.

This stands in for GitHub and the backends: runners listen after a fixed start-up time and take the
oldest job that fits.
"""

import heapq
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import count

from app.capacity.forecast.schedules import scheduled_warmth
from app.capacity.series import DAY, TraceJob
from app.capacity.whatif.admission import admits
from app.capacity.whatif.backlog import Backlog
from app.capacity.whatif.outcome import ReplayStats
from app.capacity.whatif.scenario import ReplayFleet, Scenario
from app.model.directory import Target
from app.model.host import HostState
from app.model.job import Job, Status
from app.model.labels import Labels
from app.model.reason import because
from app.model.runner import Runner, State
from app.model.spec import Kind, RunnerSpec
from app.planner import Plan, plan
from app.planner.result import Cause, Launch
from app.planner.snapshot import PlannerState, Snapshot
from app.settings import Settings

PATIENCE = 8 * DAY  # with nothing running or to come; long enough for any weekly schedule
_A_MOMENT = 0.001  # for a timer that rounding has left a hair short
_OWN_CAUSES = (Cause.PACING, Cause.UNSERVED)  # which say nothing of the next repo in line


def replay(
    work: Sequence[TraceJob],
    settings: Settings,
    fleet: ReplayFleet,
    progress: Callable[[int], None],
) -> ReplayStats:
    """`work` is oldest first. `progress` hears how many jobs are done with, now and then."""
    return _Replay(work, settings, fleet).run(progress)


class _Replay:
    def __init__(self, work: Sequence[TraceJob], settings: Settings, fleet: ReplayFleet) -> None:
        self.scenario = Scenario(work, settings, fleet)
        self.settings = self.scenario.settings
        self.work, self.startup = work, fleet.startup
        self.now = self.active_at = work[0].queued_at if work else 0.0
        self.stats = ReplayStats()
        self.arrived = 0
        self.runner_seconds = 0.0
        self.backlog = Backlog(self.scenario, self._not_yet)
        self.runners: dict[str, Runner] = {}
        self.idle: dict[str, None] = {}  # names, the longest idle first
        self.held: dict[str, Job] = {}  # by the job hooks, in order; by runner name
        self.taken: dict[int, Job] = {}  # by id; the planner needs them for their sizes
        self.running: dict[str, None] = {}  # names of the runners whose jobs have started
        self.events: list[tuple[float, int, Callable[[], None]]] = []
        self.serial = count()
        self.state = PlannerState()
        self.review_at: float | None = self.now
        for target_name, runner in fleet.kept:
            self._keep(runner, target_name)

    def _keep(self, runner: Runner, target_name: str) -> None:
        target = self.scenario.directory.target_named(target_name)
        if target and runner.host in self.settings.hosts:
            name, spec = (
                f"runner-{next(self.serial)}",
                RunnerSpec(runner.kind, target, runner.labels),
            )
            self.runners[name] = Runner(
                name, runner.pool, runner.host, spec, State.IDLE, self.now, self.now
            )
            self.idle[name] = None

    def run(self, progress: Callable[[int], None]) -> ReplayStats:
        for step in count():
            if (at := self._next_moment()) is None:
                break
            self.runner_seconds += len(self.runners) * (at - self.now)
            self.now = at
            self._arrive()
            while self.events and self.events[0][0] <= at:
                heapq.heappop(self.events)[2]()
            self._hand_out()
            self._admit()
            self.review_at = None
            if not self._is_settled():
                self._plan()
            if step % 100 == 0:
                progress(self.stats.settled)
        self._give_up()
        return self.stats

    def _next_moment(self) -> float | None:
        moments = [self.events[0][0]] if self.events else []
        if self.arrived < len(self.work):
            moments.append(self.work[self.arrived].queued_at)
        elif self._is_over():
            return None
        if self.review_at is not None:
            moments.append(self.review_at)
        return min(moments, default=None)

    def _is_over(self) -> bool:
        """With no job to come: whether all are done, or the rest have waited in vain."""
        at_work = self.running or self.held
        return not at_work and (not self.backlog.queues or self.now > self.active_at + PATIENCE)

    def _after(self, seconds: float, event: Callable[[], None]) -> None:
        heapq.heappush(self.events, (self.now + seconds, next(self.serial), event))

    def _arrive(self) -> None:
        while self.arrived < len(self.work) and self.work[self.arrived].queued_at <= self.now:
            job = self.scenario.queued(self.arrived, self.work[self.arrived])
            if self._could_run(job):
                self.backlog.add(job)
            else:
                reason = because("nothing-fits", labels=job.labels)
                self.stats.unserved(self.work[job.id], reason)
            self.arrived += 1
            self._note_activity()

    def _note_activity(self) -> None:
        """Runner time counts up to the last job, and not while the rest wait in vain."""
        self.active_at = self.now
        self.stats.runner_seconds = self.runner_seconds

    def _could_run(self, job: Job) -> bool:
        return bool(
            self.scenario.kind_of_queue(job.repo_id, job.labels).pools
            or any(self.scenario.takes(runner, job) for runner in self.runners.values())
        )

    def _hand_out(self) -> None:
        for name in list(self.idle) if self.backlog.queues else ():
            if job := self.backlog.take_for(self.runners[name]):
                self._take(self.runners[name], job)

    def _take(self, runner: Runner, job: Job) -> None:
        del self.idle[runner.name]
        if self.scenario.is_sized:
            self.taken[job.id] = replace(job, status=Status.IN_PROGRESS, started_at=self.now)
        self.runners[runner.name] = replace(
            runner, state=State.BUSY, state_since=self.now, job_id=job.id, last_job_at=self.now
        )
        has_hooks = self.settings.hosts[runner.host].runs_job_hooks
        if has_hooks and self.settings.admission.mode == "enforce":
            self.held[runner.name] = job
        else:
            self._start(runner.name, job)

    def _admit(self) -> None:
        """What the job hooks do: the oldest that fit start, and none waits past `max_wait`."""
        max_wait = self.settings.admission.max_wait
        for name, job in list(self.held.items()):
            runner = self.runners[name]
            started = [self.runners[each] for each in self.running]
            running = self._snapshot(list(self.taken.values()), started, self.state)
            overdue = self.now >= runner.state_since + max_wait
            if overdue or admits(runner, job, running, self.settings):
                del self.held[name]
                self._start(name, job)
            elif runner.state_since == self.now:
                self._after(max_wait, self._admit)

    def _start(self, name: str, job: Job) -> None:
        self.running[name] = None
        self.stats.reached("admission.max_concurrent", len(self.running))
        self.stats.started(self.work[job.id], self.now)
        self._after(self.work[job.id].duration, partial(self._finish, name, job))

    def _finish(self, name: str, job: Job) -> None:
        self.stats.finished(self.work[job.id])
        self.taken.pop(job.id, None)
        del self.running[name]
        self._note_activity()
        if self.runners[name].kind is Kind.EPHEMERAL:
            del self.runners[name]
        else:
            self._listen(name)

    def _listen(self, name: str) -> None:
        if runner := self.runners.get(name):
            self.runners[name] = replace(
                runner, state=State.IDLE, state_since=self.now, job_id=None
            )
            self.idle[name] = None

    def _is_settled(self) -> bool:
        """A plan has nothing to do if no runner idles, and each slot is taken or none is wanted."""
        wanted = self.backlog.queues or self.scenario.keeps_warm or self.state.withholdings
        taken = len(self.runners) >= self.scenario.slots
        return (taken or not wanted) and not self.idle and self.scenario.all_ephemeral

    def _not_yet(self, pool: str, jobs: list[Job]) -> set[Labels]:
        """The queues that `pool` would leave waiting even with no other repo or runner there."""
        state = PlannerState(grown_at=self.state.grown_at)
        alone = plan(self._snapshot(jobs, [], state), self.scenario.paced[pool])
        if alone.launches:
            return set()
        stuck = {job.labels for job in jobs if alone.waits[job.id].cause in _OWN_CAUSES}
        if stuck and alone.review_at:
            due = max(alone.review_at - self.now, _A_MOMENT)
            self._after(due, partial(self.backlog.line_up, jobs[0].repo_id))
        return stuck

    def _snapshot(self, jobs: list[Job], runners: list[Runner], state: PlannerState) -> Snapshot:
        return Snapshot(
            now=self.now,
            directory=self.scenario.directory,
            hosts={
                host: HostState(report, self.now) for host, report in self.scenario.reports.items()
            },
            jobs=jobs,
            runs=self.scenario.runs,
            coverage=self.scenario.coverage,
            runners=runners,
            state=state,
            runner_groups=self.scenario.groups,
            wants=self.scenario.wants,
            profiles=self.scenario.profiles,
        )

    def _plan_for(self, jobs: list[Job]) -> Plan:
        runners = list(self.runners.values())
        snapshot = self._snapshot([*jobs, *self.taken.values()], runners, self.state)
        if busy := self.scenario.busy_repos:
            warm = scheduled_warmth(busy, snapshot.directory, self.settings, self.now)
            snapshot = replace(snapshot, warm=list(warm))
        return plan(snapshot, self.settings)

    def _plan(self) -> None:
        result = self._plan_for(self.backlog.front(self.runners.values()))
        self.state = result.state
        for retirement in result.retirements:
            if retirement.runner.state is not State.BUSY:
                del self.runners[retirement.runner.name]
                self.idle.pop(retirement.runner.name, None)
        for launch in result.launches:
            self._launch(launch)
        for pool, host, target in {launch[:3] for launch in result.launches}:
            self._note_peaks(pool, host, target)
        self.review_at = result.review_at
        # Slots are free at once, and a persistent pool grows by one runner for each plan.
        if result.retirements or any(
            self.settings.pools[n.pool].persistent for n in result.launches
        ):
            self.review_at = self.now
        elif self.review_at is not None and self.review_at <= self.now:
            self.review_at = self.now + _A_MOMENT

    def _launch(self, launch: Launch) -> None:
        pool, name = self.settings.pools[launch.pool], f"runner-{next(self.serial)}"
        spec = RunnerSpec(Kind(pool.lifecycle), launch.target, launch.labels)
        self.runners[name] = Runner(
            name, launch.pool, launch.host, spec, State.STARTING, self.now, self.now
        )
        self._after(self.startup, partial(self._listen, name))
        if launch.target.scope == "repo":
            self.backlog.served(launch.target.id, self.now)

    def _note_peaks(self, pool: str, host: str, target: Target) -> None:
        in_pool = [runner.target for runner in self.runners.values() if runner.pool == pool]
        on_host = sum(runner.host == host for runner in self.runners.values())
        self.stats.reached(f"pools.{pool}.max", len(in_pool))
        self.stats.reached(f"pools.{pool}.max_per_repo", in_pool.count(target))
        self.stats.reached(f"hosts.{host}.max_runners", on_host)
        self.stats.reached(f"hosts.{host}.ceiling", on_host)

    def _give_up(self) -> None:
        queues = [queue for repo in self.backlog.queues.values() for queue in repo.values()]
        waits = self._plan_for([queue[0] for queue in queues]).waits
        for queue in queues:
            for job in queue:
                self.stats.unserved(self.work[job.id], waits[queue[0].id].reason)
