"""Checks of GitHub's side: credentials, clock, installations, webhook and request budget."""

from collections.abc import Iterator, Mapping, Sequence

from app.github.budget import Quota
from app.github.client import GitHub
from app.github.errors import BadCredentials, GitHubError
from app.github.payloads import App
from app.model.directory import RUNNER_PERMISSION, Installation, Repo, RepoDirectory, RunnerGroup
from app.model.health import Projection
from app.model.units import counted, duration_text
from app.settings import Settings
from app.status.doctor import webhook
from app.status.doctor.finding import Finding, Live, Reach

MAX_SKEW = 10.0
LOW_QUOTA = 0.2


async def examine(
    settings: Settings, github: GitHub, live: Live | None
) -> tuple[list[Finding], Reach | None]:
    if not github.configured:
        fix = "Run `stablehand serve`, and follow the link that it prints."
        return [Finding("credentials", "problem", "No GitHub App is set up.", fix)], None
    try:
        app, installations = await github.app(), await github.installations()
    except GitHubError as error:
        return [_not_accepted(error), *_clock(github.clock_skew)], None
    accepted = f"GitHub accepts the key of {app.name} (App {app.id})."
    findings, reach = await _installations(settings, github, app, installations)
    return [
        Finding("credentials", "ok", accepted),
        *_clock(github.clock_skew),
        *findings,
        await webhook.examine(settings, github, app),
        *_budgets(reach.directory, github.quotas, live.projections if live else {}),
    ], reach


def _not_accepted(error: GitHubError) -> Finding:
    if isinstance(error, BadCredentials):
        fix = "The App's settings page on GitHub shows its id, and makes a new key."
    else:
        fix = "Check `github.url`, and this machine's network, proxy and trusted certificates."
    return Finding("credentials", "problem", str(error), fix)


def _clock(skew: float | None) -> Iterator[Finding]:
    if skew is None:
        return
    if abs(skew) <= MAX_SKEW:
        yield Finding("clock", "ok", "This machine's clock agrees with GitHub's.")
    else:
        way = "behind" if skew > 0 else "ahead of"
        detail = f"The clock is {duration_text(abs(skew))} {way} GitHub's, so waits read wrong."
        yield Finding("clock", "warning", detail, "Turn on time synchronization (NTP).")


async def _installations(
    settings: Settings, github: GitHub, app: App, installations: Sequence[Installation]
) -> tuple[list[Finding], Reach]:
    findings = []
    repos: dict[int, Repo] = {}
    groups: dict[int, list[RunnerGroup]] = {}
    has_org_pool = any(pool.scope == "org" for pool in settings.pools.values())
    for each in installations:
        try:
            reached = [] if each.suspended else await github.repos(each.id)
            repos |= {repo.id: repo for repo in reached}
            if has_org_pool and reached and each.may(RUNNER_PERMISSION["org"], "write"):
                groups[each.id] = await github.runner_groups(each)
            findings.append(_installation(each, len(reached)))
        except GitHubError as error:
            findings.append(Finding("installation", "problem", f"{each.account}: {error}", _LATER))
    if not installations:
        fix = f"Install it at {app.html_url}/installations/new"
        findings.append(Finding("installation", "problem", "The App is installed nowhere.", fix))
    return findings, Reach(RepoDirectory({each.id: each for each in installations}, repos), groups)


_LATER = "If this lasts, look at the App's installation on GitHub."


def _installation(installation: Installation, repos: int) -> Finding:
    account = installation.account
    if installation.suspended:
        detail, fix = f"The App is suspended on {account}.", "Unsuspend it on GitHub."
    elif not installation.may("actions", "read"):
        detail = f"The App lacks `actions: read` on {account}, so it sees no jobs."
        fix = "Add that permission to the App, and accept it on the installation."
    else:
        return Finding("installation", "ok", f"On {account}, with {counted(repos, 'repo')}.")
    return Finding("installation", "problem", detail, fix)


def _budgets(
    directory: RepoDirectory, quotas: Mapping[int, Quota], projections: Mapping[int, Projection]
) -> Iterator[Finding]:
    for id, installation in directory.installations.items():
        if quota := quotas.get(id):
            yield budget(installation.account, quota, projections.get(id))


def budget(account: str, quota: Quota, projection: Projection | None) -> Finding:
    left = f"{account} has {quota.remaining:,} of {quota.limit:,} requests left this hour."
    if quota.remaining < quota.limit * LOW_QUOTA:
        fix = "Lower `poll.budget_share`, and let no other program use this App."
        return Finding("API budget", "warning", left, fix)
    if projection and projection.stretched:
        wait = duration_text(max(projection.interval, projection.idle_interval))
        detail = f"{left} To stay within its share, polling can take {wait} to find a job."
        fix = "Receive webhooks, raise `poll.budget_share`, or narrow the pools' `repos`."
        return Finding("API budget", "warning", detail, fix)
    return Finding("API budget", "ok", left)
