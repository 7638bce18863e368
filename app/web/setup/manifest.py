"""Builds the manifest of the new App from app-manifest.json and the user's answers."""

import json
import secrets
from pathlib import Path
from typing import Any

from yarl import URL

from app.model.directory import RUNNER_PERMISSION
from app.web.setup.answers import AppAnswers

MAX_NAME_LENGTH = 34  # GitHub allows no longer name for an App.
_FULL_MANIFEST = (Path(__file__).parents[3] / "app-manifest.json").read_text("utf-8")

PURPOSES = {
    "actions": "See which jobs wait.",
    "administration": "Register runners with a repo. GitHub has no narrower permission for it.",
    "contents": "Read the cron lines of workflow files.",
    "metadata": "List repos. Every App has it.",
    "organization_self_hosted_runners": "Register runners with the organization.",
}


def manifest_for(answers: AppAnswers, origin: str) -> dict[str, Any]:
    """`origin` is where the user's browser reaches this daemon."""
    manifest: dict[str, Any] = json.loads(_FULL_MANIFEST)
    # An App's name must be unique across GitHub, so it gets a suffix.
    manifest["name"] = f"{manifest['name']} {answers.account or secrets.token_hex(3)}"[
        :MAX_NAME_LENGTH
    ]
    for key in ("url", "redirect_url", "setup_url"):
        manifest[key] = origin + URL(manifest[key]).path
    unneeded = [name for scope, name in RUNNER_PERMISSION.items() if scope != answers.scope]
    for name in unneeded if answers.read_workflows else [*unneeded, "contents"]:
        del manifest["default_permissions"][name]
    if answers.webhook_url:
        manifest["hook_attributes"]["url"] = answers.webhook_url
    else:
        # GitHub refuses events without a hook, and an inactive hook without an address.
        del manifest["hook_attributes"], manifest["default_events"]
    return manifest


def creation_url(answers: AppAnswers, state: str) -> str:
    owner = "" if answers.kind == "personal" else f"/organizations/{answers.account}"
    return f"{answers.github_url}{owner}/settings/apps/new?state={state}"
