"""Reads what a caller sent. Whatever is wrong with it becomes a 400 that names the field."""

from collections.abc import Mapping
from typing import TypeVar

from aiohttp import hdrs, web
from aiohttp.http import HttpProcessingError
from pydantic import BaseModel, ValidationError

from app.settings.wording import reason

Model = TypeVar("Model", bound=BaseModel)


async def form_of(request: web.Request) -> dict[str, str]:
    """Return the text fields of a posted form."""
    try:
        fields = await request.post()
    except (ValueError, LookupError, AssertionError, RuntimeError, HttpProcessingError):
        raise web.HTTPBadRequest(text="The form could not be read.") from None
    return {name: value for name, value in fields.items() if isinstance(value, str)}


async def json_of(request: web.Request, model: type[Model]) -> Model:
    try:
        return model.model_validate_json(await request.read() or b"{}")
    except ValidationError as error:
        raise _bad_request(error) from None


def parsed(fields: Mapping[str, str], model: type[Model]) -> Model:
    """Validate a query or a form. An empty field counts as not given."""
    given = {name: value.strip() for name, value in fields.items() if value.strip()}
    try:
        return model.model_validate(given)
    except ValidationError as error:
        raise _bad_request(error) from None


def proxied_https(request: web.Request) -> bool:
    """Tell whether the browser used HTTPS to reach the first proxy in front of the daemon."""
    return request.headers.get(hdrs.X_FORWARDED_PROTO, "").startswith("https")


def _bad_request(error: ValidationError) -> web.HTTPBadRequest:
    first = error.errors()[0]
    field = next(iter(first["loc"]), "body")
    return web.HTTPBadRequest(text=f"{field}: {reason(first)}.")
