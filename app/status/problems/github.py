"""Finds problems with GitHub: outages, access, webhooks, polling, and jobs that never start."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime

from app.model.health import ErrorCategory, WebhookState
from app.model.problem import Problem, as_sentence, error, faults, severity, warning
from app.model.units import counted, duration_text
from app.status.doctor import remote
from app.status.links import job_url
from app.status.situation import Situation

PAGE = "/github"
GRACE = 5.0  # Calls must fail for this many seconds before they count as a problem.
STALE_AFTER = 600.0  # A repo is stale once its poll is this many seconds late.
WRONG_SIGNATURES = 2
UNSTARTED_JOBS = 3

_OUTAGES = (ErrorCategory.CREDENTIALS, ErrorCategory.DOWN, ErrorCategory.LIMITING)


def outage(report: Problem, now: float) -> Problem | None:
    """If the error affects every call to GitHub, return it with the time of the next try."""
    if report.topic not in _OUTAGES:
        return None
    topic = "refused" if report.topic == ErrorCategory.CREDENTIALS else report.topic
    if report.retry_at and report.retry_at > now:
        retry = f"The next try is at {datetime.fromtimestamp(report.retry_at, UTC):%H:%M:%S} UTC."
    else:
        retry = "Stablehand tries again within a minute."
    return replace(report, topic=topic, next_step=f"{retry} {report.next_step}", path=PAGE)


def outages(situation: Situation) -> Iterator[Problem]:
    for report in _general_errors(situation).values():
        if _has_lasted(report, situation.now) and (found := outage(report, situation.now)):
            yield found


def _has_lasted(report: Problem, now: float) -> bool:
    return now - _began(report) >= GRACE


def _began(report: Problem) -> float:
    return report.since or 0.0


def _general_errors(situation: Situation) -> dict[str, Problem]:
    """Return the oldest error of each kind. One repo whose reads fail does not count as down."""
    coverage = situation.snapshot.coverage.values()
    down = sum(bool(each.error and each.error.topic == ErrorCategory.DOWN) for each in coverage)
    one_repo = down == 1 < len(coverage)
    reports = [
        report
        for caller, report in situation.github_errors.items()
        if caller is None or not (one_repo and report.topic == ErrorCategory.DOWN)
    ]
    return {report.topic: report for report in sorted(reports, key=_began, reverse=True)}


def problems(situation: Situation) -> Iterator[Problem]:
    if situation.has_app:
        yield from _unstarted_jobs(situation)
        yield from _unread(situation)
        yield from _access(situation)
        yield from _stale(situation)


def _unread(situation: Situation) -> Iterator[Problem]:
    said = _general_errors(situation)
    coverage, repos = situation.snapshot.coverage, situation.snapshot.directory.repos

    def is_news(report: Problem) -> bool:
        is_listed = report.topic in said or report.subject == "database"
        return not is_listed and _has_lasted(report, situation.now)

    for report in filter(is_news, situation.feeds.listing_errors.values()):
        level = severity(not coverage)
        step = "Check `github.url`, and the App's installation on GitHub."
        yield replace(
            report, level=level, subject="github", topic="listing", next_step=step, path=PAGE
        )
    unread = {id: c.error for id, c in coverage.items() if c.error and is_news(c.error)}
    if unread:
        id, report = min(unread.items(), key=lambda item: _began(item[1]))
        level = severity(len(unread) == len(coverage))
        headline = f"{counted(len(unread), 'repo')} cannot be read, so jobs may be missed."
        detail = f"{repos[id].name}: {report.detail}" if id in repos else ""
        step = "Stablehand tries again by itself. The GitHub page lists each repo, with its error."
        yield Problem(level, "github", "repos", headline, step, PAGE, detail, report.since)


def _stale(situation: Situation) -> Iterator[Problem]:
    if situation.github_errors or situation.stalled:
        return
    intervals = [each.idle_interval for each in situation.feeds.projections.values()]
    limit = STALE_AFTER + 2 * max(intervals, default=situation.settings.poll.idle_interval)
    coverage = situation.snapshot.coverage.values()
    ages = [situation.now - each.read_at for each in coverage if each.read_at and not each.error]
    if late := [age for age in ages if age > limit]:
        detail = f"{counted(len(late), 'repo')} went unread"
        detail += f" for up to {duration_text(max(late), 1)}, so jobs may be missed."
        step = "Raise `poll.budget_share`, or narrow the pools' `repos`."
        yield warning("github", "stale", "Polling is behind.", step, PAGE, detail)


def _access(situation: Situation) -> Iterator[Problem]:
    snapshot, directory = situation.snapshot, situation.snapshot.directory
    if situation.complete and not directory.installations:
        step = "Install it on your organization or account, from its settings on GitHub."
        yield error("installation", "none", "The App is installed nowhere.", step, PAGE)
    results = [
        *remote.installations(situation.settings, directory),
        *remote.budgets(directory, situation.quotas, situation.feeds.projections),
        *remote.clock(snapshot.clock_skew),
    ]
    yield from (replace(each, path=PAGE) for each in faults(results))


def webhook(situation: Situation) -> Iterator[Problem]:
    feeds = situation.feeds
    logged = [each for each in faults(situation.doctor_results or ()) if each.subject == "webhook"]
    if (refused := feeds.wrong_signatures_in_a_row) >= WRONG_SIGNATURES:
        detail = f"The last {refused:,} deliveries had a wrong signature."
        step = (
            f"Put the App's webhook secret in {situation.settings.github.webhook_secret_file}, "
            "or set that file's secret on GitHub. Polling finds the jobs meanwhile."
        )
        yield error("webhook", "signature", "Webhook deliveries are refused.", step, PAGE, detail)
    elif situation.database_error:
        return  # The daemon refuses deliveries that it cannot store. The webhook is not at fault.
    elif logged:
        yield replace(logged[0], path=PAGE)
    elif feeds.webhooks is WebhookState.QUIET:
        headline = "Webhooks have gone quiet, while polling keeps finding jobs."
        step = "Check the App's webhook URL, and that GitHub can reach this machine."
        yield warning("webhook", "undelivered", headline, step, PAGE)


def _unstarted_jobs(situation: Situation) -> Iterator[Problem]:
    directory = situation.snapshot.directory
    for id, row in situation.feeds.unstarted.items():
        if row.count < UNSTARTED_JOBS or id not in directory.installations:
            continue
        account = directory.installations[id].account
        headline = f"GitHub fails the jobs of {account} without starting them."
        detail = f"{row.count:,} jobs in a row had no runner and no steps."
        if row.annotation:
            detail += f" GitHub says: {as_sentence(row.annotation)}"
        link = job_url(situation.settings, directory, row.latest)
        step = f"Check the account's billing on GitHub. The latest job has the reason: {link}"
        yield error("github", f"unstarted:{account}", headline, step, PAGE, detail, row.since)
