"""Describes the settings with their sources, and the choices that a form offers for them."""

from dataclasses import dataclass
from typing import Any, Literal, get_args, get_origin

from app.settings import Settings
from app.settings.describe import Row, as_text, leaves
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
    return SettingView(**vars(row))


def choices(settings: Settings) -> dict[str, tuple[str, ...]]:
    """Return the allowed words of each setting that takes one of a few words."""
    found = {}
    for path, field, _ in leaves(settings):
        if field.annotation is bool:
            found[".".join(path)] = tuple(map(as_text, (True, False)))
        elif get_origin(field.annotation) is Literal:
            found[".".join(path)] = get_args(field.annotation)
    return found
