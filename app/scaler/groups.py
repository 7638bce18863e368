"""The runner groups of each organization, which decide whom its runners serve."""

import math
from functools import partial

from app.clock import Clock
from app.demand import Demand
from app.github.client import GitHub
from app.github.errors import GitHubError
from app.model.directory import RUNNER_PERMISSION, RunnerGroup
from app.model.reason import Reason, because
from app.model.runner import Runner
from app.planner.routing.trust import group_of
from app.retry import RetryQueue, Task
from app.settings.live import LiveSettings

REFRESH_INTERVAL = 60.0


class RunnerGroups:
    def __init__(self, github: GitHub, demand: Demand, settings: LiveSettings, clock: Clock):
        self._github = github
        self._demand = demand
        self._settings = settings
        self._clock = clock
        self._groups: dict[int, list[RunnerGroup] | Reason] = {}  # by installation; or the error
        self._read_at: dict[int, float] = {}

    def by_pool(self) -> dict[tuple[str, int], RunnerGroup | Reason]:
        """Each pool's group in each installation, or why it has none. Absent until read."""
        return {
            (name, id): group_of(name, pool, groups) if isinstance(groups, list) else groups
            for name, pool in self._settings.current.pools.items()
            for id, groups in self._groups.items()
            if pool.scope == "org"
        }

    def of(self, runner: Runner) -> RunnerGroup | Reason | None:
        """None for a repo's runner."""
        if runner.target.scope == "repo":
            return None
        unread = because("group-unread", pool=runner.pool)
        return self.by_pool().get((runner.pool or "", runner.target.id), unread)

    def keep_fresh(self, queue: RetryQueue) -> None:
        if any(pool.scope == "org" for pool in self._settings.current.pools.values()):
            for id, org in self._demand.repos.directory.installations.items():
                if self._clock.monotonic() >= self._read_at.get(id, -math.inf) + REFRESH_INTERVAL:
                    doing = f"reading the runner groups of {org.account}"
                    queue.ensure(Task(("groups", id), doing, partial(self._read, id), 15))

    async def _read(self, id: int) -> None:
        org = self._demand.repos.directory.installations.get(id)
        if not (org and org.is_org and org.may(RUNNER_PERMISSION["org"], "read")) or org.suspended:
            return
        try:
            self._groups[id] = await self._github.runner_groups(org)
            self._read_at[id] = self._clock.monotonic()
        except GitHubError as error:
            if not isinstance(self._groups.get(id), list):
                reason = because("groups-unreadable", account=org.account, error=str(error))
                self._groups[id] = reason
            raise
        finally:
            self._demand.changed.send()
