"""Describes the installations, their permissions and quotas, and the webhook and the poller."""

from collections import Counter
from dataclasses import dataclass

from app.github.budget import Quota
from app.model.directory import Certainty
from app.model.health import HistoryProgress, Projection, WebhookState
from app.status.doctor.remote import missing_permissions
from app.status.links import installation_url
from app.status.verdict import Verdict, of_problem
from app.web.services import Services
from app.web.views.problems import ProblemView, problem_views

_LEAST_KNOWN_FIRST = (Certainty.UNKNOWN, Certainty.AT_LEAST, Certainty.COMPLETE)


@dataclass(frozen=True)
class InstallationView:
    id: int
    account: str
    suspended: bool
    repos: int  # This counts only the repos that are watched.
    missing_permissions: list[str]
    quota: Quota | None
    projection: Projection | None
    url: str


@dataclass(frozen=True)
class WebhooksView:
    """The counts run from the daemon's start."""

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
    problems: list[ProblemView]  # These are only the problems that concern GitHub.
    findings: list[Verdict]  # These are the same problems, in the form of verdicts.
    webhooks: WebhooksView
    # This is true once GitHub has listed the installations and their repos in this run of the
    # daemon.
    listed: bool
    installations: list[InstallationView]
    history: HistoryProgress
    repos: list[RepoPoll]  # The repos whose queues are least known come first.


def github_view(services: Services) -> GitHubView:
    github, health = services.settings.current.github, services.demand.feeds.health
    problems = [each for each in services.monitor.assess().problems if each.path == "/github"]
    return GitHubView(
        url=github.url,
        app_id=github.app_id,
        findings=[of_problem(problem) for problem in problems],
        problems=problem_views(problems),
        webhooks=WebhooksView(
            health.webhooks,
            health.last_delivery_at,
            health.deliveries,
            health.unusable_deliveries,
            health.refused_deliveries,
            health.failed_deliveries,
            health.poll_only_jobs,
        ),
        listed=services.demand.repos.directory_read,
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
    demand, quotas, settings = services.demand, services.github.quotas, services.settings.current
    repos = (demand.repos.directory.repos.get(id) for id in demand.repos.coverage)
    watched = Counter(repo.installation_id for repo in repos if repo)
    return [
        InstallationView(
            id=id,
            account=installation.account,
            suspended=installation.suspended,
            repos=watched[id],
            missing_permissions=missing_permissions(settings, demand.repos.directory, installation),
            quota=quotas.get(id),
            projection=demand.feeds.health.projections.get(id),
            url=installation_url(settings, installation),
        )
        for id, installation in sorted(demand.repos.directory.installations.items())
    ]


def _polls(services: Services) -> list[RepoPoll]:
    repos = services.demand.repos.directory.repos
    polls = [
        RepoPoll(repos[id].name, coverage.certainty, coverage.read_at or None, coverage.problem)
        for id, coverage in services.demand.repos.coverage.items()
        if id in repos
    ]
    return sorted(polls, key=lambda p: (_LEAST_KNOWN_FIRST.index(p.certainty), p.repo.casefold()))
