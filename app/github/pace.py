"""How fast polling may go: in requests, and in the time that GitHub spends answering them.

GitHub allows 90 s of CPU time in each 60 s, and offers total response time as the estimate.
"""

from bisect import bisect
from collections import deque

from app.clock import Clock

READS_PER_MINUTE, _READ_BURST = 540, 150  # over all endpoints
TIME_PER_SECOND, _TIME_BURST = 0.6, 8.0  # so at most 44 s in any minute
_LONGEST_REPLY = 10.0  # GitHub stops working on a request by then
_SMOOTHING = 0.05
_LONGEST_DEBT = 60.0  # seconds; GitHub's secondary limits look no further back


class TokenBucket:
    """It can go into debt, since a request's cost is known only afterwards."""

    def __init__(self, clock: Clock, rate: float, size: float) -> None:
        self.rate = rate  # per second
        self._clock = clock
        self._size = self._level = size
        self._filled_at = clock.monotonic()

    def take(self, amount: float) -> None:
        self._level = max(self._fill() - amount, -self.rate * _LONGEST_DEBT)

    def delay(self, amount: float, leaving: float = 0.0) -> float:
        """Seconds until `amount` can be taken, leaving that fraction of the bucket."""
        return (min(amount + leaving * self._size, self._size) - self._fill()) / self.rate

    def _fill(self) -> float:
        now = self._clock.monotonic()
        self._level = min(self._size, self._level + (now - self._filled_at) * self.rate)
        self._filled_at = now
        return self._level


class Pace:
    def __init__(self, clock: Clock, part: float = 1.0) -> None:
        self.reply_time = 0.0  # a moving average
        self._clock = clock
        self._answers = 0
        self._booked = deque[float](maxlen=READS_PER_MINUTE + _READ_BURST)
        self._reads = TokenBucket(clock, READS_PER_MINUTE / 60 * part, _READ_BURST * part)
        self._time = TokenBucket(clock, TIME_PER_SECOND * part, _TIME_BURST * part)

    @property
    def reads_per_second(self) -> float:
        return min(self._reads.rate, self._time.rate / max(self.reply_time, 1e-9))

    @property
    def used_per_second(self) -> float:
        """Reads, over the last minute."""
        return (len(self._booked) - bisect(self._booked, self._clock.monotonic() - 60)) / 60

    def delay(self, leaving: float = 0.0) -> float:
        return max(self._reads.delay(1, leaving), self._time.delay(self.reply_time, leaving))

    def book(self) -> None:
        """Charge the usual time now, so that requests in flight count too."""
        self._booked.append(self._clock.monotonic())
        self._reads.take(1)
        self._time.take(self.reply_time)

    def answered(self, took: float) -> None:
        surprise = min(took, _LONGEST_REPLY) - self.reply_time
        self._time.take(surprise)
        self._answers += 1
        self.reply_time += surprise * max(_SMOOTHING, 1 / self._answers)
