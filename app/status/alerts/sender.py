"""Delivers one message through Apprise, in a process of its own.

That keeps Apprise's hundred plugins out of the daemon's memory, lets a receiver that hangs be cut
off, and gives its HTTP library the proxy and CA of `[network]`. The URL is a secret: it goes by
standard input, and no error holds more of it than its scheme.
"""

import asyncio
import json
import re
import sys
from contextlib import suppress
from dataclasses import asdict

from app.network import Network, applied_to_this_process
from app.retry import RetryableError
from app.status.alerts.messages import Message

TIMEOUT = 60.0
REFUSED, NOT_UNDERSTOOD = 3, 4
_REASONS = {
    REFUSED: "It could not be reached, or refused the message.",
    NOT_UNDERSTOOD: (
        "Apprise does not understand its URL. Write it like ntfys://HOST/TOPIC, "
        "slack://A/B/C or https://HOST/PATH."
    ),
}


class NotDelivered(RetryableError):
    pass


async def send(url: str, message: Message | None, network: Network) -> None:
    """Without a message, only check that the URL can be used. Nothing is contacted then."""
    order = {"url": url, "message": message and asdict(message), "network": asdict(network)}
    try:
        child = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", __name__),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.DEVNULL,
            stderr=asyncio.subprocess.DEVNULL,
        )
    except OSError as error:
        raise NotDelivered(f"The sender could not be started: {error.strerror}.") from None
    try:
        async with asyncio.timeout(TIMEOUT):
            await child.communicate(json.dumps(order).encode())
    except TimeoutError:
        raise NotDelivered(f"It did not answer within {TIMEOUT:.0f} s.") from None
    finally:
        with suppress(ProcessLookupError):
            child.kill()
        await child.wait()
    if code := child.returncode:
        raise NotDelivered(_REASONS.get(code, f"The sender exited with code {code}."))


def main() -> int:
    order = json.load(sys.stdin)
    message, given = order["message"] and Message(**order["message"]), order["network"]
    no_proxy = None if given["no_proxy"] is None else tuple(given["no_proxy"])
    with applied_to_this_process(Network(**given | {"no_proxy": no_proxy})):
        return notify(order["url"], message)


def _as_json_hook(url: str) -> str:
    """Spell a plain web address as Apprise does, where a `-` marks a parameter to pass on."""
    plain = re.fullmatch(r"(?i)http(s?)(://[^?#]*)\??([^#]*).*", url)
    if plain is None:
        return url
    query = "&".join(f"-{parameter}" for parameter in plain[3].split("&") if parameter)
    return f"json{plain[1].lower()}{plain[2]}?{query}"


def notify(url: str, message: Message | None) -> int:
    import apprise

    asset = apprise.AppriseAsset(app_id="Stablehand", app_desc="Stablehand")
    receiver = apprise.Apprise.instantiate(url, asset=asset)
    if receiver is None:  # Apprise knows the web addresses of some services, such as Slack's.
        receiver = apprise.Apprise.instantiate(_as_json_hook(url), asset=asset)
    if receiver is None:
        return NOT_UNDERSTOOD
    if message is None:
        return 0
    if receiver.overflow_mode == apprise.OverflowMode.UPSTREAM:
        # A message that a service refuses as too long would hold up all those behind it.
        receiver.overflow_mode = apprise.OverflowMode.SPLIT
    text = apprise.NotifyFormat.TEXT
    sent = apprise.Apprise(receiver).notify(
        message.body, message.title, message.kind, body_format=text
    )
    return 0 if sent else REFUSED


if __name__ == "__main__":
    sys.exit(main())
