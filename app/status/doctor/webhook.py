"""Checks that webhook deliveries reach the daemon, by reading GitHub's log of them."""

from collections.abc import Sequence
from datetime import UTC

from app.github.client import GitHub
from app.github.errors import GitHubError
from app.github.payloads import App, Delivery
from app.model.problem import CheckResult, Passed, error, note, warning
from app.settings import Settings

_CHECK = "webhook"
_IN_A_ROW = 3
_WRONG_PATH = "The webhook's address must end in /webhook, and lead to this daemon."
_FIXES = {
    401: "Put the App's webhook secret in `github.webhook_secret_file`.",
    404: _WRONG_PATH,
    405: _WRONG_PATH,
    413: "Let the proxy in front pass bodies of up to 25 MB.",
}
_UNREACHABLE = "Check that the daemon runs, and that your tunnel or proxy leads to it."


async def examine(settings: Settings, github: GitHub, app: App, since: float = 0) -> CheckResult:
    """Check the webhook. Failures before `since` are no fault, as the daemon may have been down."""
    has_secret = settings.github.webhook_secret_file is not None
    try:
        hook = await github.hook_config()
        deliveries = await github.deliveries() if hook and has_secret else []
    except GitHubError as failure:
        headline = "GitHub's log of deliveries could not be read."
        return note(_CHECK, "unread", headline, "Try again.", detail=str(failure))
    if not hook and not has_secret:
        return Passed(_CHECK, "The App has no webhook, so jobs are found by polling.")
    if not hook:
        fix = "Switch it on in the App's settings on GitHub."
        return warning(_CHECK, "off", "The App's webhook is off, so only polling works.", fix)
    if not has_secret:
        headline = "The daemon has no webhook secret, so every delivery is refused."
        return warning(_CHECK, "no-secret", headline, _FIXES[401])
    if "workflow_job" not in app.events:
        fix = "Subscribe to Workflow job and Workflow run in the App's settings on GitHub."
        return error(_CHECK, "events", "The App is not subscribed to events about jobs.", fix)
    return _judged(deliveries, since)


def _judged(deliveries: Sequence[Delivery], since: float) -> CheckResult:
    # GitHub pings a new App before set-up has been given the secret, so the ping always fails.
    deliveries = [each for each in deliveries if (each.event, each.status_code) != ("ping", 401)]
    if not deliveries:
        return note(_CHECK, "idle", "GitHub has sent nothing lately.", "Run a workflow.")
    latest = deliveries[0]
    failed = sum(delivery.failed for delivery in deliveries)
    record = f"Of the last {len(deliveries)}, {failed or 'none'} failed."
    if not latest.failed:
        return Passed(_CHECK, f"The latest delivery arrived. {record}")
    recent = [each for each in deliveries if each.delivered_at.timestamp() >= since]
    if not recent:
        when = f"{latest.delivered_at.astimezone(UTC):%Y-%m-%d %H:%M} UTC"
        headline = f"GitHub has sent nothing since a delivery failed at {when}: {latest.status}."
        return note(_CHECK, "idle", headline, "Run a workflow to test the webhook.", detail=record)
    headline = f"The latest webhook delivery failed: {latest.status}."
    fix = _FIXES.get(latest.status_code, _UNREACHABLE)
    lasting = all(each.failed for each in recent[:_IN_A_ROW])
    return (error if lasting else note)(_CHECK, "undelivered", headline, fix, detail=record)
