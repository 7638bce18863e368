"""Checks the clock against GitHub's, the installations, and the request budget. It does no I/O."""

from collections import Counter
from collections.abc import Iterator, Mapping

from app.github.budget import Quota
from app.github.payloads import App
from app.model.directory import RUNNER_PERMISSION, Installation, RepoDirectory
from app.model.health import Projection
from app.model.problem import CheckResult, Passed, error, note, warning
from app.model.units import counted, duration_text
from app.settings import Settings

MAX_SKEW = 10.0
LOW_QUOTA = 0.2


def accepted(app: App) -> CheckResult:
    return Passed("credentials", f"GitHub accepts the key of {app.name} (App {app.id}).")


def clock(skew: float | None) -> Iterator[CheckResult]:
    if skew is None:
        return
    if abs(skew) <= MAX_SKEW:
        yield Passed("clock", "This machine's clock agrees with GitHub's.")
    else:
        way = "behind" if skew > 0 else "ahead of"
        headline = f"The clock is {duration_text(abs(skew))} {way} GitHub's."
        detail = "The waiting times that Stablehand shows are wrong by that much."
        yield warning(
            "clock", "skew", headline, "Turn on time synchronization (NTP).", detail=detail
        )


def installations(settings: Settings, directory: RepoDirectory) -> Iterator[CheckResult]:
    repos = Counter(repo.installation_id for repo in directory.repos.values())
    for each in directory.installations.values():
        account = each.account
        if each.suspended:
            headline, fix = f"The App is suspended on {account}.", "Unsuspend it on GitHub."
            yield error("installation", f"suspended:{account}", headline, fix)
        elif missing := missing_permissions(settings, directory, each):
            names = " and ".join(f"`{name}`" for name in missing)
            headline = f"The App lacks {names} on {account}."
            fix = "Add that to the App's permissions, then accept the change on the installation."
            yield error("installation", f"permissions:{account}", headline, fix)
        else:
            detail = f"The App is installed on {account}, with {counted(repos[each.id], 'repo')}."
            yield Passed("installation", detail)


def missing_permissions(
    settings: Settings, directory: RepoDirectory, installation: Installation
) -> list[str]:
    """Return the permissions that the App lacks to read jobs and to register the pools' runners."""
    missing = set() if installation.may("actions", "read") else {"actions: read"}
    repos = directory.repos.values()
    for pool in settings.pools.values():
        needed = RUNNER_PERMISSION[pool.scope]
        if installation.may(needed, "write") or (pool.scope == "org" and not installation.is_org):
            continue
        if any(r.installation_id == installation.id and pool.serves(r.name) for r in repos):
            missing.add(f"{needed}: write")
    return sorted(missing)


def budgets(
    directory: RepoDirectory, quotas: Mapping[int, Quota], projections: Mapping[int, Projection]
) -> Iterator[CheckResult]:
    for id, installation in directory.installations.items():
        if quota := quotas.get(id):
            yield budget(installation.account, quota, projections.get(id))


def budget(account: str, quota: Quota, projection: Projection | None) -> CheckResult:
    left = f"{account} has {quota.remaining:,} of {quota.limit:,} requests left this hour."
    if quota.remaining < quota.limit * LOW_QUOTA:
        fix = "Lower `poll.budget_share`, and let no other program use this App."
        return warning("API budget", account, left, fix)
    if projection and projection.stretched:
        wait = duration_text(max(projection.interval, projection.idle_interval))
        detail = f"To stay within its share, polling can take {wait} to find a job."
        fix = "Receive webhooks, raise `poll.budget_share`, or narrow the pools' `repos`."
        return note("API budget", account, left, fix, detail=detail)
    return Passed("API budget", left)
