"""Matches the hooks' log to GitHub's jobs, to learn each job's time on hold and workflow key."""

from app.clock import Clock
from app.store.admission import AdmissionStore
from app.store.database import Database
from app.store.usage import UsageStore

# GitHub may tell of a job long after its hook ran, so lines are matched more than once.
RECENT = 300.0
LOOK_BACK = 86400.0
LOOK_BACK_INTERVAL = 900.0


class JobMatcher:
    def __init__(self, database: Database, clock: Clock) -> None:
        self.skew = 0.0  # This is GitHub's time minus ours.
        self._store = AdmissionStore(database)
        self._usage = UsageStore(database)
        self._clock = clock
        self._held_s: dict[int, float] = {}  # This mirrors the stored seconds on hold, by job id.
        self._oldest_new_line = clock.now()
        # The first look back waits until the poller has caught up.
        self._look_back_at = clock.monotonic() + RECENT

    def note_line(self, at: float) -> None:
        self._oldest_new_line = min(self._oldest_new_line, at)

    async def store_recent_holds(self) -> None:
        await self._store_holds(self._clock.now() - RECENT)

    async def catch_up(self) -> None:
        now = self._clock.now()
        looks_back = self._clock.monotonic() >= self._look_back_at
        since = min(self._oldest_new_line, now - (LOOK_BACK if looks_back else RECENT))
        found = await self._store_holds(since)
        await self._store.learn_keys(since, self.skew)
        if looks_back:
            self._look_back_at = self._clock.monotonic() + LOOK_BACK_INTERVAL
            self._held_s, self._oldest_new_line = found, now

    async def _store_holds(self, since: float) -> dict[int, float]:
        """Store how long each job was held, correcting any hold that was matched to a wrong job."""
        found = await self._store.held_seconds(since, self.skew)
        if news := {id: held for id, held in found.items() if held != self._held_s.get(id, 0)}:
            await self._usage.put_held(news)
            self._held_s |= news
        return found
