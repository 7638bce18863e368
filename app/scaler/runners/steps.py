"""Carries out one step on a host or on GitHub. Every step is safe to repeat after a crash."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace

from app.clock import Clock
from app.demand import Demand
from app.github.budget import Priority
from app.github.client import GitHub, Owner
from app.github.errors import Declined, GitHubError, MissingPermission, NotFound, RunnerBusy
from app.github.payloads import Registered
from app.model.directory import RunnerGroup
from app.model.instance import LaunchSpec, Registration, RunnerLogs
from app.model.job import Status
from app.model.labels import distinct, folded, read_only
from app.model.merge import LONGEST_JOB, Presumed
from app.model.reason import Reason, because
from app.model.runner import EventCode, Runner, Step, Wanted
from app.model.spec import Lifecycle, RunnerSpec
from app.planner.launch_spec import launch_spec
from app.planner.routing.trust import NoAccess
from app.planner.runner_groups import groups_by_pool
from app.retry import RetryableError
from app.scaler.hosts.backend import BackendError
from app.scaler.hosts.hosts import Hosts
from app.scaler.runners.decide import DISPATCH_DELAY
from app.scaler.runners.observe import must_stay
from app.scaler.runners.outcomes import Outcome
from app.settings import Settings

REPO_GROUP_ID = 1  # GitHub demands a group id even for a repo, which has no groups.
ON_HOST = (Step.START, Step.RESTART, Step.HALT, Step.REMOVE)
ON_GITHUB = (Step.REGISTER, Step.UNLABEL, Step.RELABEL, Step.DEREGISTER)

# This is called with a runner's logs just before they are removed, and again with None when the
# runner's last event is known.
KeepLogs = Callable[[Runner, RunnerLogs | None], Awaitable[None]]


class Steps:
    def __init__(
        self, github: GitHub, hosts: Hosts, demand: Demand, keep_logs: KeepLogs, clock: Clock
    ) -> None:
        # These specs, by runner name, hold secrets and are never stored.
        self.registered: dict[str, LaunchSpec] = {}
        # These runners came from the database, and no host has shown that they ran there. The
        # database may be a copy of another daemon's, which still runs them.
        self.unconfirmed: set[str] = set()
        self.keep_logs = keep_logs
        self._github = github
        self._hosts = hosts
        self._demand = demand
        self._clock = clock

    async def take(
        self, step: Step, runner: Runner, desired: RunnerSpec | None, settings: Settings
    ) -> Outcome:
        """Take the step and return its outcome. `desired` is the spec that `settings` give."""
        steps: dict[Step, Callable[[], Awaitable[Outcome | None]]] = {
            Step.REGISTER: lambda: self._register(runner, settings),
            Step.START: lambda: self._start(runner, self.registered[runner.name]),
            Step.RESTART: lambda: self._restart(runner, desired or runner.spec, settings),
            Step.UNLABEL: lambda: self._unlabel(runner),
            Step.RELABEL: lambda: self._relabel(runner),
            Step.CONFIRM: lambda: self._confirm(runner),
            Step.HALT: lambda: self._halt(runner),
            Step.REMOVE: lambda: self._end(runner, for_good=True),
            Step.DEREGISTER: lambda: self._deregister(runner),
        }
        try:
            if step in ON_GITHUB and await self._runs_elsewhere(runner):
                return Outcome(because(EventCode.RUNS_ELSEWHERE))
            return await steps[step]() or Outcome()
        except RunnerBusy:
            return Outcome(because(EventCode.STILL_BUSY))
        except RetryableError as error:
            return Outcome(because(step.error_code, error=str(error)), isinstance(error, Declined))

    async def _deregister(self, runner: Runner) -> None:
        """Delete the runner's registration, if the App still can.

        GitHub itself forgets one of our runners after it has been stopped. An adopted runner is not
        stopped, so the person who asked must hear that it is still registered.
        """
        repos, is_ours = self._demand.repos, runner.kind is not Lifecycle.ADOPTED
        is_known = repos.directory_read or repos.directory.owner(runner.target)
        if is_ours and is_known and not repos.directory.installation_for(runner.target):
            return
        try:
            await self._delete_registration(runner)
        except MissingPermission:
            if not is_ours:
                raise

    async def _delete_registration(self, runner: Runner) -> None:
        """GitHub answers 404 for whatever it will not show, so only a listing proves absence."""
        if (github_id := await self._github_id(runner)) is None:
            return
        try:
            await self._github.delete_runner(self._owner(runner), github_id)
        except NotFound:
            if await self._listed(runner):
                raise

    async def _runs_elsewhere(self, runner: Runner) -> bool:
        is_reachable = self._demand.repos.directory.installation_for(runner.target)
        if runner.name in self.unconfirmed and runner.wanted is not Wanted.KILLED and is_reachable:
            with suppress(MissingPermission):
                listed = await self._listed(runner)
                return listed is not None and listed.online
        return False

    async def _register(self, runner: Runner, settings: Settings) -> Outcome:
        directory, owner = self._demand.repos.directory, self._owner(runner)
        group, github_id = self._group(runner, settings), None
        if isinstance(group, Reason):
            return Outcome(group)
        spec = launch_spec(runner, settings, directory, group)
        group_name, group_id = (group.name, group.id) if group else (None, REPO_GROUP_ID)
        if runner.kind is Lifecycle.PERSISTENT:
            url = f"{settings.github.url}/{directory.name_of(runner.target)}"
            token = await self._github.registration_token(owner)
            spec = replace(spec, registration=Registration(url, token, runner.labels, group_name))
        else:
            github_id, config = await self._github.register_jit(
                owner, runner.name, runner.labels, group_id
            )
            spec = replace(spec, jit_config=config)
        self.registered[runner.name] = spec
        return Outcome(github_id=github_id)

    async def _start(self, runner: Runner, spec: LaunchSpec) -> None:
        backend = await self._hosts.backend(runner.host)
        monitor = self._hosts.monitors.get(runner.host)
        await backend.start(replace(spec, size=monitor.sizes.get(runner.name) if monitor else None))

    async def _restart(self, runner: Runner, spec: RunnerSpec, settings: Settings) -> Outcome:
        group, directory = self._group(runner, settings), self._demand.repos.directory
        known = None if isinstance(group, Reason) else group
        runner = replace(runner, spec=spec)
        await self._start(runner, launch_spec(runner, settings, directory, known))
        return Outcome(spec=spec)

    async def _unlabel(self, runner: Runner) -> Outcome:
        owner, id = await self._registration(runner)
        listed = (await self._github.runner(owner, id)).labels
        still_on = listed != read_only(listed)  # An earlier try may have taken the labels off.
        if still_on and (extra := runner.added_to(listed)) not in (None, runner.extra_labels):
            return Outcome(extra_labels=extra)
        await self._github.remove_labels(owner, id)
        await self._clock.sleep(DISPATCH_DELAY)
        return Outcome()

    async def _relabel(self, runner: Runner) -> None:
        owner, id = await self._registration(runner)
        present = folded((await self._github.runner(owner, id)).labels)
        wanted = distinct((*runner.labels, *runner.extra_labels))
        if missing := [label for label in wanted if label.casefold() not in present]:
            await self._github.add_labels(owner, id, missing)

    async def _confirm(self, runner: Runner) -> Outcome:
        """Ask GitHub whether a runner that still seems busy has a job, and skip the step if so.

        A persistent runner may be on its next job, so GitHub is also asked whether the runner is
        busy. That is read from a listing, because a 404 would not prove that the runner is absent.
        """
        at_work = bool(runner.job_id) and await self._job_may_go_on(runner)
        if not at_work and (runner.kind is Lifecycle.PERSISTENT or not runner.job_id):
            if self._demand.repos.directory.owner(runner.target) is None:
                return Outcome(skipped=not self._has_outlasted_any_job(runner))
            listed = await self._listed(runner)
            at_work = listed is not None and listed.busy
        return Outcome(skipped=at_work)

    async def _job_may_go_on(self, runner: Runner) -> bool:
        """Return whether the runner's job may still be running on it.

        A job that GitHub has given to another runner is over for this one. A job that GitHub does
        not show is over only if GitHub has reported its end, or if no job can last so long.
        """
        row = await self._demand.work.job(job_id := runner.job_id or 0)
        repo = self._demand.repos.directory.repos.get(row.repo_id if row else runner.target.id)
        if repo and repo.installation_id:
            with suppress(NotFound):
                job = await self._github.reader(repo, Priority.RECHECK).job(job_id)
                return job.status is Status.IN_PROGRESS and job.runner_name == runner.name
        has_ended = row is not None and row.conclusion not in (None, Presumed.UNREACHABLE)
        return not (has_ended or self._has_outlasted_any_job(runner))

    def _has_outlasted_any_job(self, runner: Runner) -> bool:
        return self._clock.now() - (runner.last_job_at or runner.state_since) >= LONGEST_JOB

    async def _halt(self, runner: Runner) -> Outcome:
        if runner.kind is not Lifecycle.ADOPTED:
            return await self._end(runner, for_good=False)
        await (await self._hosts.backend(runner.host)).kill_adopted(runner.folder or "")
        return Outcome()

    async def _end(self, runner: Runner, *, for_good: bool) -> Outcome:
        """Stop the runner, unless one last look at its host and its job shows that it must stay."""
        if (monitor := self._hosts.monitor_of(runner)) is None:
            return Outcome()
        backend = await monitor.backend()
        with suppress(BackendError):
            if for_good:
                await self.keep_logs(runner, await backend.logs(runner.name))
        instance = next((i for i in await backend.instances() if i.name == runner.name), None)
        job = next(iter(self._demand.work.running_on(runner.name)), None)
        if must_stay(runner, instance, job):
            return Outcome(skipped=True)
        await (backend.stop if for_good else backend.halt)(runner.name)
        return Outcome()

    async def _registration(self, runner: Runner) -> tuple[Owner, int]:
        if (github_id := await self._github_id(runner)) is None:
            raise NotFound(f"GitHub has no runner named {runner.name}.")
        return self._owner(runner), github_id

    async def _github_id(self, runner: Runner) -> int | None:
        if runner.github_id:
            return runner.github_id
        listed = await self._listed(runner)
        return listed.id if listed else None

    async def _listed(self, runner: Runner) -> Registered | None:
        """Return the runner's entry in GitHub's list of runners, or None if it has no entry."""
        for listed in await self._github.runners(self._owner(runner), runner.name):
            # A person may have registered another runner under an adopted runner's name.
            is_namesake = runner.kind is Lifecycle.ADOPTED and listed.id != runner.github_id
            if listed.name == runner.name and not is_namesake:
                return listed
        return None

    def _group(self, runner: Runner, settings: Settings) -> RunnerGroup | Reason | None:
        groups = groups_by_pool(self._demand.repos.runner_groups, settings)
        unread = (
            because(NoAccess.GROUP_UNREAD, pool=runner.pool)
            if runner.target.scope == "org"
            else None
        )
        return unread and groups.get((runner.pool or "", runner.target.id), unread)

    def _owner(self, runner: Runner) -> Owner:
        if owner := self._demand.repos.directory.owner(runner.target):
            return owner
        if not self._demand.repos.directory_read:
            raise GitHubError("GitHub has not yet listed the App's repos.")
        raise GitHubError("The App is no longer installed where this runner is registered.")
