"""Every check, for when no daemon runs: GitHub and the hosts are asked directly."""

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
from app.model.reason import Reason
from app.planner.routing.trust import group_of
from app.planner.snapshot import Snapshot
from app.settings import Settings
from app.status.doctor import forks, hosts, pools, remote, webhook
from app.status.doctor.finding import Finding
from app.status.problems.github import outage

MAX_POLICIES = 50  # one request each

Groups = dict[tuple[str, int], RunnerGroup | Reason]


async def examine(settings: Settings, github: GitHub, clock: Clock) -> list[Finding]:
    (on_github, directory, groups), states = await asyncio.gather(
        _github(settings, github, clock), hosts.ask(settings)
    )
    snapshot = Snapshot(0, directory, states, runner_groups=groups)
    return [
        *on_github,
        *pools.examine(settings, snapshot),
        *forks.examine(settings, directory, await _fork_policies(settings, github, directory)),
        *await hosts.examine(settings, states),
    ]


async def _github(
    settings: Settings, github: GitHub, clock: Clock
) -> tuple[list[Finding], RepoDirectory, Groups]:
    if not github.configured:
        fix = "Run `stablehand serve`, and follow the link that it prints."
        return [Finding("credentials", "problem", "No GitHub App is set up.", fix)], *_NOTHING
    try:
        app, installations = await github.app(), await github.installations()
    except GitHubError as error:
        return [_unanswered(error, clock.now()), *remote.clock(github.clock_skew)], *_NOTHING
    failures, directory, groups = await _reach(settings, github, app, installations)
    findings = [
        remote.accepted(app),
        *remote.clock(github.clock_skew),
        *failures,
        *remote.installations(settings, directory),
        await webhook.examine(settings, github, app),
        *remote.budgets(directory, github.quotas, {}),
    ]
    return findings, directory, groups


_NOTHING: tuple[RepoDirectory, Groups] = RepoDirectory(), {}


def _unanswered(error: GitHubError, now: float) -> Finding:
    if found := outage(error.report(now), now):
        return Finding.of(found)
    return Finding("github", "problem", str(error), "Check `github.url` and `github.app_id`.")


async def _reach(
    settings: Settings, github: GitHub, app: App, installations: list[Installation]
) -> tuple[list[Finding], RepoDirectory, Groups]:
    failures = []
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
        except GitHubError as error:
            fix = "If this lasts, look at the App's installation on GitHub."
            failures.append(Finding("installation", "problem", f"{each.account}: {error}", fix))
    if not installations:
        fix = f"Install it at {app.html_url}/installations/new"
        failures.append(Finding("installation", "problem", "The App is installed nowhere.", fix))
    return failures, RepoDirectory({each.id: each for each in installations}, repos), groups


async def _fork_policies(
    settings: Settings, github: GitHub, directory: RepoDirectory
) -> dict[int, ForkPolicy]:
    async def read(repo: Repo) -> ForkPolicy:
        try:
            return await github.reader(repo, Priority.UNBLOCK).fork_policy()
        except GitHubError as error:
            return ForkPolicy(False, 0, error=error.report(0))

    served = {r for pool in settings.pools.values() for r in forks.repos_of(pool, directory)}
    public_first = sorted(served, key=lambda repo: (repo.private, repo.name))
    return {repo.id: await read(repo) for repo in public_first[:MAX_POLICIES]}
