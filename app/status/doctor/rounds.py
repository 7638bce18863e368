"""Repeats the doctor's slow checks in the daemon, on a timer and whenever their inputs change."""

import asyncio
import math
from collections.abc import Sequence
from dataclasses import replace

from app.clock import Clock
from app.demand import Demand
from app.github.client import GitHub
from app.github.errors import GitHubError
from app.model.directory import RepoDirectory
from app.model.problem import CheckResult, Passed, Problem, faults, note, warning
from app.retry import RetryableError
from app.scaler.hosts.hosts import Hosts
from app.scaler.scaler import Scaler
from app.settings.live import LiveSettings
from app.status.doctor import forks, hosts, pools, remote, webhook

TICK = 2.0
INTERVAL = 600.0
FAULT_INTERVAL = 30.0  # Checks that found a fault are repeated sooner, to notice a repair.
ANSWER_TIMEOUT = 10.0


class Rounds:
    def __init__(
        self,
        settings: LiveSettings,
        demand: Demand,
        github: GitHub,
        scaler: Scaler,
        hosts: Hosts,
        clock: Clock,
    ) -> None:
        self._settings = settings
        self._demand = demand
        self._github = github
        self._scaler = scaler
        self._hosts = hosts
        self._clock = clock
        self._started_at = clock.now()
        self._local: list[CheckResult] | None = None
        self._remote: list[CheckResult] = []

    @property
    def results(self) -> list[CheckResult] | None:
        """This is None until the first round has finished."""
        return None if self._local is None else [*self._remote, *self._local]

    async def check_now(self) -> None:
        await asyncio.gather(self._check_local(), self._check_remote())

    def report(self, problems: Sequence[Problem]) -> list[CheckResult]:
        """Return the problems, then the notes and passed checks of subjects without a problem."""
        directory, health = self._demand.repos.directory, self._demand.feeds.health
        found = [
            Passed("daemon", "The daemon is running."),
            *remote.clock(self._github.clock_skew),
            *remote.installations(self._settings.current, directory),
            *remote.budgets(directory, self._github.quotas, health.projections),
            *(self.results or ()),
        ]
        troubled = {problem.subject for problem in problems}
        rest = (each for each in found if each.level in ("ok", "note"))
        return [*problems, *(each for each in rest if each.subject not in troubled)]

    async def run(self) -> None:
        await asyncio.gather(self._keep_local_fresh(), self._keep_remote_fresh())

    async def _keep_local_fresh(self) -> None:
        checked, checked_at = None, -math.inf
        while True:
            inputs = self._inputs()
            if inputs != checked or self._is_due(checked_at, self._local or ()):
                checked, checked_at = inputs, self._clock.monotonic()
                await self._check_local()
            await self._clock.sleep(TICK)

    async def _keep_remote_fresh(self) -> None:
        # The first check is delayed, so that the first requests to GitHub read the queue.
        checked_at = self._clock.monotonic() - INTERVAL + FAULT_INTERVAL
        while True:
            await self._clock.sleep(TICK)
            if self._is_due(checked_at, self._remote):
                checked_at = self._clock.monotonic()
                await self._check_remote()

    def _is_due(self, checked_at: float, results: Sequence[CheckResult]) -> bool:
        interval = FAULT_INTERVAL if faults(results) else INTERVAL
        return self._clock.monotonic() - checked_at >= interval

    def _inputs(self) -> object:
        snapshot = self._scaler.snapshot
        return (
            self._settings.current,
            self._directory(),
            snapshot.runner_groups,
            {m.key: m.has_answered for m in self._hosts.monitors.values()},
            {name: (host.problem, host.report.platform) for name, host in snapshot.hosts.items()},
            {id: replace(p, read_at=0) for id, p in self._demand.repos.fork_policies.items()},
        )

    def _directory(self) -> RepoDirectory:
        """Return an empty directory until the repos are read, or pools would seem to lack repos."""
        repos = self._demand.repos
        return repos.directory if repos.complete or repos.coverage else RepoDirectory()

    async def _check_local(self) -> None:
        settings, policies = self._settings.current, dict(self._demand.repos.fork_policies)
        snapshot = replace(self._scaler.snapshot, directory=self._directory())
        of_pools = await asyncio.to_thread(
            lambda: [
                *pools.examine(settings, snapshot),
                *forks.examine(settings, snapshot.directory, policies),
            ]
        )
        try:
            of_hosts = await hosts.examine(settings, snapshot.hosts, self._hosts)
        except (OSError, RetryableError) as failure:
            headline, step = "The hosts could not be checked.", "Stablehand tries again by itself."
            of_hosts = [warning("hosts", "unchecked", headline, step, detail=str(failure))]
        self._local = [*of_pools, *of_hosts]

    async def _check_remote(self) -> None:
        if not self._github.configured:
            return
        # Deliveries that had a wrong signature are skipped. They are a separate problem, which a
        # new secret ends at once.
        refused_at = self._demand.feeds.health.wrong_signature_at or 0
        since = max(self._started_at, refused_at + 1) + (self._github.clock_skew or 0)
        try:
            async with asyncio.timeout(ANSWER_TIMEOUT):
                app = await self._github.app()
                hook = await webhook.examine(self._settings.current, self._github, app, since)
            self._remote = [remote.accepted(app), hook]
        except (GitHubError, TimeoutError) as failure:
            # This is only a note, because an outage that lasts is a problem of its own.
            headline, step = "GitHub could not be asked just now.", "Look again in a moment."
            unanswered = note("github", "unanswered", headline, step, detail=str(failure))
            self._remote = [*faults(self._remote), unanswered]
