"""Asks for runners before a predicted burst. A sweep adds at most one, if all checks pass."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import chain
from typing import NamedTuple

from app.capacity.forecast.model import Prediction, Score
from app.capacity.forecast.schedules import WarmCode
from app.capacity.series import HOUR
from app.model.directory import Repo, Target
from app.model.reason import because
from app.model.runner import Runner, State
from app.model.units import counted, duration_text
from app.planner.limits.gate import headroom
from app.planner.limits.pacing import SWEEP
from app.planner.limits.pools import supplies
from app.planner.routing.trust import Router
from app.planner.snapshot import Snapshot, Warm
from app.settings import Settings

# An idle ephemeral runner takes up room, so it starts at most this many seconds before a burst.
JUST_BEFORE = 300.0


class WarmRequest(NamedTuple):
    warm: Warm
    window: Prediction

    @property
    def until(self) -> float:
        return self.window.start + HOUR


class WarmOutlook(NamedTuple):
    text: str  # This says what pre-warming does for a predicted burst, and when.
    refusal: str | None  # This says why no runner is added for the burst now.


class Prewarmer:
    def __init__(self) -> None:
        self._requests: dict[tuple[str, Target], WarmRequest] = {}
        self._warmed_at: dict[int, float] = {}  # The keys are repo ids.
        self._swept_at: float | None = None

    def sweep(
        self, windows: Sequence[Prediction], score: Score, snapshot: Snapshot, settings: Settings
    ) -> list[Warm]:
        """Add at most one runner, and return the requests in force. `windows` are soonest first."""
        if not (settings.prewarm.enabled and score.is_proven):
            self._requests = {}
            return []
        self._requests = {
            key: request
            for key, request in self._requests.items()
            if snapshot.now < request.until and _may_stand(*key, snapshot, settings)
        }
        if self._swept_at is None or abs(snapshot.now - self._swept_at) >= SWEEP:
            self._swept_at = snapshot.now
            checks = PrewarmChecks(snapshot, settings, self._warmed_at)
            if window := next((w for w in windows if not checks.refusal(w)), None):
                self._add(window, snapshot, settings)
        return [request.warm for request in self._requests.values()]

    def outlook(
        self, windows: Sequence[Prediction], snapshot: Snapshot, settings: Settings
    ) -> list[WarmOutlook]:
        checks = PrewarmChecks(snapshot, settings, self._warmed_at)
        return [self._outlook(window, checks, settings, snapshot.now) for window in windows]

    def _outlook(
        self, window: Prediction, checks: "PrewarmChecks", settings: Settings, now: float
    ) -> WarmOutlook:
        for request in self._requests.values():
            if (request.window.start, request.window.repo_pool) == (window.start, window.repo_pool):
                runners = counted(request.warm.runners, "runner")
                return WarmOutlook(
                    f"Pre-warming keeps {runners} until {weekday_and_time(request.until)}.", None
                )
        refusal, pool = checks.refusal(window), settings.pools.get(window.repo_pool.pool or "")
        if refusal is None:
            return WarmOutlook("A runner is added within a minute.", None)
        due = window.start - _lead(settings, pool.persistent) if pool else now
        if due > now and not checks.lasting_refusal(window):
            return WarmOutlook(
                f"A runner is added from {weekday_and_time(due)}, if one is needed.", refusal
            )
        return WarmOutlook(f"No runner is added. {refusal}", refusal)

    def _add(self, window: Prediction, snapshot: Snapshot, settings: Settings) -> None:
        pool, repo = window.repo_pool.pool or "", snapshot.directory.repos[window.repo_pool.repo_id]
        target = repo.target(settings.pools[pool].scope)
        runners = len(_supply(pool, target, snapshot, settings)) + 1
        reason = because(
            WarmCode.FORECAST,
            peak=window.peak,
            repo=repo.name,
            start=window.start,
            basis=window.basis,
            runners=runners,
            lacking=window.peak - runners,
        )
        self._requests[pool, target] = WarmRequest(Warm(pool, target, runners, reason), window)
        self._warmed_at[repo.id] = snapshot.now


def prewarm_status(score: Score, settings: Settings) -> str:
    if not settings.prewarm.enabled:
        advice = (
            "Set `prewarm.enabled` to act on it." if score.is_proven else "It is not proved yet."
        )
        return f"Pre-warming is off, so the forecast only watches. {advice}"
    if not score.is_proven:
        return "Pre-warming is on, and will add runners once the forecast has proved itself."
    if settings.autoscale != "live":
        return f"Pre-warming is on, but adds no runner while `autoscale` is {settings.autoscale}."
    return "Pre-warming is on: runners are added ahead of the bursts below."


def _lead(settings: Settings, persistent: bool) -> float:
    return settings.prewarm.lead if persistent else min(settings.prewarm.lead, JUST_BEFORE)


def weekday_and_time(at: float) -> str:
    return f"{datetime.fromtimestamp(at, UTC):%a %H:%M} UTC"


def _supply(pool: str, target: Target, snapshot: Snapshot, settings: Settings) -> list[Runner]:
    here = (runner for runner in snapshot.runners if runner.target == target)
    return [runner for runner in here if supplies(runner, pool, settings.pools[pool])]


def _may_stand(pool: str, target: Target, snapshot: Snapshot, settings: Settings) -> bool:
    """Return whether the pool may have a pre-warming request for the target.

    In a persistent pool the target must have a runner that is staying, because a forecast never
    gives a repo its first persistent runner.
    """
    return pool in settings.pools and (
        not settings.pools[pool].persistent
        or any(
            not (runner.draining or runner.leaving or runner.state is State.RETIRING)
            for runner in _supply(pool, target, snapshot, settings)
        )
    )


class PrewarmChecks:
    def __init__(self, snapshot: Snapshot, settings: Settings, warmed_at: dict[int, float]) -> None:
        self._snapshot = snapshot
        self._settings = settings
        self._warmed_at = warmed_at
        self._router = Router(snapshot, settings)
        self._hosts = headroom(snapshot, settings)
        self._working = {job.repo_id for job in snapshot.jobs}

    def lasting_refusal(self, window: Prediction) -> str | None:
        """Return a reason to add no runner that will still hold when the burst is near."""
        repo = self._snapshot.directory.repos.get(window.repo_pool.repo_id)
        candidate = self._router.catalog.candidates.get(window.repo_pool.pool or "")
        if not repo or not candidate or repo.archived or self._router.repo_blocker(candidate, repo):
            return "No pool may serve these jobs."
        if self._settings.prewarm.min_confidence == "high" and window.confidence != "high":
            return "The prediction's confidence is below `prewarm.min_confidence`."
        return None

    def refusal(self, window: Prediction) -> str | None:
        """Return the first reason why no runner is added for this burst now, if there is any."""
        if lasting := self.lasting_refusal(window):
            return lasting
        repo = self._snapshot.directory.repos[window.repo_pool.repo_id]
        pool = window.repo_pool.pool or ""
        timing = self._timing(window, _lead(self._settings, self._settings.pools[pool].persistent))
        return next(chain(timing, self._repo(repo, pool), self._room(window, repo, pool)), None)

    def _timing(self, window: Prediction, lead: float) -> Iterator[str]:
        if window.start <= self._snapshot.now:
            yield "The predicted burst has begun."
        if window.start > self._snapshot.now + lead:
            yield f"The predicted burst is over {duration_text(lead)} away."

    def _repo(self, repo: Repo, pool: str) -> Iterator[str]:
        if repo.id in self._working:
            yield "The repo has queued or running work."
        # `_warmed_at` is lost in a restart, but the planner's record of growth is stored.
        key = (pool, repo.target(self._settings.pools[pool].scope))
        times = (self._warmed_at.get(repo.id), self._snapshot.state.grown_at.get(key))
        cooldown = self._settings.prewarm.cooldown
        if any(at is not None and self._snapshot.now < at + cooldown for at in times):
            yield f"The repo got a runner less than {duration_text(cooldown)} ago."

    def _room(self, window: Prediction, repo: Repo, name: str) -> Iterator[str]:
        pool = self._settings.pools[name]
        target = repo.target(pool.scope)
        have = len(_supply(name, target, self._snapshot, self._settings))
        if have >= window.peak:
            yield f"The repo already has {counted(have, 'runner')}."
        if not _may_stand(name, target, self._snapshot, self._settings):
            yield "The repo has no runner that stays, and a forecast never adds its first runner."
        if pool.scope == "repo" and pool.max_per_repo and have >= pool.max_per_repo:
            yield "The repo is at its maximum number of runners."
        in_pool = sum(r.pool == name and r.state is not State.GONE for r in self._snapshot.runners)
        if pool.max is not None and in_pool >= pool.max:
            yield "The pool is at its maximum number of runners."
        loads = (self._hosts[host] for host in self._settings.hosts_of(pool))
        if all(load.down or load.shortages for load in loads):
            yield "No host has headroom."
