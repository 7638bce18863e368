"""Carries out the operator's actions, in the same way for a form and for the API."""

import re
from collections.abc import Awaitable, Callable
from functools import partial

from pydantic import BaseModel, ConfigDict, JsonValue

from app.model.decision import Verb
from app.model.reason import Reason
from app.model.runner import Runner
from app.settings.describe import as_text
from app.status.wording import describe
from app.web.services import Services


class NewRunner(BaseModel):
    model_config = ConfigDict(extra="forbid")

    pool: str
    target: str
    host: str | None = None
    force: bool = False


async def add_runner(services: Services, new: NewRunner) -> tuple[Runner, str]:
    target = target_in(new.target, services.settings.current.github.url)
    runner = await services.controls.add_runner(new.pool, target, new.host, new.force)
    return runner, f"Runner {runner.name} is starting on {runner.host}."


def target_in(text: str, github_url: str) -> str:
    """Return `owner/name` or an organization, given that name or a GitHub address of it."""
    site = re.escape(github_url.partition("://")[2])
    address = re.match(rf"(?i)(?:\w+://)?(?:git@|www\.)?{site}[/:]([^?#]*)", text.strip())
    if address is None:
        return text
    parts = address[1].strip("/").split("/")
    parts = parts[1:2] if parts[0] in ("orgs", "organizations") else parts[:2]
    return "/".join(parts).removesuffix(".git")


async def change_runner(services: Services, key: str, verb: str) -> str:
    controls = services.controls
    verbs: dict[str, Callable[[str], Awaitable[Reason]]] = {
        "drain": controls.drain_runner,
        "resume": controls.resume_runner,
        "remove": controls.remove_runner,
        "kill": partial(controls.remove_runner, force=True),
    }
    return describe(await verbs[verb](key))


async def change_host(services: Services, name: str, verb: str) -> str:
    change, controls = Verb.DRAIN if verb == Verb.DRAIN else Verb.RESUME, services.controls
    reason = await (controls.drain_host if change is Verb.DRAIN else controls.resume_host)(name)
    services.journal.host_changed(name, change, reason)
    return describe(reason)


async def store_setting(services: Services, key: str, value: JsonValue) -> str:
    await services.settings.store(key, value)
    return f"{key} is now {as_text(services.settings.row(key).value) or 'empty'}."


async def reset_setting(services: Services, key: str) -> str:
    await services.settings.reset(key)
    for row in services.settings.rows():
        if row.key == key:
            return f"{key} is back to {as_text(row.value) or 'empty'}, from the {row.source}."
    return f"The stored value of {key} is gone."  # The key's host or pool is no longer configured.
