"""`[alerts]` says who is told about problems, and when."""

from typing import Annotated

from pydantic import BeforeValidator

from app.settings.fields import Duration, Live, Section, WatchedPath, matching

RECEIVER_URL = r"\s*[A-Za-z][\w+.-]*://.*\s*"
WEB_URL = r"https?://\S+"
_Receiver = Annotated[
    str, matching(RECEIVER_URL, "write an Apprise URL, like ntfy://example.com/ci")
]


def _listed(value: object) -> object:
    """Accept one URL in place of a list. The text is not split, since a URL can hold commas."""
    return [value] if isinstance(value, str) else value


class AlertSettings(Section):
    urls: Annotated[tuple[_Receiver, ...], BeforeValidator(_listed)] = ()
    """The Apprise URLs to which alerts are sent."""
    urls_file: WatchedPath | None = None
    """A file with more Apprise URLs, one on each line. Use it for URLs that are secret."""
    after: Live[Duration] = 120
    """How long a problem must last before an alert is sent."""
    wait_over: Live[Duration] = 1800
    """A job that waits this long is a problem."""
    heartbeat_url: (
        Annotated[str, matching(WEB_URL, "write a web address, like https://example.com")] | None
    ) = None
    """A URL that is fetched every minute while the daemon is healthy."""
    heartbeat_url_file: WatchedPath | None = None
    """A file that holds the heartbeat's URL, if that is secret. `heartbeat_url` overrides it."""
