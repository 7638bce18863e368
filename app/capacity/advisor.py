"""Keeps capacity advice fresh in the background, scores the forecast, and asks for warm runners.

Readers get the last result and never wait. The history is read again only when it, the settings or
the hour has changed, and seldom enough to cost about a hundredth of one core.
"""

import asyncio
import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TypeVar

from app.capacity import recommendations
from app.capacity.advice import Advice
from app.capacity.analysis import HistoryAnalysis
from app.capacity.child import ChildFailed, Progress, in_child
from app.capacity.forecast.model import SCORED_PERIOD, Score, expected_by_hour
from app.capacity.forecast.prewarm import Prewarmer
from app.capacity.forecast.schedules import scheduled_warmth
from app.capacity.learner import SizeLearner
from app.capacity.recommendations import Recommendations, Recommender
from app.capacity.series import HOUR, hour_of
from app.capacity.undo import AppliedChanges
from app.capacity.usage.recorder import UsageRecorder
from app.capacity.whatif.machines import host_reports
from app.capacity.whatif.service import Replays, WhatIf
from app.capacity.whatif.sources import StoredHistory
from app.clock import Clock, Signal
from app.demand import Demand
from app.model.host import HostState
from app.planner.snapshot import Snapshot
from app.settings import Settings
from app.settings.layers import Layers
from app.settings.live import LiveSettings
from app.store import history
from app.store.database import Database
from app.store.errors import StoreError
from app.store.forecast import ForecastStore
from app.store.settings import Facts
from app.store.sizes import SizeStore

log = logging.getLogger(__name__)

T = TypeVar("T")

TICK = 10.0
REST_PER_SECOND_OF_WORK = 100
ANALYSIS_TIMEOUT = 1800.0
SIMULATED = "capacity.simulated"
_WANTS = "capacity.wants"


class Advisor:
    def __init__(
        self, database: Database, demand: Demand, settings: LiveSettings, clock: Clock
    ) -> None:
        self.advice = Advice()
        self.applied = AppliedChanges(settings)
        self.score = Score()
        self.wants: Mapping[tuple[str, int], int] = {}
        self.simulated = False
        self.problem: str | None = None
        self.changed = Signal()
        self.prewarmer = Prewarmer()
        self.replays = Replays(self.changed)
        self.usage = UsageRecorder(database, demand)
        self.sizes = SizeLearner(SizeStore(database), self.usage, demand, clock, self.changed)
        self.progress_at = clock.monotonic()
        self._path = database.path
        self._facts = Facts(database)
        self._forecasts = ForecastStore(database)
        self._demand = demand
        self._settings = settings
        self._clock = clock
        self._hosts: Mapping[str, HostState] = {}
        self._analysed: object = None
        self._recommended: tuple[object, Recommendations | None] = (None, None)
        self._wake = asyncio.Event()
        settings.changed.connect(self._wake.set)

    @property
    def recommendations(self) -> Recommendations | None:
        """This is None until an analysis has finished under the present settings."""
        settings, found = self._recommended
        return found if settings == self._relevant_settings() else None

    async def load(self) -> None:
        """Load the stored runner counts and job sizes, so that the first plan can use them."""
        kept = await self._facts.get(_WANTS) or []
        self.wants = {(pool, repo_id): want for pool, repo_id, want in kept}
        await self.sizes.load()

    def advise(self, snapshot: Snapshot, settings: Settings) -> Snapshot:
        """Return the snapshot with the learned job sizes and the forecast's warm runners added."""
        self._hosts = snapshot.hosts
        self.sizes.observe(snapshot)
        warm = self.prewarmer.sweep(self.advice.windows, self.score, snapshot, settings)
        warm += scheduled_warmth(self.advice.busy_repos, snapshot.directory, settings, snapshot.now)
        return replace(
            snapshot,
            wants=self.wants,
            warm=warm,
            profiles=self.sizes.profiles,
            peaks=self.sizes.peaks,
            smallest=self.sizes.smallest,
        )

    async def prune(self, before: float, limit: int) -> int:
        """Delete old sizes and forecast scores, but keep four weeks whatever the retention is."""
        before = min(before, self._clock.now() - SCORED_PERIOD)
        return await self._forecasts.prune(before, limit) + await self.sizes.prune(before, limit)

    async def run(self) -> None:
        due, seen = 0.0, None
        try:
            while True:
                began = self.progress_at = self._clock.monotonic()
                if (outlook := self._outlook()) != seen or began >= due:
                    seen = outlook
                    await self._refresh_or_report()
                    ended = self._clock.monotonic()
                    due = ended + (ended - began) * REST_PER_SECOND_OF_WORK
                await self._clock.wait(self._wake, TICK)
        finally:
            await self.replays.close()

    def _outlook(self) -> object:
        """Return everything besides the history that the advice depends on."""
        hosts = host_reports(self._settings.current, self._hosts)
        return hour_of(self._clock.now()), self._relevant_settings(), hosts

    def _relevant_settings(self) -> object:
        settings = self._settings.current
        return settings.pools, settings.hosts, settings.admission, settings.prewarm.lead

    async def _refresh_or_report(self) -> None:
        problem = None
        try:
            async with asyncio.timeout(ANALYSIS_TIMEOUT):
                await self.refresh()
        except (StoreError, ChildFailed, TimeoutError) as error:
            problem = f"The history could not be read: {str(error) or 'it took too long'}"
            if problem != self.problem:
                log.error("%s", problem)
        if problem != self.problem:
            self.problem = problem
            self.changed.send()

    async def refresh(self) -> None:
        """Analyse the history again, unless nothing that the advice depends on has changed."""
        if await self._forecasts.note_second_runners():
            self._analysed = None
        crons = await self._demand.backfills.cron_lines()
        extent = await asyncio.to_thread(history.extent, self._path)
        names = [repo.name for repo in self._demand.repos.directory.repos.values()]
        if (basis := (self._outlook(), extent, crons, names)) == self._analysed:
            return
        settings, now = self._settings.current, self._clock.now()
        layers, relevant = self._settings.layers, self._relevant_settings()
        advice = Advice(now)
        if crons or any(extent):
            hosts = host_reports(settings, self._hosts)
            advice = await self._in_child(HistoryAnalysis(self._path, settings, hosts, crons, now))
            await self._record(advice, hour_of(now) + HOUR)
        await self._adopt(advice, now)
        self._recommended = relevant, await self._recommend(advice, layers, now)
        self._analysed = basis
        self.changed.send()

    async def _recommend(self, advice: Advice, layers: Layers, now: float) -> Recommendations:
        if sum(sizing.jobs for sizing in advice.sizings.values()) < recommendations.JOBS_NEEDED:
            return Recommendations()
        source = StoredHistory(self._path, now - recommendations.PERIOD)
        explain = str  # No recommendation quotes why a job was unserved.
        whatif = WhatIf(source, layers, {}, recommendations.STARTUP, explain, self._hosts)
        return await self._in_child(Recommender(whatif, advice.levels))

    async def _in_child(self, work: Callable[[Progress], T]) -> T:
        """Run `work` in a child process, and keep reporting progress while it runs.

        A long analysis must not look like a stalled loop. `ANALYSIS_TIMEOUT` bounds the work.
        """
        task = asyncio.create_task(in_child(work), name="capacity analysis")
        try:
            while not task.done():
                await asyncio.wait([task], timeout=TICK)
                self.progress_at = self._clock.monotonic()
            return task.result()
        finally:
            task.cancel()
            await asyncio.wait([task])

    async def _record(self, advice: Advice, next_hour: int) -> None:
        expected = expected_by_hour(advice.windows).get(next_hour, {})
        await self._forecasts.predict(next_hour, [(*key, n) for key, n in expected.items()])
        await self._forecasts.score(advice.scores)

    async def _adopt(self, advice: Advice, now: float) -> None:
        if (wants := advice.wants) != self.wants:
            # The counts are stored, so that they cap growth from the first plan after a restart.
            await self._facts.put(_WANTS, [(*key, want) for key, want in wants.items()])
        self.score = Score(*await self._forecasts.totals(now - SCORED_PERIOD))
        self.simulated = bool(await self._facts.get(SIMULATED))
        self.advice, self.wants = advice, wants
        self.changed.send()
