"""Paces polling, both in requests and in the time that GitHub spends answering them.

GitHub allows 90 s of CPU time in each 60 s, and offers total response time as the estimate.
"""

from bisect import bisect
from collections import Counter, deque
from enum import Enum, auto

from app.clock import Clock

READS_PER_MINUTE, _READ_BURST = 540, 150  # These limits cover all endpoints together.
TIME_PER_SECOND, _TIME_BURST = 0.6, 8.0  # These allow at most 44 s in any minute.
LONGEST_REPLY = 10.0  # GitHub stops working on a request after this many seconds.
_SMOOTHING = 0.05
_LONGEST_DEBT = 60.0  # GitHub's secondary limits look back no further than this many seconds.
REPO_LISTING = "/installation/repositories"


class TimingGroup(Enum):
    """Repo listings are timed apart, because a page of repos can take seconds."""

    USUAL = auto()
    REPO_LISTING = auto()


def timing_group_of(path: str) -> TimingGroup:
    return TimingGroup.REPO_LISTING if path == REPO_LISTING else TimingGroup.USUAL


class TokenBucket:
    """This bucket can go into debt, because a request's cost is known only afterwards."""

    def __init__(self, clock: Clock, rate: float, size: float) -> None:
        self.rate = rate  # The bucket gains this many tokens a second.
        self._clock = clock
        self._size = self._level = size
        self._filled_at = clock.monotonic()

    def take(self, amount: float) -> None:
        self._level = max(self._fill() - amount, -self.rate * _LONGEST_DEBT)

    def delay(self, amount: float, leaving: float = 0.0) -> float:
        """Return the seconds until `amount` can be taken with the fraction `leaving` left over."""
        return (min(amount + leaving * self._size, self._size) - self._fill()) / self.rate

    def _fill(self) -> float:
        now = self._clock.monotonic()
        self._level = min(self._size, self._level + (now - self._filled_at) * self.rate)
        self._filled_at = now
        return self._level


class Pace:
    def __init__(self, clock: Clock, part: float = 1.0) -> None:
        self._clock = clock
        self._reply_time = dict.fromkeys(TimingGroup, 0.0)  # These are moving averages.
        self._answers = Counter[TimingGroup]()
        self._booked = {k: deque[float](maxlen=READS_PER_MINUTE + _READ_BURST) for k in TimingGroup}
        self._reads = TokenBucket(clock, READS_PER_MINUTE / 60 * part, _READ_BURST * part)
        self._time = TokenBucket(clock, TIME_PER_SECOND * part, _TIME_BURST * part)

    def reads_per_second(self, group: TimingGroup = TimingGroup.USUAL) -> float:
        return min(self._reads.rate, self._time.rate / max(self._reply_time[group], 1e-9))

    def left_by(self, part: "Pace") -> float:
        """Return the usual reads a second that fit beside what `part` booked in the last minute."""
        since = self._clock.monotonic() - 60
        used = sum(
            (len(times) - bisect(times, since)) / 60 / self.reads_per_second(group)
            for group, times in part._booked.items()
        )
        return self.reads_per_second() * (1 - used)

    def delay(self, leaving: float = 0.0) -> float:
        usual = self._reply_time[TimingGroup.USUAL]
        return max(self._reads.delay(1, leaving), self._time.delay(usual, leaving))

    def book(self, group: TimingGroup) -> None:
        """Charge the usual time now, so that requests in flight count too."""
        self._booked[group].append(self._clock.monotonic())
        self._reads.take(1)
        self._time.take(self._reply_time[group])

    def answered(self, group: TimingGroup, took: float) -> None:
        surprise = min(took, LONGEST_REPLY) - self._reply_time[group]
        self._time.take(surprise)
        self._answers[group] += 1
        self._reply_time[group] += surprise * max(_SMOOTHING, 1 / self._answers[group])
