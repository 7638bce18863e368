"""Settings with their sources, and their values as the text of a form field."""

import json
from dataclasses import dataclass
from typing import Any, Literal, get_args, get_origin

from pydantic import JsonValue
from pydantic_core import from_json

from app.settings import Settings, SettingsError
from app.settings.describe import Row, leaves
from app.settings.fields import Change


@dataclass(frozen=True)
class SettingView:
    key: str
    value: Any
    source: str
    editable: bool
    change: Change
    description: str
    hides: dict[str, Any]


def setting_view(row: Row) -> SettingView:
    return SettingView(editable=row.editable, **vars(row))


def choices(settings: Settings) -> dict[str, tuple[str, ...]]:
    """By key, for the settings that take one of a few words."""
    found = {}
    for path, field, _ in leaves(settings):
        if field.annotation is bool:
            found[".".join(path)] = tuple(map(as_text, (True, False)))
        elif get_origin(field.annotation) is Literal:
            found[".".join(path)] = get_args(field.annotation)
    return found


def as_text(value: JsonValue) -> str:
    if value in (None, [], {}):
        return ""
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return ", ".join(map(str, value))
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def from_text(row: Row, text: str) -> Any:
    """The settings read numbers, switches and comma-separated lists from text themselves."""
    text = text.strip()
    if not text:
        return [] if isinstance(row.value, list) else None
    if not text.startswith(("[", "{", '"')):
        return text
    try:
        return from_json(text)
    except ValueError as error:
        raise SettingsError(f"{row.key}: this is not valid JSON: {error}") from None
