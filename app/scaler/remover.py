"""Ending runners without ending jobs. Each step can be repeated after a crash at any point."""

from contextlib import suppress

from app.backends.base import Phase
from app.github.errors import MissingPermission, NotFound, RunnerBusy
from app.model.runner import Runner, State
from app.scaler.lifecycle import has_a_job
from app.scaler.parts import Parts
from app.store.database import StoreError

DISPATCH_DELAY = 2.0  # for a job that GitHub assigned just before it forgot the runner
LATE_REGISTRATION = 15.0  # a call that failed may still take effect for this long


class Remover:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts

    async def retire(self, runner: Runner) -> None:
        """GitHub's word is not enough: it has been seen to delete a runner in mid-job."""
        parts = self._parts
        with suppress(StoreError):  # removing runners is how a full disk gets room again
            await parts.fleet.flush()
        if await self._may_have_a_job(runner):
            return
        try:
            await self.deregister(runner)
        except RunnerBusy:
            parts.enter(runner, State.IDLE)
            raise
        parts.fleet.update(runner.key, leaving=True)
        await parts.clock.sleep(DISPATCH_DELAY)
        if not await self._may_have_a_job(runner):
            await self._stop(runner)
            parts.fleet.drop(runner.key)

    async def halt(self, runner: Runner) -> None:
        backend = self._parts.hosts.link(runner.host).process_backend
        if backend and not await self._may_have_a_job(runner):
            await backend.halt(runner.name)
            self._parts.enter(runner, State.OFFLINE)

    async def clean(self, runner: Runner, *, registered: bool) -> None:
        """Remove what a runner that no longer runs has left, here and on GitHub."""
        await self._stop(runner)
        if registered and not await self.deregister(runner):
            age = self._parts.clock.now() - runner.state_since
            if 0 <= age < LATE_REGISTRATION:
                await self._parts.clock.sleep(LATE_REGISTRATION - age)
                await self.deregister(runner)

    async def deregister(self, runner: Runner) -> bool:
        """False if it has no id, and GitHub lists no runner of its name."""
        github, owner = self._parts.github, self._parts.demand.repos.directory.owner(runner.target)
        if owner is None or not self._parts.demand.repos.directory.installation_for(runner.target):
            return True  # GitHub forgets an offline runner by itself
        try:
            ids = [runner.github_id] if runner.github_id else []
            ids = ids or [
                r.id for r in await github.runners(owner, runner.name) if r.name == runner.name
            ]
            for github_id in ids:
                await github.delete_runner(owner, github_id)
        except (NotFound, MissingPermission):
            return True
        return bool(ids)

    async def _stop(self, runner: Runner) -> None:
        if link := self._parts.hosts.links.get(runner.host):
            await link.backend.stop(runner.name)

    async def _may_have_a_job(self, runner: Runner) -> bool:
        instances = await self._parts.hosts.link(runner.host).backend.instances()
        instance = next((i for i in instances if i.name == runner.name), None)
        if instance is None or instance.phase is Phase.EXITED:
            return False
        return has_a_job(runner, instance, self._parts.last_job_of(runner.name))
