"""Runs every check without a daemon, by asking GitHub and the hosts directly."""

import asyncio

from app.clock import Clock
from app.github.budget import Priority
from app.github.client import GitHub
from app.github.errors import GitHubError
from app.github.payloads import App
from app.model.directory import (
    RUNNER_PERMISSION,
    ForkPolicy,
    Installation,
    Repo,
    RepoDirectory,
    RunnerGroup,
)
from app.model.problem import CheckResult, error
from app.model.reason import Reason
from app.planner.routing.trust import group_of
from app.planner.snapshot import Snapshot
from app.settings import Settings
from app.status.doctor import forks, hosts, pools, remote, webhook
from app.status.problems.github import outage

MAX_POLICIES = 50  # Reading each repo's fork policy costs one request.

Groups = dict[tuple[str, int], RunnerGroup | Reason]


async def examine(settings: Settings, github: GitHub, clock: Clock) -> list[CheckResult]:
    (on_github, directory, groups), states = await asyncio.gather(
        _github(settings, github, clock), hosts.ask(settings)
    )
    snapshot = Snapshot(0, directory, states, runner_groups=groups)
    return [
        *on_github,
        *pools.examine(settings, snapshot),
        *forks.examine(settings, directory, await _fork_policies(settings, github, directory)),
        *await hosts.examine(settings, states),
        *await hosts.boot_guests(settings, states),
    ]


async def _github(
    settings: Settings, github: GitHub, clock: Clock
) -> tuple[list[CheckResult], RepoDirectory, Groups]:
    if not github.configured:
        fix = "Run `stablehand serve`, and follow the link that it prints."
        return [error("credentials", "none", "No GitHub App is set up.", fix)], *_NOTHING
    try:
        app, installations = await github.app(), await github.installations()
    except GitHubError as failure:
        report = failure.report(now := clock.now())
        return [outage(report, now) or report, *remote.clock(github.clock_skew)], *_NOTHING
    failures, directory, groups = await _reach(settings, github, app, installations)
    results = [
        remote.accepted(app),
        *remote.clock(github.clock_skew),
        *failures,
        *remote.installations(settings, directory),
        await webhook.examine(settings, github, app),
        *remote.budgets(directory, github.quotas, {}),
    ]
    return results, directory, groups


_NOTHING: tuple[RepoDirectory, Groups] = RepoDirectory(), {}


async def _reach(
    settings: Settings, github: GitHub, app: App, installations: list[Installation]
) -> tuple[list[CheckResult], RepoDirectory, Groups]:
    failures: list[CheckResult] = []
    repos: dict[int, Repo] = {}
    groups: Groups = {}
    org_pools = {name: pool for name, pool in settings.pools.items() if pool.scope == "org"}
    for each in installations:
        try:
            reached = [] if each.suspended else await github.repos(each.id)
            repos |= {repo.id: repo for repo in reached}
            if org_pools and reached and each.may(RUNNER_PERMISSION["org"], "write"):
                known = await github.runner_groups(each)
                groups |= {(n, each.id): group_of(n, pool, known) for n, pool in org_pools.items()}
        except GitHubError as failure:
            fix = "If this lasts, look at the App's installation on GitHub."
            headline = f"{each.account}: {failure}"
            failures.append(error("installation", f"unread:{each.account}", headline, fix))
    if not installations:
        fix = f"Install it at {app.html_url}/installations/new"
        failures.append(error("installation", "none", "The App is installed nowhere.", fix))
    return failures, RepoDirectory({each.id: each for each in installations}, repos), groups


async def _fork_policies(
    settings: Settings, github: GitHub, directory: RepoDirectory
) -> dict[int, ForkPolicy]:
    async def read(repo: Repo) -> ForkPolicy:
        try:
            return await github.reader(repo, Priority.UNBLOCK).fork_policy()
        except GitHubError as failure:
            return ForkPolicy(False, 0, error=failure.report(0))

    served = {r for pool in settings.pools.values() for r in forks.repos_of(pool, directory)}
    public_first = sorted(served, key=lambda repo: (repo.private, repo.name))
    return {repo.id: await read(repo) for repo in public_first[:MAX_POLICIES]}
