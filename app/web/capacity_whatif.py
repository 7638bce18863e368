"""Starts a replay from the page's form or from the API. Only editable settings may change."""

import asyncio
import json
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from aiohttp import web
from pydantic import BaseModel, ConfigDict, Field

from app.capacity.whatif.proposal import parse_changes, parse_startup
from app.capacity.whatif.service import Stored, Trace, WhatIf
from app.capacity.whatif.trace import MAX_DAYS
from app.capacity.work import DAY
from app.settings import SettingsError
from app.status.wording import explain
from app.web.inputs import form_of, json_of, parsed
from app.web.services import SERVICES, Services

MAX_UPLOAD = 20_000_000
MAX_TYPED = 10_000  # characters
MAX_CHANGES = 20


class Question(BaseModel):
    model_config = ConfigDict(extra="forbid")

    set: dict[str, Any] = Field(default_factory=dict)
    startup: str = Field("10s", max_length=100)
    days: int = Field(30, ge=1, le=MAX_DAYS)


async def start_from_json(request: web.Request) -> None:
    services, question = request.app[SERVICES], await json_of(request, Question)
    services.advisor.replays.start(_whatif(services, question), question.model_dump())


async def start_from_form(request: web.Request) -> None:
    services, form = request.app[SERVICES], await form_of(request)
    if sum(map(len, form.values())) > MAX_TYPED:
        raise web.HTTPBadRequest(text=f"The form's fields take {MAX_TYPED:,} characters at most.")
    question = parsed({name: form.get(name, "") for name in ("startup", "days")}, Question)
    with _as_bad_request():
        question.set = parse_changes(form.get("set", "").splitlines())
    whatif = _whatif(services, question)
    if isinstance(upload := (await request.post()).get("trace"), web.FileField):
        whatif = replace(whatif, source=await asyncio.to_thread(_keep, upload))
    services.advisor.replays.start(whatif, question.model_dump())


def form_values(asked: Mapping[str, Any]) -> dict[str, str]:
    """The form as it was filled in for the last replay, so that it is easy to vary."""
    question = Question(**asked)
    lines = (f"{k}={v if isinstance(v, str) else json.dumps(v)}" for k, v in question.set.items())
    return {"set": "\n".join(lines), "startup": question.startup, "days": str(question.days)}


def _whatif(services: Services, question: Question) -> WhatIf:
    if len(question.set) > MAX_CHANGES:
        raise web.HTTPBadRequest(text=f"A replay takes {MAX_CHANGES} changes at most.")
    with _as_bad_request():
        return WhatIf(
            Stored(services.database.path, services.clock.now() - question.days * DAY),
            current=services.settings.current,
            proposed=services.settings.preview(question.set),
            changes=question.set,
            startup=parse_startup(question.startup),
            explain=explain,
            hosts=services.scaler.snapshot.hosts,
        )


def _keep(upload: web.FileField) -> Trace:
    """An upload lasts only as long as its request."""
    with tempfile.NamedTemporaryFile(prefix="stablehand-trace-", delete=False) as copy:
        shutil.copyfileobj(upload.file, copy)
    return Trace(Path(copy.name), upload.filename)


@contextmanager
def _as_bad_request() -> Iterator[None]:
    try:
        yield
    except SettingsError as error:
        raise web.HTTPBadRequest(text=str(error)) from None
