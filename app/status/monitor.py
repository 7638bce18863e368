"""Gathers the facts, and remembers since when each problem has been on the list."""

import asyncio
import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Protocol

from app import version
from app.clock import Clock, Signal
from app.demand import Demand
from app.github.client import GitHub
from app.model.hold import Hold
from app.model.job import Job
from app.model.problem import Problem
from app.model.reason import Reason, because
from app.model.runner import Event, Runner
from app.scaler.hosts.hosts import Hosts
from app.scaler.hosts.packages import Packages
from app.scaler.runners.controller import RunnerController
from app.scaler.runners.twin import Twin
from app.scaler.scaler import Scaler
from app.settings.live import LiveSettings
from app.status.alerts.alerter import Alerter
from app.status.deaths import Deaths, StoredDeath
from app.status.doctor.rounds import Rounds
from app.status.problems import problems
from app.status.problems.daemon import breakdowns
from app.status.queue import JobStates
from app.status.shortages import Shortages
from app.status.situation import UNPLACED, FormerHost, Situation
from app.status.verdict import Verdict, verdict
from app.store.database import Database
from app.store.errors import StoreError
from app.store.settings import Facts
from app.store.usage import UsageStore

log = logging.getLogger(__name__)

INTERVAL = 2.0
DEATHS_LAST = 3600.0
START_UP = 60.0  # After a restart, a problem may take this many seconds to be found again.


class JobHooks(Protocol):
    holds: Mapping[int, Hold]
    problem: str | None


@dataclass(frozen=True)
class Assessment:
    situation: Situation
    problems: list[Problem]
    verdict: Verdict


class Monitor:
    def __init__(
        self,
        settings: LiveSettings,
        database: Database,
        demand: Demand,
        github: GitHub,
        scaler: Scaler,
        runners: RunnerController,
        hosts: Hosts,
        packages: Packages,
        twin: Twin,
        alerts: Alerter,
        hooks: JobHooks,
        stalled: Callable[[], list[str]],
        clock: Clock,
    ) -> None:
        self.problems: list[Problem] = []  # `assess` keeps its latest result here.
        self.changed = Signal()
        self.doctor = Rounds(settings, demand, github, scaler, hosts, clock)
        self.alerts = alerts
        self._settings = settings
        self._database = database
        self._demand = demand
        self._github = github
        self._scaler = scaler
        self._runners = runners
        self._hosts = hosts
        self._packages = packages
        self._twin = twin
        self._hooks = hooks
        self._stalled = stalled
        self._clock = clock
        self._since: dict[str, float] = {}
        self._since_before: dict[str, float] = {}  # The daemon's previous run stored these times.
        self._deaths = Deaths()
        for runner in scaler.snapshot.runners:
            for event in runner.events:
                self._deaths.follow(runner, event)
        self._wake = asyncio.Event()
        runners.listeners.append(self._follow_deaths)
        self._shortages = Shortages(self._job_on)
        scaler.changed.connect(lambda: self._shortages.follow(scaler.snapshot))

    async def load(self) -> None:
        """Recall the dead runners whose jobs GitHub still reports as running."""
        for job_id, *death in await UsageStore(self._database).deaths_in_open_jobs():
            self._deaths.by_job.setdefault(job_id, StoredDeath(*death))

    def job_states(self) -> JobStates:
        return JobStates(self._scaler.plan.waits, self._hooks.holds, dict(self._deaths.by_job))

    def breakdowns(self) -> list[Problem]:
        return list(breakdowns(self._stalled(), self._database.look()))

    def assess(self) -> Assessment:
        situation = self._gather()
        found = [self._dated(problem, situation.now) for problem in problems(situation)]
        before, self.problems = {problem.key: problem for problem in self.problems}, found
        self._since = {problem.key: problem.since or situation.now for problem in found}
        if before.keys() != self._since.keys():
            self._log_changes(before)
            self.changed.send()
        return Assessment(situation, found, verdict(situation, found))

    async def run(self) -> None:
        facts, began = Facts(self._database), self._clock.monotonic()
        with suppress(StoreError):
            self._since_before = await facts.get("problems") or {}
        saved = self._since_before
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.doctor.run(), name="doctor")
            await self.alerts.start(tasks, lambda: not self.breakdowns())
            while True:
                starting_up = self._clock.monotonic() - began < START_UP
                self._since_before = self._since_before if starting_up else {}
                await self.save_deaths()
                await self._withdraw_deaths()
                await self.alerts.follow(self.assess().problems, starting_up)
                if (since := self._since_before | self._since) != saved:
                    with suppress(StoreError):
                        await facts.put("problems", since)
                        saved = since
                await self._clock.wait(self._wake, INTERVAL)

    def _follow_deaths(self, runner: Runner, event: Event) -> None:
        self._deaths.follow(runner, event)
        if self._deaths.unsaved:  # The runner's row, which also tells of the death, may soon go.
            self._wake.set()

    async def _withdraw_deaths(self) -> None:
        with suppress(StoreError):
            for job_id in self._deaths.undecided:
                if job := await self._demand.work.job(job_id):
                    self._deaths.hear_of(job)

    async def save_deaths(self) -> None:
        with suppress(StoreError):
            for job_id, death in list(self._deaths.unsaved.items()):
                await UsageStore(self._database).put_death(job_id, death.runner, death.sentence)
                self._deaths.unsaved.pop(job_id, None)

    def _job_on(self, runner: str) -> Job | None:
        work = self._demand.work
        return next(iter(work.running_on(runner)), None) or work.last_finished_on(runner)

    def _dated(self, problem: Problem, now: float) -> Problem:
        earlier = self._since_before.pop(problem.key, None) or self._since.get(problem.key)
        return replace(problem, since=earlier or problem.since or now)

    def _log_changes(self, before: Mapping[str, Problem]) -> None:
        for problem in self.problems:
            if problem.key not in before:
                log.warning("problem %s: %s", problem.key, problem.summary)
        for key in before.keys() - self._since.keys():
            log.info("problem %s has cleared", key)

    def _unadopted(self) -> Iterator[Reason]:
        for host, monitor in self._hosts.monitors.items():
            yield from (because("error", error=text) for text in monitor.adoptions.problems)
            for one in self._runners.unplaced.get(host, ()):
                yield because(UNPLACED, folder=one.folder, url=one.github_url)

    def _gather(self) -> Situation:
        settings, demand, now = self._settings.current, self._demand, self._clock.now()
        planned, repos = self._scaler.snapshot, demand.repos
        self._deaths.forget_before(now - DEATHS_LAST)
        self._shortages.forget_before(now - DEATHS_LAST)
        for runner in planned.runners if self._deaths.in_a_row else ():
            self._deaths.look_at(runner)
        return Situation(
            settings,
            replace(planned, now=now, directory=repos.directory, coverage=repos.coverage),
            queue=self.job_states().tally(demand.work.jobs.values()),
            complete=repos.complete,
            loads={n: load for n, load in self._scaler.plan.hosts.items() if n in settings.hosts},
            deaths=self._deaths.in_a_row,
            shortages=list(self._shortages.recent.values()),
            unfetched=self._packages.problems,
            cut_offs=self._packages.cut_offs,
            former_hosts=[
                FormerHost(each.config.name, each.state.problem, tuple(each.instances))
                for each in self._hosts.former
            ],
            twins_runner=self._twin.runner,
            unadopted=list(self._unadopted()),
            hooks_problem=self._hooks.problem,
            has_app=self._github.configured,
            feeds=demand.feeds.health,
            github_errors=self._github.errors,
            quotas=self._github.quotas,
            is_outdated=version.was_replaced(),
            stalled=self._stalled(),
            database_error=self._database.look(),
            not_in_force=self._settings.not_in_force,
            doctor_results=self.doctor.results,
            alert_errors=self.alerts.errors,
        )
