"""Delivers one message through Apprise, in a process of its own.

That keeps Apprise's hundred plugins out of the daemon's memory, lets a receiver that hangs be cut
off, and gives its HTTP library the proxy and CA of `[network]`. The URL is a secret: it goes by
standard input, and no error holds more of it than its scheme.
"""

import asyncio
import re
from functools import partial

from app.child import ChildFailed, Progress, run_in_child
from app.network import Network, applied_to_this_process
from app.retry import RetryableError
from app.status.alerts.messages import Message

TIMEOUT = 60.0
REFUSED = "The receiver could not be reached, or refused the message."
NOT_UNDERSTOOD = (
    "Apprise does not understand the receiver's URL. Write it like ntfys://HOST/TOPIC, "
    "slack://A/B/C or https://HOST/PATH."
)


class NotDelivered(RetryableError):
    pass


async def send(url: str, message: Message | None, network: Network) -> None:
    """Send the message. If it is None, only check the URL's form, without contacting anyone."""
    try:
        async with asyncio.timeout(TIMEOUT):
            failure = await run_in_child(partial(_notify_through, network, url, message))
    except TimeoutError:
        failure = f"The receiver did not answer within {TIMEOUT:.0f} s."
    except ChildFailed as error:
        failure = f"The sender failed: {error}."
    if failure:
        raise NotDelivered(failure)


def _notify_through(network: Network, url: str, message: Message | None, _: Progress) -> str | None:
    try:
        with applied_to_this_process(network):
            return notify(url, message)
    except Exception as error:  # The error's text may quote the URL.
        return f"The sender failed with {type(error).__name__}."


def _as_json_hook(url: str) -> str:
    """Spell a plain web address as Apprise does, where a `-` marks a parameter to pass on."""
    plain = re.fullmatch(r"(?i)http(s?)(://[^?#]*)\??([^#]*).*", url)
    if plain is None:
        return url
    query = "&".join(f"-{parameter}" for parameter in plain[3].split("&") if parameter)
    return f"json{plain[1].lower()}{plain[2]}?{query}"


def notify(url: str, message: Message | None) -> str | None:
    """Send the message from this process. Return why that failed, or None if it did not."""
    import apprise

    asset = apprise.AppriseAsset(app_id="Stablehand", app_desc="Stablehand")
    receiver = apprise.Apprise.instantiate(url, asset=asset)
    if receiver is None:  # Apprise knows the web addresses of some services, such as Slack's.
        receiver = apprise.Apprise.instantiate(_as_json_hook(url), asset=asset)
    if receiver is None:
        return NOT_UNDERSTOOD
    if message is None:
        return None
    if receiver.overflow_mode == apprise.OverflowMode.UPSTREAM:
        # A message that a service refuses as too long would hold up all those behind it.
        receiver.overflow_mode = apprise.OverflowMode.SPLIT
    text = apprise.NotifyFormat.TEXT
    sent = apprise.Apprise(receiver).notify(
        message.body, message.title, message.kind, body_format=text
    )
    return None if sent else REFUSED
