"""Gives the form of a receiver's URL for each common service. Capitals mark what to fill in."""

from typing import NamedTuple


class AlertService(NamedTuple):
    name: str
    url: str
    hint: str
    prefixes: tuple[str, ...]  # A URL that starts with one of these belongs to the service.


ALERT_SERVICES = (
    AlertService(
        "Slack",
        "https://hooks.slack.com/services/TEAM/BOT/SECRET",
        "Add an incoming webhook to a channel, and use its URL as it is.",
        ("slack://", "https://hooks.slack.com/"),
    ),
    AlertService(
        "Discord",
        "https://discord.com/api/webhooks/WEBHOOK_ID/SECRET",
        "Add a webhook under the channel's Integrations, and use its URL as it is.",
        ("discord://", "https://discord.com/"),
    ),
    AlertService(
        "Microsoft Teams",
        "https://REGION.api.powerplatform.com/powerautomate/automations/direct/workflows/"
        "WORKFLOW_ID/triggers/manual/paths/invoke?sig=SECRET",
        "Add a workflow that posts webhook requests to a channel, and use its URL as it is.",
        ("workflow://", "workflows://"),
    ),
    AlertService(
        "Telegram",
        "tgram://BOT_TOKEN/CHAT_ID",
        "@BotFather makes a bot and gives its token. Write to the bot once, or add it to the chat.",
        ("tgram://",),
    ),
    AlertService(
        "ntfy",
        "ntfys://ntfy.sh/TOPIC",
        "Anyone who knows the topic can read it, so make up a long one. Your own server works too.",
        ("ntfy://", "ntfys://"),
    ),
    AlertService(
        "Pushover",
        "pover://USER_KEY@APP_TOKEN",
        "Create an application to get its token.",
        ("pover://",),
    ),
    AlertService(
        "E-mail",
        "mailtos://USER:PASSWORD@SMTP_HOST:587?from=SENDER&to=RECIPIENT",
        "This uses STARTTLS. In the user and the password, write `@` as `%40` and `/` as `%2F`.",
        ("mailto://", "mailtos://"),
    ),
    AlertService(
        "Your own hook",
        "https://HOST/PATH",
        "The hook gets a POST of JSON with `title`, `message` and `type`.",
        ("json://", "jsons://"),
    ),
)


def service_of(url: str) -> str | None:
    return next((each.name for each in ALERT_SERVICES if url.startswith(each.prefixes)), None)
