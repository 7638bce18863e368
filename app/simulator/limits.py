"""Enforces GitHub's limits on hourly requests, points, server time, concurrency and new runners."""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from app.simulator.model import RefusalError, SimInstallation, Target
from app.simulator.world import World

CUT_OFF = 10.0  # GitHub gives up on a request after this many seconds.


class RateLimitError(RefusalError):
    pass


@dataclass
class QuotaWindow:
    reset: int
    used: int = 0


class RateLimits:
    def __init__(self, world: World) -> None:
        # False means no limits and no headers, which is Enterprise Server's default.
        self.enabled = True
        self.hourly: int | None = None  # With None, the quota follows the size of the installation.
        # This applies to each endpoint. A read costs 1, and a write 5.
        self.points_per_minute = 900
        self.concurrent = 100
        self.reply_time = 0.0  # Each request takes this many seconds, and is charged for them.
        # A page of an installation's repos takes this much longer for each repo on it.
        self.time_per_listed_repo = 0.0
        self.time_per_minute = 90.0
        self.peak_time_per_minute = 0.0
        # Each repo or organization may register this many in five minutes.
        self.registrations = 1500
        self.retry_after = 60  # A secondary limit without a window asks for this many seconds.
        self.status = 403  # GitHub uses either 403 or 429.
        self.peak_concurrent = 0
        self._world = world
        self._windows: dict[tuple[SimInstallation | Target, str], QuotaWindow] = {}
        self._quotas: dict[SimInstallation, tuple[QuotaWindow, int]] = {}
        self._in_flight: Counter[SimInstallation | None] = Counter()
        # This holds the time and the duration of each reply of the last minute.
        self._replies = defaultdict[SimInstallation, deque[tuple[float, float]]](deque)

    def used(self, installation: SimInstallation) -> int:
        """Return how many requests were billed in the current hour."""
        return self._hour(installation).used

    def spend(self, installation: SimInstallation, requests: int | None = None) -> None:
        """Bill that many requests, or all that remain."""
        hour = self._hour(installation)
        hour.used = self._quota(installation) if requests is None else hour.used + requests

    def reading(self, installation: SimInstallation) -> dict[str, int]:
        hour, limit = self._hour(installation), self._quota(installation)
        remaining = max(0, limit - hour.used)
        return {"limit": limit, "remaining": remaining, "used": hour.used, "reset": hour.reset}

    def headers(self, installation: SimInstallation) -> dict[str, str]:
        if not self.enabled:
            return {}
        reading = {**self.reading(installation), "resource": "core"}
        return {f"x-ratelimit-{key}": str(value) for key, value in reading.items()}

    def admit(self, installation: SimInstallation, method: str, route: str) -> None:
        if not self.enabled:
            return
        if route != "/rate_limit" and self.used(installation) >= self._quota(installation):
            message = f"API rate limit exceeded for installation ID {installation.id}."
            raise RateLimitError(self.status, message)
        minute = self._window(installation, f"{method} {route}", 60)
        self._charge(minute, 1 if method == "GET" else 5, self.points_per_minute)
        if self._in_flight[installation] > self.concurrent:
            raise self.secondary()
        if self.reply_time:
            self._charge_time(installation, self.reply_time)

    def listing_time(self, installation: SimInstallation, repos: int) -> float:
        """Charge for a page of that many repos, and return how long GitHub works on it."""
        if seconds := min(repos * self.time_per_listed_repo, CUT_OFF):
            self._charge_time(installation, seconds)
        return seconds

    def admit_runner(self, target: Target) -> None:
        if self.enabled:
            self._charge(self._window(target, "registrations", 300), 1, self.registrations)

    def secondary(self, retry_after: int | None = None) -> RateLimitError:
        message = "You have exceeded a secondary rate limit. Please wait before you try again."
        return RateLimitError(
            self.status, message, {"retry-after": str(retry_after or self.retry_after)}
        )

    @contextmanager
    def in_flight(self, installation: SimInstallation | None) -> Iterator[None]:
        self._in_flight[installation] += 1
        self.peak_concurrent = max(self.peak_concurrent, self._in_flight[installation])
        try:
            yield
        finally:
            self._in_flight[installation] -= 1

    def _charge(self, window: QuotaWindow, cost: int, limit: int) -> None:
        window.used += cost
        if window.used > limit:
            raise self.secondary(math.ceil(window.reset - self._world.now()))

    def _charge_time(self, installation: SimInstallation, seconds: float) -> None:
        replies, now = self._replies[installation], self._world.now()
        replies.append((now, seconds))
        while replies[0][0] <= now - 60:
            replies.popleft()
        spent = sum(took for _, took in replies)
        self.peak_time_per_minute = max(self.peak_time_per_minute, spent)
        if spent > self.time_per_minute:
            raise self.secondary()

    def _hour(self, installation: SimInstallation) -> QuotaWindow:
        return self._window(installation, "core", 3600)

    def _window(self, holder: SimInstallation | Target, name: str, length: int) -> QuotaWindow:
        now, window = self._world.now(), self._windows.get((holder, name))
        if window is None or now >= window.reset:
            window = self._windows[holder, name] = QuotaWindow(int(now) + length)
        return window

    def _quota(self, installation: SimInstallation) -> int:
        """Return the hourly quota. GitHub measures an installation's size once an hour."""
        if self.hourly is not None:
            return self.hourly
        hour = self._hour(installation)
        if installation not in self._quotas or self._quotas[installation][0] is not hour:
            repos = len(self._world.repos_of(installation))
            self._quotas[installation] = hour, min(12_500, 5000 + 50 * repos * (repos > 20))
        return self._quotas[installation][1]
