"""Starts a replay from the page's form or from the API."""

import asyncio
import os
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from aiohttp import web
from pydantic import BaseModel, ConfigDict, Field

from app.capacity.series import DAY
from app.capacity.whatif.machines import new_machine
from app.capacity.whatif.proposal import parse_changes, parse_startup
from app.capacity.whatif.service import WhatIf
from app.capacity.whatif.sources import StoredHistory, Trace
from app.capacity.whatif.trace import MAX_BYTES, MAX_DAYS
from app.model.units import size_text
from app.settings import SettingsError
from app.settings.fields import Size
from app.status.wording import explain
from app.web.auth.guard import accepts
from app.web.capacity.view import MAX_UPLOAD, back_to, capacity_page
from app.web.inputs import form_of, json_of, parsed
from app.web.render import json_reply
from app.web.services import SERVICES, Services

MAX_TYPED = 10_000  # The form's fields may hold this many characters in all.
MAX_CHANGES = 20

routes = web.RouteTableDef()


class WhatIfRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    set: dict[str, Any] = Field(default_factory=dict)
    startup: str = Field("10s", max_length=100)
    days: int = Field(30, ge=1, le=MAX_DAYS)


class MachineForm(BaseModel):
    cores: int = Field(ge=1, le=4096)
    memory: Annotated[Size, Field(gt=0)]
    labels: str = ""


@routes.get("/api/v1/capacity/whatif")
async def replay(request: web.Request) -> web.Response:
    return json_reply(request.app[SERVICES].advisor.replays.latest)


@routes.post("/api/v1/capacity/whatif")
async def start_replay(request: web.Request) -> web.Response:
    services, question = request.app[SERVICES], await json_of(request, WhatIfRequest)
    services.advisor.replays.start(_whatif(services, question), question.model_dump())
    return json_reply(services.advisor.replays.latest, status=202)


@routes.delete("/api/v1/capacity/whatif")
async def stop_replay(request: web.Request) -> web.Response:
    await request.app[SERVICES].advisor.replays.stop()
    return json_reply({"message": "No replay is running."})


@routes.post("/capacity/whatif")
# This is above MAX_UPLOAD, so that the form itself can say that a file is too large.
@accepts(MAX_BYTES)
async def whatif_form(request: web.Request) -> web.Response:
    form = await form_of(request)
    try:
        await _start(request, form)
    except web.HTTPBadRequest as error:
        return capacity_page(request, form, error.text)
    except SettingsError as error:
        return capacity_page(request, form, str(error))
    return back_to(request, "whatif")


@routes.post("/capacity/whatif/stop")
async def stop_form(request: web.Request) -> web.Response:
    await request.app[SERVICES].advisor.replays.stop()
    return back_to(request, "whatif")


async def _start(request: web.Request, form: dict[str, str]) -> None:
    services = request.app[SERVICES]
    replays = services.advisor.replays
    if sum(map(len, form.values())) > MAX_TYPED:
        raise web.HTTPBadRequest(text=f"The form's fields take {MAX_TYPED:,} characters at most.")
    question = parsed({name: form.get(name, "") for name in ("startup", "days")}, WhatIfRequest)
    question.set = parse_changes(form.get("set", "").splitlines())
    hosts = dict(services.scaler.snapshot.hosts)
    if any(form.get(name, "").strip() for name in MachineForm.model_fields):
        typed = parsed(form, MachineForm)
        labels = tuple(typed.labels.replace(",", " ").split())
        machine = new_machine(services.settings.current, typed.cores, typed.memory, labels)
        question.set, hosts[machine.name] = machine.changes | question.set, machine.state
    whatif = replace(_whatif(services, question), hosts=hosts)
    if isinstance(upload := (await request.post()).get("trace"), web.FileField):
        whatif = replace(whatif, source=await asyncio.to_thread(_keep, upload))
        form = form | {"source": "trace"}
    elif form.get("source") == "trace":
        if replays.upload is None:
            raise web.HTTPBadRequest(text="That trace was dropped at a restart. Choose it again.")
        whatif = replace(whatif, source=replays.upload)
    replays.start(whatif, question.model_dump(), form)


def _whatif(services: Services, question: WhatIfRequest) -> WhatIf:
    """Build the replay. Of the existing settings, only those that the page may edit can change."""
    if len(question.set) > MAX_CHANGES:
        raise SettingsError(f"A replay takes {MAX_CHANGES} changes at most.")
    settings = services.settings
    whatif = WhatIf(
        StoredHistory(services.database.path, services.clock.now() - question.days * DAY),
        settings.layers,
        question.set,
        parse_startup(question.startup),
        explain,
        services.scaler.snapshot.hosts,
    )
    existing = {row.key for row in settings.rows()}
    settings.preview({key: value for key, value in question.set.items() if key in existing})
    return whatif


def _keep(upload: web.FileField) -> Trace:
    """Copy the uploaded trace, because aiohttp deletes an upload when its request ends."""
    if upload.file.seek(0, os.SEEK_END) > MAX_UPLOAD:
        raise web.HTTPBadRequest(
            text=f"{upload.filename} is over {size_text(MAX_UPLOAD)}. "
            f"`stablehand whatif` reads traces of up to {size_text(MAX_BYTES)}."
        )
    upload.file.seek(0)
    with tempfile.NamedTemporaryFile(prefix="stablehand-trace-", delete=False) as copy:
        shutil.copyfileobj(upload.file, copy)
    return Trace(Path(copy.name), upload.filename)
