"""Checks of GitHub's side: the clock, installations and the request budget. No I/O."""

from collections import Counter
from collections.abc import Iterator, Mapping

from app.github.budget import Quota
from app.github.payloads import App
from app.model.directory import RUNNER_PERMISSION, Installation, RepoDirectory
from app.model.health import Projection
from app.model.units import counted, duration_text
from app.settings import Settings
from app.status.doctor.finding import Finding

MAX_SKEW = 10.0
LOW_QUOTA = 0.2


def accepted(app: App) -> Finding:
    return Finding("credentials", "ok", f"GitHub accepts the key of {app.name} (App {app.id}).")


def clock(skew: float | None) -> Iterator[Finding]:
    if skew is None:
        return
    if abs(skew) <= MAX_SKEW:
        yield Finding("clock", "ok", "This machine's clock agrees with GitHub's.")
    else:
        way = "behind" if skew > 0 else "ahead of"
        detail = f"The clock is {duration_text(abs(skew))} {way} GitHub's, so waits read wrong."
        yield Finding("clock", "warning", detail, "Turn on time synchronization (NTP).", "skew")


def installations(settings: Settings, directory: RepoDirectory) -> Iterator[Finding]:
    repos = Counter(repo.installation_id for repo in directory.repos.values())
    for each in directory.installations.values():
        account = each.account
        if each.suspended:
            detail, fix = f"The App is suspended on {account}.", "Unsuspend it on GitHub."
            yield Finding("installation", "problem", detail, fix, f"suspended:{account}")
        elif missing := missing_permissions(settings, directory, each):
            names = " and ".join(f"`{name}`" for name in missing)
            detail = f"The App lacks {names} on {account}."
            fix = "Add that to the App's permissions, then accept it on the installation."
            yield Finding("installation", "problem", detail, fix, f"permissions:{account}")
        else:
            detail = f"On {account}, with {counted(repos[each.id], 'repo')}."
            yield Finding("installation", "ok", detail)


def missing_permissions(
    settings: Settings, directory: RepoDirectory, installation: Installation
) -> list[str]:
    """Of those that reading jobs and the pools that serve its repos need."""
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
) -> Iterator[Finding]:
    for id, installation in directory.installations.items():
        if quota := quotas.get(id):
            yield budget(installation.account, quota, projections.get(id))


def budget(account: str, quota: Quota, projection: Projection | None) -> Finding:
    left = f"{account} has {quota.remaining:,} of {quota.limit:,} requests left this hour."
    if quota.remaining < quota.limit * LOW_QUOTA:
        fix = "Lower `poll.budget_share`, and let no other program use this App."
        return Finding("API budget", "warning", left, fix, account)
    if projection and projection.stretched:
        wait = duration_text(max(projection.interval, projection.idle_interval))
        detail = f"{left} To stay within its share, polling can take {wait} to find a job."
        fix = "Receive webhooks, raise `poll.budget_share`, or narrow the pools' `repos`."
        return Finding("API budget", "note", detail, fix)
    return Finding("API budget", "ok", left)
