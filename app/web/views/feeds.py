"""Installations, their permissions and quotas, and the health of the webhook and the poller."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from urllib.parse import quote

from app.github.budget import Quota
from app.model.directory import RUNNER_PERMISSION, Certainty, Installation
from app.model.health import HistoryProgress, Projection, WebhookState
from app.model.units import counted
from app.status.doctor.finding import as_sentence
from app.web.services import Services
from app.web.verdict import Level, Verdict

_LEAST_KNOWN_FIRST = (Certainty.UNKNOWN, Certainty.AT_LEAST, Certainty.COMPLETE)


@dataclass(frozen=True)
class InstallationView:
    id: int
    account: str
    suspended: bool
    repos: int  # that are watched
    missing_permissions: list[str]
    quota: Quota | None
    projection: Projection | None
    url: str


@dataclass(frozen=True)
class WebhooksView:
    """The counts are since the daemon started."""

    state: WebhookState
    last_delivery_at: float | None
    deliveries: int
    unusable: int
    refused: int
    failed: int
    poll_only_jobs: int


@dataclass(frozen=True)
class RepoPoll:
    repo: str
    certainty: Certainty
    read_at: float | None
    problem: str | None


@dataclass(frozen=True)
class GitHubView:
    url: str
    app_id: int | None
    findings: list[Verdict]
    webhooks: WebhooksView
    installations: list[InstallationView]
    history: HistoryProgress
    repos: list[RepoPoll]  # the least known first


def github_view(services: Services) -> GitHubView:
    github, health = services.settings.current.github, services.demand.feeds.health
    return GitHubView(
        url=github.url,
        app_id=github.app_id,
        findings=findings(services),
        webhooks=WebhooksView(
            health.webhooks,
            health.last_delivery_at,
            health.deliveries,
            health.unusable_deliveries,
            health.refused_deliveries,
            health.failed_deliveries,
            health.poll_only_jobs,
        ),
        installations=installations(services),
        history=health.history,
        repos=_polls(services),
    )


def certainty(services: Services) -> Certainty:
    if services.demand.repos.complete:
        return Certainty.COMPLETE
    found = {coverage.certainty for coverage in services.demand.repos.coverage.values()}
    only_capped = Certainty.AT_LEAST in found and Certainty.UNKNOWN not in found
    return Certainty.AT_LEAST if only_capped else Certainty.UNKNOWN


def installations(services: Services) -> list[InstallationView]:
    demand, quotas = services.demand, services.github.quotas
    repos = (demand.repos.directory.repos.get(id) for id in demand.repos.coverage)
    watched = Counter(repo.installation_id for repo in repos if repo)
    return [
        InstallationView(
            id=id,
            account=installation.account,
            suspended=installation.suspended,
            repos=watched[id],
            missing_permissions=_missing_permissions(services, installation),
            quota=quotas.get(id),
            projection=demand.feeds.health.projections.get(id),
            url=_settings_url(services, installation),
        )
        for id, installation in sorted(demand.repos.directory.installations.items())
    ]


def findings(services: Services) -> list[Verdict]:
    """What is wrong between us and GitHub, the worst first."""
    if not services.github.configured:
        return []
    return [*_reading_findings(services), *_access_findings(services)]


def _reading_findings(services: Services) -> Iterator[Verdict]:
    demand = services.demand
    errors = [coverage.problem for coverage in demand.repos.coverage.values() if coverage.problem]
    if errors and len(errors) == len(demand.repos.coverage):
        step = f"Run `stablehand doctor` for the fix. The cause: {as_sentence(errors[0])}"
        yield Verdict("bad", "GitHub cannot be read.", step, "/github")
    elif errors:
        sentence = f"{counted(len(errors), 'repo')} cannot be read, so jobs may be missed."
        yield Verdict("warn", sentence, as_sentence(errors[0]), "/github")
    for problem in demand.feeds.health.problems:
        what, _, more = problem.partition(". ")
        if errors and more == errors[0]:
            continue  # one outage, said once
        level: Level = "warn" if demand.repos.coverage else "bad"
        yield Verdict(level, as_sentence(what), more or "Check the App on GitHub.", "/github")


def _access_findings(services: Services) -> Iterator[Verdict]:
    views = installations(services)
    if not views and services.demand.repos.complete:
        step = "Install it on your organization or account, from its settings on GitHub."
        yield Verdict("warn", "The App is not installed anywhere.", step, "/github")
    for view in views:
        if view.missing_permissions:
            names = " and ".join(f"`{name}`" for name in view.missing_permissions)
            step = f"Add {names} to the App, then accept the change on the installation."
            yield Verdict("warn", f"The App lacks a permission on {view.account}.", step, "/github")


def _missing_permissions(services: Services, installation: Installation) -> list[str]:
    """Of those that reading jobs and the pools that serve its repos need."""
    missing = set() if installation.may("actions", "read") else {"actions: read"}
    repos = services.demand.repos.directory.repos.values()
    for pool in services.settings.current.pools.values():
        needed = RUNNER_PERMISSION[pool.scope]
        if installation.may(needed, "write") or (pool.scope == "org" and not installation.is_org):
            continue
        if any(r.installation_id == installation.id and pool.serves(r.name) for r in repos):
            missing.add(f"{needed}: write")
    return sorted(missing)


def _settings_url(services: Services, installation: Installation) -> str:
    owner = f"/organizations/{quote(installation.account, '')}" if installation.is_org else ""
    return f"{services.settings.current.github.url}{owner}/settings/installations/{installation.id}"


def _polls(services: Services) -> list[RepoPoll]:
    repos = services.demand.repos.directory.repos
    polls = [
        RepoPoll(repos[id].name, coverage.certainty, coverage.read_at or None, coverage.problem)
        for id, coverage in services.demand.repos.coverage.items()
        if id in repos
    ]
    return sorted(polls, key=lambda p: (_LEAST_KNOWN_FIRST.index(p.certainty), p.repo.casefold()))
