"""Refuses the App manifests that GitHub is known to refuse."""

import json
from collections.abc import Iterator
from urllib.parse import urlsplit

from app.simulator.auth import LEVELS
from app.simulator.model import Json
from app.simulator.webhooks import is_loopback

LONGEST_NAME = 34
KEYS = {
    **dict.fromkeys(["url", "name", "description", "redirect_url", "setup_url"], str),
    **dict.fromkeys(["public", "setup_on_update", "request_oauth_on_install"], bool),
    **dict.fromkeys(["callback_urls", "default_events"], list),
    **dict.fromkeys(["default_permissions", "hook_attributes"], dict),
}
EVENT_PERMISSIONS = {"workflow_job": "actions", "workflow_run": "actions"}


def parse(text: str, *, allow_loopback: bool) -> Json:
    manifest = json.loads(text)
    if not isinstance(manifest, dict):
        raise ValueError("The manifest is not a JSON object")
    for key, value in manifest.items():
        if type(value) is not KEYS.get(key):
            raise ValueError(f'"{key}" is not a permitted key, or has the wrong type')
    if problems := [*_app_problems(manifest), *_hook_problems(manifest, allow_loopback)]:
        raise ValueError(". ".join(problems))
    return manifest


def _is_url(value: object) -> bool:
    return isinstance(value, str) and urlsplit(value).scheme in {"http", "https"}


def _app_problems(manifest: Json) -> Iterator[str]:
    if "url" not in manifest:
        yield '"url" wasn\'t supplied'
    for key in ("url", "redirect_url", "setup_url"):
        if key in manifest and not _is_url(manifest[key]):
            yield f'"{key}" must be a valid URL'
    if len(manifest.get("name", "")) > LONGEST_NAME:
        yield f"Name cannot be longer than {LONGEST_NAME} characters"
    if len(manifest.get("callback_urls", ())) > 10:
        yield "There can be at most 10 callback URLs"
    if not all(str(level) in LEVELS for level in manifest.get("default_permissions", {}).values()):
        yield "Default permissions must be read, write or admin"


def _hook_problems(manifest: Json, allow_loopback: bool) -> Iterator[str]:
    hook, events = manifest.get("hook_attributes"), manifest.get("default_events", [])
    if hook is None:
        if events:
            yield "Hook url cannot be blank"
    elif not _is_url(hook.get("url")):
        yield '"url" wasn\'t supplied'
    elif is_loopback(hook["url"]) and not allow_loopback:
        yield "Hook url is not supported because it isn't reachable over the public Internet"
    for event in map(str, events):
        if event in {"installation", "installation_repositories"}:
            yield f"Default events unsupported: {event}"
        needed = EVENT_PERMISSIONS.get(event)
        if needed and needed not in manifest.get("default_permissions", {}):
            yield f"Default events are not supported by permissions: {event}"
