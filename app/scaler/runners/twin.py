"""Notices a twin: another daemon with this installation's id, such as one restored from a backup.

Each daemon would otherwise take the other's runners for strays of its own, and remove them.
"""

import math

from app.clock import Clock

REMEMBERED_FOR = 600.0  # A twin with ephemeral runners is invisible between its jobs.


class Twin:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._latest = ""
        self._seen_at = -math.inf

    def has_started(self, runner: str) -> None:
        """Note a living runner that bears this installation's id, and that we did not start."""
        self._latest, self._seen_at = runner, self._clock.monotonic()

    @property
    def runner(self) -> str | None:
        """The name of a runner that a twin started recently, or None if there is none."""
        return self._latest if self._clock.monotonic() - self._seen_at < REMEMBERED_FOR else None
