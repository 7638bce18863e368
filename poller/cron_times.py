"""Looks for a scheduled run when its cron line says that one is due."""

import math
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from app.github.budget import Priority
from app.model.job import CronLine
from app.model.labels import github_hosted
from poller.context import PollerContext
from poller.follow_ups import FollowUps
from poller.reads import Read


def next_time(line: CronLine, after: float) -> float:
    """Return when a cron line is next due, or infinity if GitHub would reject the line."""
    try:
        zone = ZoneInfo(line.timezone) if line.timezone else UTC
        return next(CronSim(line.cron, datetime.fromtimestamp(after, zone))).timestamp()
    except (CronSimError, StopIteration, ValueError, KeyError, OSError):
        return math.inf


class CronTimes:
    def __init__(self, context: PollerContext, follow_ups: FollowUps) -> None:
        self._context = context
        self._follow_ups = follow_ups
        self._due: dict[CronLine, float] = {}
        self._read_at: dict[int, float] = {}
        self._checked_at = context.github_now

    def plan(self) -> None:
        """Plan a check for the start of GitHub's next minute."""
        read = Read("cron times", None, Priority.IDLE, self._check)
        self._context.reads.plan(read, 61 - self._context.github_now % 60)

    async def _check(self) -> None:
        backfills, now = self._context.demand.backfills, self._context.github_now
        if backfills.cron_read_at != self._read_at:
            read_at, lines = dict(backfills.cron_read_at), await backfills.cron_lines()
            self._read_at, self._due = (
                read_at,
                {
                    line: self._due.get(line) or next_time(line, self._checked_at)
                    for line in lines
                    if not all(map(github_hosted, line.runs_on))
                },
            )
        for line, due in self._due.items():
            if due <= now:
                self._due[line] = next_time(line, now)
                self._follow_ups.scheduled(line.repo_id)
        self._checked_at = now
        self.plan()
