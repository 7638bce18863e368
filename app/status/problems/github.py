"""Problems between us and GitHub: outages, access, the two feeds, and jobs that never start."""

from collections.abc import Iterator
from datetime import UTC, datetime

from app.model.health import ErrorKind, ErrorReport, WebhookState
from app.model.units import counted, duration_text
from app.status.doctor import remote
from app.status.links import job_url
from app.status.problem import Problem, as_sentence, error, problem, severity, warning
from app.status.situation import Situation

PAGE = "/github"
GRACE = 5.0  # one failed call is no problem
STALE_AFTER = 600.0  # beyond the time between two polls
WRONG_SIGNATURES = 2
UNSTARTED_JOBS = 3

_OUTAGES = {
    ErrorKind.CREDENTIALS: (
        "credentials",
        "GitHub does not accept the App's key.",
        "The App's settings page on GitHub shows its id, and makes a new key.",
    ),
    ErrorKind.DOWN: (
        "github",
        "GitHub is down, or cannot be reached.",
        "If GitHub's status page shows nothing, check this machine's network and proxy.",
    ),
    ErrorKind.LIMITING: (
        "github",
        "GitHub is limiting our requests.",
        "If this recurs, lower `poll.budget_share`, and let no other program use this App.",
    ),
}
_OURS = (
    ErrorKind.DATABASE,
    ErrorKind.DATABASE_FULL,
    ErrorKind.DATABASE_DAMAGED,
    ErrorKind.DATABASE_LOST,
)


def outage(report: ErrorReport, now: float) -> Problem | None:
    if report.kind not in _OUTAGES:
        return None
    subject, headline, step = _OUTAGES[report.kind]
    topic = "refused" if report.kind is ErrorKind.CREDENTIALS else report.kind
    if report.retry_at and report.retry_at > now:
        retry = f"The next try is at {datetime.fromtimestamp(report.retry_at, UTC):%H:%M:%S} UTC."
    else:
        retry = "Stablehand tries again within a minute."
    summary = f"{headline} {report.sentence}"
    return error(subject, topic, summary, f"{retry} {step}", PAGE, since=report.since)


def outages(situation: Situation) -> Iterator[Problem]:
    for report in _general_errors(situation).values():
        if situation.now - report.since >= GRACE and (found := outage(report, situation.now)):
            yield found


def _general_errors(situation: Situation) -> dict[ErrorKind, ErrorReport]:
    """The oldest of each kind. A single repo whose reads fail is no outage."""
    coverage = situation.snapshot.coverage.values()
    down = sum(bool(each.error and each.error.kind is ErrorKind.DOWN) for each in coverage)
    one_repo = down == 1 < len(coverage)
    reports = [
        report
        for caller, report in situation.github_errors.items()
        if caller is None or not (one_repo and report.kind is ErrorKind.DOWN)
    ]
    return {report.kind: report for report in sorted(reports, key=lambda each: -each.since)}


def problems(situation: Situation) -> Iterator[Problem]:
    if situation.has_app:
        yield from _unstarted_jobs(situation)
        yield from _unread(situation)
        yield from _access(situation)
        yield from _stale(situation)


def _unread(situation: Situation) -> Iterator[Problem]:
    said = {*_general_errors(situation), *_OURS}
    coverage, repos = situation.snapshot.coverage, situation.snapshot.directory.repos

    def is_news(report: ErrorReport) -> bool:
        return report.kind not in said and situation.now - report.since >= GRACE

    for report in filter(is_news, situation.feeds.listing_errors.values()):
        level = severity(not coverage)
        step = "Check `github.url`, and the App's installation on GitHub."
        yield problem(level, "github", "listing", report.sentence, step, PAGE, since=report.since)
    unread = {id: c.error for id, c in coverage.items() if c.error and is_news(c.error)}
    if unread:
        id, report = min(unread.items(), key=lambda item: item[1].since)
        level = severity(len(unread) == len(coverage))
        summary = f"{counted(len(unread), 'repo')} cannot be read, so jobs may be missed."
        summary += f" {repos[id].name}: {report.sentence}" if id in repos else ""
        step = "It is retried by itself. The GitHub page lists each repo, with its error."
        yield problem(level, "github", "repos", summary, step, PAGE, since=report.since)


def _stale(situation: Situation) -> Iterator[Problem]:
    if situation.github_errors or situation.stalled:
        return
    intervals = [each.idle_interval for each in situation.feeds.projections.values()]
    limit = STALE_AFTER + 2 * max(intervals, default=situation.settings.poll.idle_interval)
    coverage = situation.snapshot.coverage.values()
    ages = [situation.now - each.read_at for each in coverage if each.read_at and not each.error]
    if late := [age for age in ages if age > limit]:
        summary = f"Polling is behind. {counted(len(late), 'repo')} went unread"
        summary += f" for up to {duration_text(max(late), 1)}, so jobs may be missed."
        step = "Raise `poll.budget_share`, or narrow the pools' `repos`."
        yield warning("github", "stale", summary, step, PAGE)


def _access(situation: Situation) -> Iterator[Problem]:
    snapshot, directory = situation.snapshot, situation.snapshot.directory
    if situation.complete and not directory.installations:
        step = "Install it on your organization or account, from its settings on GitHub."
        yield error("installation", "none", "The App is installed nowhere.", step, PAGE)
    findings = [
        *remote.installations(situation.settings, directory),
        *remote.budgets(directory, situation.quotas, situation.feeds.projections),
        *remote.clock(snapshot.clock_skew),
    ]
    yield from (each.as_problem(PAGE) for each in findings if each.is_fault)


def webhook(situation: Situation) -> Iterator[Problem]:
    feeds = situation.feeds
    logged = [each for each in situation.findings or () if each.check == "webhook"]
    if (refused := feeds.wrong_signatures_in_a_row) >= WRONG_SIGNATURES:
        summary = f"Webhook deliveries are refused. The last {refused:,} had a wrong signature."
        step = (
            f"Put the App's webhook secret in {situation.settings.github.webhook_secret_file}, "
            "or set that file's secret on GitHub. Polling finds the jobs meanwhile."
        )
        yield error("webhook", "signature", summary, step, PAGE)
    elif situation.database_error:
        return  # it is we who turn them away
    elif faults := [each for each in logged if each.is_fault]:
        yield faults[0].as_problem(PAGE)
    elif feeds.webhooks is WebhookState.QUIET:
        summary = "Webhooks have gone quiet, while polling keeps finding jobs."
        step = "Check the App's webhook URL, and the way from GitHub to this machine."
        yield warning("webhook", "undelivered", summary, step, PAGE)


def _unstarted_jobs(situation: Situation) -> Iterator[Problem]:
    directory = situation.snapshot.directory
    for id, row in situation.feeds.unstarted.items():
        if row.count < UNSTARTED_JOBS or id not in directory.installations:
            continue
        account = directory.installations[id].account
        summary = (
            f"GitHub fails the jobs of {account} without starting them. "
            f"{row.count:,} in a row had no runner and no steps."
        )
        if row.annotation:
            summary += f" GitHub says: {as_sentence(row.annotation)}"
        link = job_url(situation.settings, directory, row.latest)
        step = f"Check the account's billing on GitHub. The latest job has the reason: {link}"
        yield error("github", f"unstarted:{account}", summary, step, PAGE, since=row.since)
