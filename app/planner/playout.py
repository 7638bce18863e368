"""The present queue, played forward through the planner.

Jobs take their kind's usual time, GitHub gives a runner the oldest job that fits, and nothing new
arrives.
"""

import heapq
import math
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import replace
from itertools import count, islice
from statistics import fmean, median

from app.model.directory import Target
from app.model.host import HostState
from app.model.job import Job, Status
from app.model.labels import Labels, fits
from app.model.runner import Runner, State
from app.model.spec import Kind, RunnerSpec
from app.planner import Plan, Snapshot, plan
from app.planner.result import Launch
from app.settings import Settings

START_UP = 5.0
EFFORT = 40_000  # jobs and runners, summed over all the plans: about a third of a second
PLAN_EFFORT = 50  # of a plan with neither
DEPTH = 48  # jobs of each queue that a plan is shown, beyond those that free runners cover
TOGETHER = 0.05  # of the time played so far: jobs that end within that share one plan
MOST_GUESSED = 0.25  # of the jobs ahead, whose kind has no history
OVERRUN = 0.2  # of the time that it has run, which a job is always expected to need still


class Playout:
    def __init__(
        self, snapshot: Snapshot, settings: Settings, present: Plan, waiting: list[Job]
    ) -> None:
        """`waiting` is oldest first."""
        self._snapshot, self._settings = snapshot, settings
        self._now, self._state = snapshot.now, snapshot.state
        self._up = {name for name, load in present.hosts.items() if not load.down}
        # When a load will fall cannot be foreseen.
        shortages = (reason for load in present.hosts.values() for reason in load.shortages)
        self._is_loaded = any(reason.code in ("load", "load-pending") for reason in shortages)
        self._queues: dict[Target, dict[tuple[int, Labels], deque[Job]]] = defaultdict(dict)
        self._waiting: dict[tuple[int, Labels], deque[Job]] = {}
        for job in waiting:
            self._line_up(job)
        self._runners = {r.key: r for r in snapshot.runners if r.state is not State.GONE}
        self._running: dict[str, Job] = {}  # by runner key
        self._ends: list[tuple[float, str]] = []
        self._serial = count()
        self._started = self._guessed = 0
        usual = [seconds for job in snapshot.jobs if (seconds := self._usual(job))]
        self._guess = median(usual) if usual else 60.0
        self._resume()

    def _line_up(self, job: Job) -> None:
        key = (job.repo_id, job.labels)
        if key not in self._waiting:
            self._waiting[key] = deque()
            repo = self._snapshot.directory.repos.get(job.repo_id)
            for target in repo.targets if repo else ():
                self._queues[target][key] = self._waiting[key]
        self._waiting[key].append(job)

    def _resume(self) -> None:
        started = {job.id: job for job in self._snapshot.jobs if job.status is Status.IN_PROGRESS}
        # GitHub can name a runner's job before the runner's host has seen that job start.
        by_runner = {job.runner_name: job for job in started.values()}
        for key, runner in self._runners.items():
            if job := started.get(runner.running_job_id or 0) or by_runner.get(key):
                self._runners[key] = replace(runner.entered(State.BUSY, self._now), job_id=job.id)
                ran = self._now - self._runners[key].state_since
                self._run(key, job, max(self._duration(job) - ran, ran * OVERRUN))
            elif runner.job_is_unknown:  # it has one of the jobs that still read as queued
                self._runners[key] = replace(runner, state=State.IDLE, last_job_at=None)
            elif runner.state in (State.BUSY, State.RETIRING):
                heapq.heappush(self._ends, (self._now, key))

    def starts(self) -> Iterator[tuple[int, float | None]]:
        """Job ids in the order of starting, each with its wait unless that rests on guesses."""
        effort, began = 0, self._now
        while effort < EFFORT and any(self._waiting.values()):
            snapshot = self._look()
            effort += PLAN_EFFORT + len(snapshot.jobs) + len(snapshot.runners)
            result = plan(snapshot, self._settings)
            self._carry_out(result)
            sound = self._guessed <= self._started * MOST_GUESSED and not self._is_loaded
            for job, at in self._hand_out():
                at_once = self._now == began and not self._is_loaded
                yield job.id, at - began if sound or at_once else None
            more_to_do = result.retirements or len(result.launches) >= DEPTH
            if not more_to_do and not self._advance(result.review_at, began):
                return

    def _look(self) -> Snapshot:
        depth = len(self._runners) - len(self._running) + DEPTH
        heads = (job for queue in self._waiting.values() for job in islice(queue, depth))
        hosts = self._snapshot.hosts.items()
        return replace(
            self._snapshot,
            now=self._now,
            hosts={n: _calm(host, self._now) if n in self._up else host for n, host in hosts},
            jobs=[*self._running.values(), *heads],
            runners=list(self._runners.values()),
            state=self._state,
        )

    def _carry_out(self, result: Plan) -> None:
        self._state = result.state
        for runner, _ in result.retirements:
            del self._runners[runner.key]
        for launch in result.launches:
            runner = self._new_runner(launch)
            self._runners[runner.key] = runner

    def _new_runner(self, launch: Launch) -> Runner:
        kind = Kind(self._settings.pools[launch.pool].lifecycle)
        spec, name = RunnerSpec(kind, launch.target, launch.labels), str(next(self._serial))
        return Runner(name, launch.pool, launch.host, spec, State.STARTING, self._now, self._now)

    def _hand_out(self) -> Iterator[tuple[Job, float]]:
        for key, runner in self._runners.items():
            if not runner.can_take_a_job or runner.host not in self._up:
                continue
            queues = (queue for queue in self._queues[runner.target].values() if queue)
            fitting = (queue for queue in queues if fits(queue[0].labels, runner.labels))
            queue = min(fitting, key=lambda queue: queue[0].queued_at, default=None)
            if queue is None:
                self._runners[key] = replace(runner, state=State.IDLE)
                continue
            job, starting = queue.popleft(), runner.state is not State.IDLE
            at = max(self._now, runner.created_at + START_UP if starting else 0)
            self._runners[key] = replace(
                runner, state=State.BUSY, state_since=at, job_id=job.id, last_job_at=at
            )
            job = replace(job, status=Status.IN_PROGRESS)
            self._run(key, job, at - self._now + self._duration(job))
            yield job, at

    def _run(self, key: str, job: Job, seconds: float) -> None:
        self._running[key] = job
        self._started += 1
        self._guessed += self._usual(job) is None
        heapq.heappush(self._ends, (self._now + seconds, key))

    def _usual(self, job: Job) -> float | None:
        return self._snapshot.profile_of(job).duration_s

    def _duration(self, job: Job) -> float:
        usual = self._usual(job)
        return self._guess if usual is None else usual

    def _advance(self, review_at: float | None, began: float) -> bool:
        """To the next moment at which something changes. False if there is none."""
        next_end = self._ends[0][0] if self._ends else math.inf
        if review_at is not None and review_at < next_end:
            # A long queue is full of timers, so they are taken together too.
            self._now = min(next_end, max(review_at, self._now + (self._now - began) * TOGETHER))
            return True
        ended = []
        while self._ends and self._ends[0][0] <= next_end + (next_end - began) * TOGETHER:
            at, key = heapq.heappop(self._ends)
            ended.append(at)
            self._finish(key, at)
        self._now = max(self._now, fmean(ended or [0]))
        return bool(ended)

    def _finish(self, key: str, at: float) -> None:
        self._running.pop(key, None)
        runner = self._runners.pop(key)
        if runner.is_standing:
            self._runners[key] = replace(runner, state=State.IDLE, state_since=at, job_id=None)
        if key in self._snapshot.activity:
            activity = {
                other: use for other, use in self._snapshot.activity.items() if other != key
            }
            self._snapshot = replace(self._snapshot, activity=activity)


def _calm(host: HostState, now: float) -> HostState:
    report = replace(host.report, reading=replace(host.report.reading, load=None))
    return replace(host, report=report, heartbeat_at=now, untried=False)
