"""Keeps one installation's request budget, and decides which calls go, wait or are refused.

Launches may use the whole quota. Each lower priority stops earlier than the priority above it, so a
scarce quota goes to the most urgent work.
"""

import math
import random
from collections import defaultdict, deque
from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from gidgethub.sansio import RateLimit

from app.backoff import backoff_delay
from app.clock import Clock
from app.github.errors import GitHubError, QuotaSpent, RateLimited, Unavailable
from app.github.pace import Pace, TokenBucket, timing_group_of

HOUR = 3600
PROBE_AFTER = 10.0  # A reading of the quota that holds calls back is believed for this long.
# Reads that follow hints get at most these parts of the pace and of polling's share, so that the
# regular sweep always goes on.
_HINTS_PACE, _HINTS_SHARE, _HINTS_BURST = 0.7, 0.3, 100
_POINTS_PER_MINUTE = 750  # This applies to each endpoint. GitHub's secondary limit is 900.
_POINTS_PER_WRITE = 5
# This is the most that github.com grants. A server that grants more gets a faster pace to match.
_LARGEST_QUOTA = 15_000
# This part of polling's share is available when an hour begins. The rest accrues evenly.
_HEAD_START = 0.5
# Calls must fail for this many subjects, since one broken repo is not an outage.
_OUTAGE_SUBJECTS = 3
_LONGEST_BACK_OFF = 30.0
_LAUNCH_BACK_OFF = 1.0  # Launches try again sooner, so that they recover as soon as GitHub does.


class Priority(IntEnum):
    LAUNCH = 0
    UNBLOCK = 1  # A launch is waiting for this read.
    RECHECK = 2
    HINT = 3  # This read looks for a job that a push, or the end of another job, makes likely.
    ACTIVE = 4
    IDLE = 5
    HISTORY = 6

    @property
    def is_polling(self) -> bool:
        return self >= Priority.RECHECK


class _Leave(NamedTuple):
    """A priority leaves these fractions unused, for the priorities above it."""

    quota: float
    share: float = 0.0
    burst: float = 0.0


_LEAVE = {
    Priority.UNBLOCK: _Leave(0.02),
    Priority.RECHECK: _Leave(0.10, 0.02, 0.0),
    Priority.HINT: _Leave(0.12, 0.05, 0.1),
    Priority.ACTIVE: _Leave(0.12, 0.05, 0.3),
    Priority.IDLE: _Leave(0.20, 0.15, 0.6),
    Priority.HISTORY: _Leave(0.40, 0.35, 0.8),
}


@dataclass(frozen=True, slots=True)
class Quota:
    limit: int
    remaining: int
    reset_at: float
    polling_spent: int


class Budget:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        # This is None until a reply states a limit. A server may have no limit.
        self._limit: int | None = None
        self._remaining = 0
        self._stated_reset = 0.0  # This time is by GitHub's clock.
        self._reset_at = self._probe_at = 0.0
        # Polling's share is counted here, because GitHub's regions differ on when its hour ends.
        self._polled = 0
        self._share_renews_at = math.inf
        self.pace = Pace(clock)
        self._hint_pace = Pace(clock, _HINTS_PACE)
        # This bucket's rate follows the quota.
        self._hint_share = TokenBucket(clock, 1.0, _HINTS_BURST)
        # This holds the times of the latest calls to each endpoint.
        self._slots = defaultdict[tuple[str, str], deque[float]](deque)
        self._limited_until = 0.0
        self._limit_strikes = 0
        self._failing: set[str] = set()
        self._outage_strikes = 0
        self._failed_at = self._back_off = 0.0
        self._failure = GitHubError("")

    @property
    def quota(self) -> Quota | None:
        if self._limit is None:
            return None
        self._roll_over()
        reset_at = self._clock.now() + self._reset_at - self._clock.monotonic()
        return Quota(self._limit, self._remaining, reset_at, self._polled)

    @property
    def spent_for(self) -> float:
        """Return the seconds until a spent quota is read again, or 0 if the quota is not spent."""
        return self._until_next_reading() if self.is_short_for(Priority.LAUNCH) else 0.0

    @property
    def sweep_pace(self) -> float:
        """Return the reads a second that hints have lately left for the regular sweep."""
        least = self.pace.reads_per_second() * (1 - _HINTS_PACE)
        return max(self.pace.left_by(self._hint_pace), least)

    def is_short_for(self, priority: Priority) -> bool:
        """Tell whether the latest reading leaves no quota for calls of this priority."""
        self._roll_over()
        kept = _LEAVE[priority].quota if priority in _LEAVE else 0
        return self._limit is not None and self._remaining <= self._limit * kept

    def needs_probe(self, priority: Priority) -> bool:
        """Tell whether to read the quota again.

        While a wrong reading holds back every call, no reply would correct it.
        """
        return self.is_short_for(priority) and self._clock.monotonic() >= self._probe_at

    def probed(self) -> None:
        self._probe_at = self._clock.monotonic() + PROBE_AFTER

    def check(self, priority: Priority) -> None:
        """Raise at once if a call must not be made for a while."""
        self.check_pause(priority)
        if self.is_short_for(Priority.LAUNCH):
            raise self._lack("GitHub's hourly quota is spent.")
        if self.is_short_for(priority):
            raise self._lack(
                "What is left of GitHub's hourly quota is kept for more urgent requests."
            )

    def check_pause(self, priority: Priority) -> None:
        """Raise if calls are paused.

        This is all that `check` does for a call that costs no quota.
        """
        now = self._clock.monotonic()
        if now < self._limited_until:
            raise RateLimited(
                "GitHub asked for a pause in requests.", None, self._limited_until - now
            )
        back_off = self._back_off if priority.is_polling else min(self._back_off, _LAUNCH_BACK_OFF)
        if (left := self._failed_at + back_off - now) > 0:
            raise type(self._failure)(str(self._failure), self._failure.status, left)

    def delay(self, priority: Priority, share: float) -> float:
        """Return how long a call must wait to keep within the pace and polling's share."""
        if not priority.is_polling:
            return 0.0
        now, leave = self._clock.monotonic(), _LEAVE[priority]
        pace = self.pace.delay(leave.burst)
        if priority is Priority.HINT:
            pace = max(pace, self._hint_pace.delay())
        if self._limit is None:
            return pace
        if priority is Priority.HINT:
            self._hint_share.rate = self._limit * share * _HINTS_SHARE / HOUR
            pace = max(pace, self._hint_share.delay(1))
        needed = (self._polled + 1) / (self._limit * share) + leave.share
        hour_left = self._share_renews_at - now
        accrued_in = hour_left - (1 - needed) / (1 - _HEAD_START) * HOUR
        return max(pace, min(accrued_in, hour_left))

    def book(self, priority: Priority, method: str, path: str) -> float:
        """Count a call, and return how long it must wait to keep within its endpoint's points."""
        for pace in self._paces(priority):
            pace.book(timing_group_of(path))
        if self._limit is None:
            return 0.0
        points = _POINTS_PER_MINUTE * max(1, self._limit // _LARGEST_QUOTA)
        calls = points if method == "GET" else points // _POINTS_PER_WRITE
        slots, now = self._slots[method, path], self._clock.monotonic()
        while slots and slots[0] <= now - 60:
            slots.popleft()
        slots.append(slots[-calls] + 60 if len(slots) >= calls else now)
        return max(0, slots[-1] - now)

    def answered(
        self,
        priority: Priority,
        path: str,
        status: int,
        headers: Mapping[str, str],
        github_now: float,
        took: float,
    ) -> None:
        self._roll_over()
        self._read_quota(headers, github_now)
        if self._limit is not None:  # A server without a quota does not limit time either.
            for pace in self._paces(priority):
                pace.answered(timing_group_of(path), took)
        if status != 304 and priority.is_polling:
            self._polled += 1
            self._hint_share.take(priority is Priority.HINT)
        if status < 500:
            self._failing.clear()
            self._outage_strikes, self._back_off = 0, 0.0
        if status < 400 and self._clock.monotonic() >= self._limited_until:
            self._limit_strikes = 0

    def limited(self, retry_after: float | None) -> float:
        """Obey a secondary limit, and return the length of the pause."""
        now = self._clock.monotonic()
        if now >= self._limited_until:
            self._limit_strikes += 1
        if retry_after is None:
            retry_after = backoff_delay(self._limit_strikes, first=60.0, longest=960.0)
        self._limited_until = max(self._limited_until, now + retry_after)
        return self._limited_until - now

    def failed(self, priority: Priority, subject: str, error: Unavailable) -> None:
        # No job needs the history's endpoints, so their failures pause nothing.
        if priority is Priority.HISTORY:
            return
        self._failing.add(subject)
        if len(self._failing) >= _OUTAGE_SUBJECTS:
            self.back_off(error)

    def back_off(self, error: GitHubError) -> None:
        """Refuse calls with `error` for a time that doubles.

        Calls that fail together count once.
        """
        now = self._clock.monotonic()
        if now >= self._failed_at + min(self._back_off, _LAUNCH_BACK_OFF):
            self._outage_strikes += 1
            longer = backoff_delay(self._outage_strikes, first=1.0, longest=_LONGEST_BACK_OFF)
            self._failed_at, self._back_off = now, longer * random.uniform(0.75, 1)
            self._failure = error

    def _paces(self, priority: Priority) -> list[Pace]:
        if priority is Priority.HINT:
            return [self.pace, self._hint_pace]
        return [self.pace] if priority.is_polling else []

    def _read_quota(self, headers: Mapping[str, str], github_now: float) -> None:
        try:
            stated = RateLimit.from_http(headers)
        except (ValueError, OverflowError):
            return
        if (
            stated is None
            or not stated.limit
            or headers.get("x-ratelimit-resource", "core") != "core"
        ):
            return
        reset, now = stated.reset_datetime.timestamp(), self._clock.monotonic()
        if reset < self._stated_reset and reset <= github_now:
            return  # This is a slow reply from the previous hour.
        self._reset_at = now + min(max(reset - github_now, 1), HOUR)
        if self._limit is None:
            self._share_renews_at = self._reset_at
        self._limit, self._remaining, self._stated_reset = stated.limit, stated.remaining, reset
        self.probed()

    def _lack(self, sentence: str) -> QuotaSpent:
        error = QuotaSpent(sentence, None, self._until_next_reading())
        error.longest_retry = min(error.longest_retry, self._reset_at - self._clock.monotonic())
        return error

    def _until_next_reading(self) -> float:
        return max(1, min(self._probe_at, self._reset_at) - self._clock.monotonic())

    def _roll_over(self) -> None:
        now = self._clock.monotonic()
        if self._limit is not None and now >= self._reset_at:
            self._remaining, self._reset_at = self._limit, now + HOUR
        if now >= self._share_renews_at:
            self._polled, self._share_renews_at = 0, now + HOUR
