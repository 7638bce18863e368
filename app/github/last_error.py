"""Tracks whether one caller's requests are failing for a general reason, such as an outage."""

from collections.abc import Iterator
from contextlib import contextmanager

from app.clock import Clock
from app.github.budget import Budget, Priority
from app.github.errors import BadCredentials, QuotaSpent, RateLimited, Unavailable
from app.model.health import ErrorCategory
from app.model.problem import Problem


class LastCallError:
    def __init__(self, clock: Clock, budget: Budget) -> None:
        self.report: Problem | None = None
        self._clock = clock
        self._budget = budget
        self._refused: Priority | None = None  # A call of this priority lacked quota.

    @contextmanager
    def watching(self, priority: Priority) -> Iterator[None]:
        try:
            yield
        except (Unavailable, RateLimited, BadCredentials) as error:
            if priority is not Priority.HISTORY:  # No job waits for the reads of history.
                self.report = error.report(self._clock.now(), self.report)
                self._refused = priority if isinstance(error, QuotaSpent) else None
            raise
        if self.report and not self._still_limited(self.report):
            self.report = None

    def _still_limited(self, report: Problem) -> bool:
        """A launch may succeed on quota that is kept for it, while other calls are limited."""
        if self._refused is not None:
            return self._budget.is_short_for(self._refused)
        return report.topic == ErrorCategory.LIMITING and self._clock.now() < (report.retry_at or 0)
