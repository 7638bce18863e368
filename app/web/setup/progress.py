"""How far set-up has come. The step follows from the settings and from GitHub; only the user's
answers are kept, in the database, so that set-up can be left and resumed."""

from typing import Self

from pydantic import BaseModel

from app.store.settings import Facts
from app.web.services import Services
from app.web.setup.answers import AppAnswers, HostAnswers

_FACT = "setup"


class Paste(BaseModel):
    """Text that belongs in the config file, and why we could not put it there."""

    text: str
    reason: str


class SetupProgress(BaseModel):
    under_way: bool = False
    done: bool = False
    app: AppAnswers | None = None
    state: str | None = None  # ties GitHub's reply to the request that we made
    host: HostAnswers | None = None
    paste_app: Paste | None = None
    paste_host: Paste | None = None

    @classmethod
    async def load(cls, services: Services) -> Self:
        return cls.model_validate(await Facts(services.database).get(_FACT) or {})

    async def save(self, services: Services) -> None:
        await Facts(services.database).put(_FACT, self.model_dump(mode="json"))


async def advance(services: Services, **changes: object) -> None:
    progress = await SetupProgress.load(services)
    await progress.model_copy(update={**changes, "under_way": True, "done": False}).save(services)


async def is_open(services: Services) -> bool:
    settings = services.settings.current
    if settings.github.app_id is None:
        return True
    progress = await SetupProgress.load(services)
    return not progress.done and (progress.under_way or not settings.hosts)
