"""Replays recorded deliveries or bare payloads, signed afresh and in order."""

import json
import uuid
from collections.abc import AsyncIterator, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import aiohttp
from pydantic import BaseModel, ValidationError

from webhooks.body import signature

# The first of these keys that a payload has tells its event.
_EVENT_BY_KEY = {
    "workflow_job": "workflow_job",
    "workflow_run": "workflow_run",
    "repository_selection": "installation_repositories",
    "zen": "ping",
    "repository": "repository",
    "installation": "installation",
}
_REPOSITORY_KEYS = {"action", "changes", "enterprise", "installation", "organization", "sender"}


class ReplayError(Exception):
    """The text is one line that names the file or the address at fault."""


class RecordedDelivery(NamedTuple):
    path: Path
    headers: dict[str, str]
    body: bytes


class _Recorded(BaseModel):
    headers: dict[str, str]
    body: str


def load(paths: Iterable[Path], event: str | None = None) -> list[RecordedDelivery]:
    """Read everything first, so that a bad file stops a replay before it begins."""
    deliveries = []
    for path in paths:
        files = sorted(path.rglob("[!.]*.json")) if path.is_dir() else [path]
        if not files:
            raise ReplayError(f"{path} holds no .json files.")
        deliveries += [_delivery(file, event) for file in files]
    return deliveries


async def send(
    url: str, secret: bytes, deliveries: Iterable[RecordedDelivery]
) -> AsyncIterator[tuple[RecordedDelivery, int, str]]:
    """Yield each delivery with the status and text of its reply."""
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(30)) as session:
        for delivery in deliveries:
            headers = {**delivery.headers, "x-hub-signature-256": signature(secret, delivery.body)}
            try:
                async with session.post(url, data=delivery.body, headers=headers) as response:
                    text = await response.text()
            except (aiohttp.ClientError, TimeoutError, ValueError) as error:
                reason = str(error) or "no answer"
                raise ReplayError(f"{delivery.path} was not sent to {url}: {reason}") from None
            yield delivery, response.status, text


def _delivery(path: Path, event: str | None) -> RecordedDelivery:
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise ReplayError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise ReplayError(f"{path} is not JSON: {error}.") from None
    headers = {"content-type": "application/json", "x-github-delivery": str(uuid.uuid4())}
    try:
        recorded = _Recorded.model_validate(content)
    except ValidationError:
        headers["x-github-event"] = event or _event_of(path, content)
        return RecordedDelivery(path, headers, json.dumps(content).encode())
    headers |= {name.lower(): value for name, value in recorded.headers.items()}
    headers.pop("content-length", None)
    return RecordedDelivery(path, headers, recorded.body.encode())


def _event_of(path: Path, payload: Any) -> str:
    keys = set(payload) if isinstance(payload, dict) else set()
    event = next((event for key, event in _EVENT_BY_KEY.items() if key in keys), None)
    # Most events name a repository, but only the `repository` event has no other subject.
    if event is None or (event == "repository" and keys - _REPOSITORY_KEYS != {"repository"}):
        raise ReplayError(f"{path} does not show which event it is; name it with --event.")
    return event
