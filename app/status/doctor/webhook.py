"""Whether deliveries reach us, by GitHub's own log of them."""

from collections.abc import Sequence
from datetime import UTC

from app.github.client import GitHub
from app.github.errors import GitHubError
from app.github.payloads import App, Delivery
from app.settings import Settings
from app.status.doctor.finding import Finding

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


async def examine(settings: Settings, github: GitHub, app: App, since: float = 0) -> Finding:
    """A failure before `since` is no fault: no daemon may have been there to take the delivery."""
    has_secret = settings.github.webhook_secret_file is not None
    try:
        hook = await github.hook_config()
        deliveries = await github.deliveries() if hook and has_secret else []
    except GitHubError as error:
        return Finding(_CHECK, "note", f"The delivery log is unread. {error}", "Try again.")
    if not hook and not has_secret:
        return Finding(_CHECK, "ok", "There is none, so jobs are found by polling.")
    if not hook:
        fix = "Switch it on in the App's settings on GitHub."
        return Finding(
            _CHECK, "warning", "The App's webhook is off, so only polling works.", fix, "off"
        )
    if not has_secret:
        detail = "With no secret, every delivery is refused."
        return Finding(_CHECK, "warning", detail, _FIXES[401], "no-secret")
    if "workflow_job" not in app.events:
        fix = "Subscribe to Workflow job and Workflow run in the App's settings on GitHub."
        return Finding(_CHECK, "problem", "The App is not told of jobs.", fix, "events")
    return _judged(deliveries, since)


def _judged(deliveries: Sequence[Delivery], since: float) -> Finding:
    # GitHub pings a new App before set-up has been given the secret, so that one always fails.
    deliveries = [each for each in deliveries if (each.event, each.status_code) != ("ping", 401)]
    if not deliveries:
        return Finding(_CHECK, "note", "GitHub has sent nothing lately.", "Run a workflow.")
    latest = deliveries[0]
    failed = sum(delivery.failed for delivery in deliveries)
    record = f"Of the last {len(deliveries)}, {failed or 'none'} failed."
    if not latest.failed:
        return Finding(_CHECK, "ok", f"The latest delivery arrived. {record}")
    recent = [each for each in deliveries if each.delivered_at.timestamp() >= since]
    if not recent:
        when = f"{latest.delivered_at.astimezone(UTC):%Y-%m-%d %H:%M} UTC"
        detail = f"GitHub has sent nothing since a delivery failed at {when}: {latest.status}."
        return Finding(_CHECK, "note", f"{detail} {record}", "Run a workflow, to try it again.")
    detail = f"The latest webhook delivery failed: {latest.status}. {record}"
    fix = _FIXES.get(latest.status_code, _UNREACHABLE)
    lasting = all(each.failed for each in recent[:_IN_A_ROW])
    return Finding(_CHECK, "problem" if lasting else "note", detail, fix, "undelivered")
