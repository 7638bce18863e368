"""Keeps each organization's runner groups fresh, while a pool registers runners with one."""

from functools import partial

from app.github.budget import Priority
from app.github.errors import GitHubError
from app.model.directory import RUNNER_PERMISSION, Installation
from app.model.reason import because
from poller.context import PollerContext
from poller.reads import Read

_INTERVAL = 60.0


class RunnerGroups:
    def __init__(self, context: PollerContext) -> None:
        self._context = context
        self._repos = context.demand.repos

    def follow(self) -> None:
        """Start reading the groups that are needed after a change of settings or installations."""
        for id in self._repos.directory.installations:
            self._plan(id, _INTERVAL if id in self._repos.runner_groups else 0)

    def _plan(self, id: int, delay: float) -> None:
        if org := self._wanted(id):
            work, subject = partial(self._read, id), f"the runner groups of {org.account}"
            read = Read(("runner groups", id), id, Priority.UNBLOCK, work, 15, subject)
            self._context.reads.plan(read, delay)

    def _wanted(self, id: int) -> Installation | None:
        org = self._repos.directory.installations.get(id)
        used = any(pool.scope == "org" for pool in self._context.live.current.pools.values())
        readable = org and org.is_org and org.may(RUNNER_PERMISSION["org"], "read")
        return org if used and readable and org and not org.suspended else None

    async def _read(self, id: int) -> None:
        if (org := self._wanted(id)) is None:
            self._repos.runner_groups.pop(id, None)
            return
        try:
            self._repos.runner_groups[id] = await self._context.github.runner_groups(org)
        except GitHubError as error:
            if not isinstance(self._repos.runner_groups.get(id), list):
                reason = because("groups-unreadable", account=org.account, error=str(error))
                self._repos.runner_groups[id] = reason
            raise
        finally:
            self._context.demand.changed.send()
        self._plan(id, _INTERVAL)
