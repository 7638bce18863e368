"""Keeps the user's answers in the database, so that set-up can be left and resumed.

The current step is not stored, because it follows from the settings and from GitHub.
"""

from typing import Any, Self

from aiohttp import web
from pydantic import BaseModel

from app.store.settings import Facts
from app.web.render import page
from app.web.services import SERVICES, Services
from app.web.setup import files
from app.web.setup.answers import AppAnswers, HostAnswers

_FACT = "setup"


class Paste(BaseModel):
    """This holds text for the config file, and the reason why set-up could not write it there."""

    text: str
    reason: str


class AppLink(BaseModel):
    name: str
    url: str | None = None


class SetupProgress(BaseModel):
    under_way: bool = False
    done: bool = False
    github_url: str | None = None
    app: AppAnswers | None = None
    state: str | None = None  # This ties GitHub's reply to the request that set-up made.
    host: HostAnswers | None = None
    paste_app: Paste | None = None
    paste_host: Paste | None = None
    written: dict[str, list[str]] = {}  # Set-up wrote these keys to each table of the config file.
    former_app: AppLink | None = None
    unproved_secret: str | None = None  # This says why the webhook secret could not be verified.

    @property
    def wrote_host(self) -> bool:
        return any(table.startswith("hosts.") for table in self.written)

    @classmethod
    async def load(cls, services: Services) -> Self:
        return cls.model_validate(await Facts(services.database).get(_FACT) or {})

    async def save(self, services: Services) -> None:
        await Facts(services.database).put(_FACT, self.model_dump(mode="json"))


async def advance(services: Services, **changes: object) -> None:
    progress = await SetupProgress.load(services)
    await progress.model_copy(update={**changes, "under_way": True, "done": False}).save(services)


async def step_page(request: web.Request, template: str, **context: Any) -> web.Response:
    """Render a step's page, with the values that the frame around every step needs."""
    services = request.app[SERVICES]
    progress, path = await SetupProgress.load(services), services.settings.path
    proved = services.demand.feeds.health.deliveries > 0
    frame: dict[str, Any] = {
        "problem": None,
        "config_path": path,
        "unwritable": files.why_unwritable(path),
        "has_app": services.settings.current.github.app_id is not None,
        "former_app": progress.former_app,
        "unproved_secret": None if proved else progress.unproved_secret,
        "path": request.path,
    }
    return page(request, template, **frame | context)


async def is_open(services: Services) -> bool:
    settings = services.settings.current
    if settings.github.app_id is None:
        return True
    progress = await SetupProgress.load(services)
    return not progress.done and (progress.under_way or not settings.hosts)
