"""The runner groups of each organization, which decide whom its runners serve."""

from functools import partial

from app.github.errors import GitHubError
from app.model.directory import RUNNER_PERMISSION, Installation, RunnerGroup
from app.model.reason import Reason, because
from app.planner.routing.trust import group_of
from app.scaler.parts import Parts
from app.settings import Pool

REFRESH_INTERVAL = 60.0


class Groups:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._groups: dict[int, list[RunnerGroup] | Reason] = {}  # by installation; or the error
        self._read_at: dict[int, float] = {}

    def of(self, name: str, pool: Pool, installation_id: int) -> RunnerGroup | Reason | None:
        """The pool's group, or why it has none, or None until that is known."""
        groups = self._groups.get(installation_id)
        return group_of(name, pool, groups) if isinstance(groups, list) else groups

    def by_pool(self) -> dict[tuple[str, int], RunnerGroup | Reason]:
        return {
            (name, installation_id): group
            for name, pool in self._parts.settings.current.pools.items()
            for installation_id in self._groups
            if pool.scope == "org" and (group := self.of(name, pool, installation_id))
        }

    def keep_fresh(self) -> None:
        parts = self._parts
        if not any(pool.scope == "org" for pool in parts.settings.current.pools.values()):
            return
        for org in parts.demand.repos.directory.installations.values():
            allowed = org.is_org and not org.suspended and org.may(RUNNER_PERMISSION["org"], "read")
            read_at = self._read_at.get(org.id, float("-inf"))
            if allowed and parts.clock.monotonic() >= read_at + REFRESH_INTERVAL:
                doing = f"Reading the runner groups of {org.account}"
                parts.chores.start(("groups", org.id), doing, partial(self._read, org))

    async def _read(self, org: Installation) -> None:
        try:
            self._groups[org.id] = await self._parts.github.runner_groups(org)
        except GitHubError as error:
            if not isinstance(self._groups.get(org.id), list):
                self._groups[org.id] = because(
                    "groups-unreadable", account=org.account, error=str(error)
                )
            raise
        self._read_at[org.id] = self._parts.clock.monotonic()
