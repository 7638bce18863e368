"""Starting runners: write the intent down, register, then start. Launches run side by side."""

from collections import Counter
from collections.abc import MutableMapping
from dataclasses import replace
from functools import partial

from cachetools import LRUCache

from app.backends.base import BackendError, LaunchSpec, Registration
from app.github.errors import GitHubError
from app.model.directory import Installation, Repo, RunnerGroup
from app.model.runner import Kind, Runner, State
from app.planner.result import Launch
from app.scaler.groups import Groups
from app.scaler.parts import Parts
from app.scaler.spec import launch_spec
from app.settings import Pool, Settings
from app.status.wording import describe
from app.store.database import StoreError

REPO_GROUP_ID = 1  # GitHub demands a group id even where there are no groups


class _CalledOff(Exception):
    pass


class Launcher:
    def __init__(self, parts: Parts, groups: Groups) -> None:
        self.counts: Counter[tuple[str, str, str]] = Counter()  # by pool, host and outcome
        self.failures: MutableMapping[str, str] = LRUCache(256)  # the latest, by runner name
        self._parts = parts
        self._groups = groups

    def begin(self, launch: Launch, settings: Settings, *, by_hand: bool = False) -> Runner:
        """The runner counts against every limit from this moment."""
        parts, pool = self._parts, settings.pools[launch.pool]
        now = parts.clock.now()
        runner = Runner(
            name=parts.fleet.new_name(launch.pool),
            kind=Kind(pool.lifecycle),
            pool=launch.pool,
            host=launch.host,
            target=launch.target,
            labels=launch.labels,
            state=State.REGISTERING,
            created_at=now,
            state_since=now,
            recipe=pool.recipe,
        )
        parts.fleet.put(runner)
        if pool.pacing != "immediate" and not by_hand:
            parts.fleet.note_growth({(launch.pool, launch.target): now})
        parts.note("launch", runner, describe(launch.reason), by_hand=by_hand)
        spec = launch_spec(runner, pool, settings, parts.demand.repos.directory)
        parts.start(runner, "Launching", partial(self._launch, runner, pool, spec, by_hand))
        return runner

    async def _launch(self, runner: Runner, pool: Pool, spec: LaunchSpec, by_hand: bool) -> None:
        parts, name = self._parts, runner.pool or ""
        try:
            await parts.fleet.flush()
            self._confirm(runner, by_hand)
            spec = await self._register(runner, pool, spec)
            parts.backoffs.clear(name, runner.target)
            self._confirm(runner, by_hand)
            await parts.hosts.link(runner.host).backend.start(spec)
        except _CalledOff as reason:
            self.failures[runner.name] = str(reason)
            parts.note("retire", runner, f"It was not started. {reason}")
            parts.enter(runner, State.GONE)
        except GitHubError as error:
            parts.backoffs.github_failed(name, runner.target, parts.clock.now(), str(error))
            self._abandon(runner, str(error))
        except (BackendError, StoreError) as error:
            parts.backoffs.host_failed(runner, parts.clock.now(), str(error))
            self._abandon(runner, str(error))
        else:
            self.counts[name, runner.host, "started"] += 1
            parts.enter(runner, State.STARTING)

    def _confirm(self, runner: Runner, by_hand: bool) -> None:
        """GitHub can take minutes to answer, and a person may have said stop meanwhile."""
        parts, settings = self._parts, self._parts.settings.current
        pool = settings.pools.get(runner.pool or "")
        if parts.fleet.runners[runner.key].leaving:
            raise _CalledOff("It was asked to go.")
        if runner.host in parts.hosts.drained:
            raise _CalledOff(f"Host {runner.host} is drained.")
        if pool is None or pool.recipe != runner.recipe or runner.host not in settings.hosts:
            raise _CalledOff(f"The settings of pool {runner.pool} have changed.")
        if settings.autoscale != "live" and not by_hand:
            raise _CalledOff(f"Autoscale is {settings.autoscale}.")

    def _abandon(self, runner: Runner, error: str) -> None:
        """It is cleaned up like any other, since a failed call may still have had its effect."""
        self.failed(runner, error)
        self._parts.enter(runner, State.GONE)

    def failed(self, runner: Runner, error: str) -> None:
        self.counts[runner.pool or "", runner.host, "failed"] += 1
        self.failures[runner.name] = error
        self._parts.note("fail", runner, error)

    async def _register(self, runner: Runner, pool: Pool, spec: LaunchSpec) -> LaunchSpec:
        github, directory = self._parts.github, self._parts.demand.repos.directory
        owner = directory.owner(runner.target)
        if owner is None:
            raise GitHubError("The App is no longer installed there.")
        group = self._group(owner, pool)
        if pool.persistent:
            url = f"{self._parts.settings.current.github.url}/{directory.name_of(runner.target)}"
            token = await github.registration_token(owner)
            registration = Registration(url, token, runner.labels, group.name if group else None)
            return replace(spec, registration=registration)
        group_id = group.id if group else REPO_GROUP_ID
        github_id, config = await github.register_jit(owner, runner.name, runner.labels, group_id)
        self._parts.fleet.update(runner.key, github_id=github_id)
        return replace(spec, jit_config=config)

    def _group(self, owner: Repo | Installation, pool: Pool) -> RunnerGroup | None:
        if isinstance(owner, Repo):
            return None
        group = self._groups.of("", pool, owner.id)
        if not isinstance(group, RunnerGroup):
            raise GitHubError(
                describe(group) if group else "The runner group has not been read yet."
            )
        return group
