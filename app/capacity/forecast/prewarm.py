"""Runners ahead of a forecast burst: one for each sweep, and only past every guard."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from app.capacity.forecast.model import Prediction, Score
from app.capacity.work import HOUR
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

JUST_BEFORE = 300.0  # an ephemeral runner holds a slot while it waits, so it comes late


class Raise(NamedTuple):
    warm: Warm
    until: float


class Prewarmer:
    def __init__(self) -> None:
        self._raises: dict[tuple[str, Target], Raise] = {}
        self._warmed_at: dict[int, float] = {}  # by repo id
        self._swept_at: float | None = None

    def sweep(
        self, windows: Sequence[Prediction], score: Score, snapshot: Snapshot, settings: Settings
    ) -> list[Warm]:
        """The raises in force, after adding at most one runner. `windows` are soonest first."""
        if not (settings.prewarm.enabled and score.opens_gate):
            self._raises = {}
            return []
        self._raises = {
            key: raised
            for key, raised in self._raises.items()
            if snapshot.now < raised.until and _may_stand(*key, snapshot, settings)
        }
        if self._swept_at is None or abs(snapshot.now - self._swept_at) >= SWEEP:
            self._swept_at = snapshot.now
            guards = Guards(snapshot, settings, self._warmed_at)
            if window := next((w for w in windows if not guards.refusal(w)), None):
                self._add(window, snapshot, settings)
        return [raised.warm for raised in self._raises.values()]

    def refusals(
        self, windows: Sequence[Prediction], snapshot: Snapshot, settings: Settings
    ) -> list[str | None]:
        """For each window, the first guard that stops a runner being added for it now."""
        return list(map(Guards(snapshot, settings, self._warmed_at).refusal, windows))

    def _add(self, window: Prediction, snapshot: Snapshot, settings: Settings) -> None:
        pool, repo = window.line.pool or "", snapshot.directory.repos[window.line.repo_id]
        target = repo.target(settings.pools[pool].scope)
        runners = len(_supply(pool, target, snapshot, settings)) + 1
        reason = because(
            "forecast",
            peak=window.peak,
            repo=repo.name,
            start=window.start,
            basis=window.basis,
            runners=runners,
            lacking=window.peak - runners,
        )
        self._raises[pool, target] = Raise(Warm(pool, target, runners, reason), window.start + HOUR)
        self._warmed_at[repo.id] = snapshot.now


def _supply(pool: str, target: Target, snapshot: Snapshot, settings: Settings) -> list[Runner]:
    here = (runner for runner in snapshot.runners if runner.target == target)
    return [runner for runner in here if supplies(runner, pool, settings.pools[pool])]


def _may_stand(pool: str, target: Target, snapshot: Snapshot, settings: Settings) -> bool:
    """In a persistent pool a raise needs a runner that stays, or it would make a first one."""
    return pool in settings.pools and (
        not settings.pools[pool].persistent
        or any(
            not (runner.draining or runner.leaving or runner.state is State.RETIRING)
            for runner in _supply(pool, target, snapshot, settings)
        )
    )


class Guards:
    def __init__(self, snapshot: Snapshot, settings: Settings, warmed_at: dict[int, float]) -> None:
        self._snapshot = snapshot
        self._settings = settings
        self._warmed_at = warmed_at
        self._router = Router(snapshot, settings)
        self._hosts = headroom(snapshot, settings)
        self._working = {job.repo_id for job in snapshot.jobs}

    def refusal(self, window: Prediction) -> str | None:
        repo = self._snapshot.directory.repos.get(window.line.repo_id)
        candidate = self._router.catalog.candidates.get(window.line.pool or "")
        if not repo or not candidate or repo.archived or self._router.repo_blocker(candidate, repo):
            return "No pool may serve it."
        return (
            next(self._forecast(window, candidate.pool.persistent), None)
            or next(self._repo(repo, candidate.name), None)
            or next(self._room(window, repo, candidate.name), None)
        )

    def _forecast(self, window: Prediction, persistent: bool) -> Iterator[str]:
        prewarm = self._settings.prewarm
        lead = prewarm.lead if persistent else min(prewarm.lead, JUST_BEFORE)
        if prewarm.min_confidence == "high" and window.confidence != "high":
            yield "Its confidence is below the minimum."
        if window.start <= self._snapshot.now:
            yield "It has begun."
        if window.start > self._snapshot.now + lead:
            yield f"It is over {duration_text(lead)} away."

    def _repo(self, repo: Repo, pool: str) -> Iterator[str]:
        if repo.id in self._working:
            yield "The repo has queued or running work."
        # The planner's own memory of growth outlives a restart.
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
            yield f"It already has {counted(have, 'runner')}."
        if not _may_stand(name, target, self._snapshot, self._settings):
            yield "It has no runner that stays, and a forecast never gives a repo its first."
        if pool.scope == "repo" and pool.max_per_repo and have >= pool.max_per_repo:
            yield "The repo is at its maximum."
        in_pool = sum(r.pool == name and r.state is not State.GONE for r in self._snapshot.runners)
        if pool.max is not None and in_pool >= pool.max:
            yield "The pool is at its maximum."
        loads = (self._hosts[host] for host in self._settings.hosts_of(pool))
        if all(load.down or load.shortages for load in loads):
            yield "No host has headroom."
